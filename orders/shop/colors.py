"""Derive the style sheet's accent variables from one colour, with WCAG 2 contrast in both colour schemes."""

from PIL import ImageColor

Color = tuple[int, ...]  # Red, green and blue, from 0 to 255.

MIN_TEXT_CONTRAST = 4.5
MIN_GRAPHIC_CONTRAST = 3
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
# From base.css: --surface, and --subtle, which is the background with the least contrast to text.
BACKGROUNDS = {"light": ("#ffffff", "#f1ede7"), "dark": ("#1f1c19", "#2b2723")}


def build_palette(accent_color: str, scheme: str) -> dict[str, str]:
    """Map CSS variable names to colours. Buttons keep `accent_color`; text and borders are adjusted."""
    accent, surface, subtle = map(ImageColor.getrgb, (accent_color, *BACKGROUNDS[scheme]))
    label, label_opposite = sorted((BLACK, WHITE), key=lambda color: -compute_contrast(color, accent))
    tint = mix_colors(surface, accent, 0.12)
    target = BLACK if scheme == "light" else WHITE
    palette = {
        "accent": accent,
        "accent-label": label,
        "accent-hover": mix_colors(accent, label_opposite, 0.15),
        "accent-subtle": tint,
        "accent-text": raise_contrast(accent, target, [subtle, tint], MIN_TEXT_CONTRAST),
        "accent-graphic": raise_contrast(accent, target, [subtle], MIN_GRAPHIC_CONTRAST),
    }
    return {name: f"#{bytes(color).hex()}" for name, color in palette.items()}


def raise_contrast(color: Color, target: Color, backgrounds: list[Color], min_contrast: float) -> Color:
    """Mix as little of `target` into `color` as gives `min_contrast` against each of `backgrounds`."""
    mixtures = (mix_colors(color, target, percent / 100) for percent in range(101))
    return next(
        mixture
        for mixture in mixtures
        if all(compute_contrast(mixture, background) >= min_contrast for background in backgrounds)
    )


def mix_colors(base: Color, added: Color, added_fraction: float) -> Color:
    return tuple(
        round(start + (end - start) * added_fraction) for start, end in zip(base, added, strict=True)
    )


def compute_contrast(first: Color, second: Color) -> float:
    darker, lighter = sorted(map(compute_luminance, (first, second)))
    return (lighter + 0.05) / (darker + 0.05)


def compute_luminance(color: Color) -> float:
    red, green, blue = (
        value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4
        for value in (channel / 255 for channel in color)
    )
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)
