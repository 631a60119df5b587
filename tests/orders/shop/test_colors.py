import re
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL.ImageColor import getrgb

from orders.shop.colors import BACKGROUNDS, build_palette, compute_contrast
from orders.shop.models import DEFAULT_ACCENT_COLOR

BASE_CSS = (Path(__file__).parents[3] / "seckill/storefront/static/shop/base.css").read_text()


def read_css_colors(name):
    """Return the light and the dark value of the variable `name`."""
    return [getrgb(value) for value in re.findall(rf"--{name}: (#\w+);", BASE_CSS)]


@pytest.mark.parametrize(("color", "expected"), [("#000", 21), ("#767676", 4.54), ("#f00", 4.0), ("#fff", 1)])
def test_contrast_against_white_matches_wcag_values(color, expected):
    assert compute_contrast(getrgb(color), getrgb("#fff")) == pytest.approx(expected, abs=0.01)


def test_constants_match_style_sheet():
    assert read_css_colors("accent") == [getrgb(DEFAULT_ACCENT_COLOR)]
    expected = list(zip(read_css_colors("surface"), read_css_colors("subtle"), strict=True))
    assert [tuple(map(getrgb, colors)) for colors in BACKGROUNDS.values()] == expected


@given(st.binary(min_size=3, max_size=3).map(lambda channels: f"#{channels.hex()}"))
@example("#ffffff")
@example("#000000")
@example("#ffff00")
@example("#767676")
def test_any_accent_gives_readable_palette(accent):
    for index, scheme in enumerate(BACKGROUNDS):
        palette = {name: getrgb(value) for name, value in build_palette(accent, scheme).items()}
        backgrounds = [read_css_colors(name)[index] for name in ("background", "surface", "subtle")]
        assert palette["accent"] == getrgb(accent)
        for fill in ("accent", "accent-hover"):
            assert compute_contrast(palette["accent-label"], palette[fill]) >= 4.5
        for background in backgrounds:
            assert compute_contrast(palette["accent-graphic"], background) >= 3
        for background in [*backgrounds, palette["accent-subtle"]]:
            assert compute_contrast(palette["accent-text"], background) >= 4.5
