"""docs/pages.md describes how to update the catalogue."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from babel.messages.mofile import read_mo
from babel.messages.pofile import read_po

ROOT = Path(__file__).parents[3]
CATALOGUE = "seckill/locale/zh_Hans/LC_MESSAGES/django"
PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[sd%]|{[\w.]+}|<[^>]+>")


def get_singular(text):
    return text if isinstance(text, str) else text[0]


def read_translations(root=ROOT, suffix="po"):
    with (root / f"{CATALOGUE}.{suffix}").open("rb") as file:
        messages = list({"po": read_po, "mo": read_mo}[suffix](file))[1:]
    return {
        get_singular(message.id): "" if message.fuzzy else get_singular(message.string)
        for message in messages
    }


def test_compiled_catalogue_matches_source():
    assert read_translations(suffix="mo") == read_translations()


def test_translations_keep_placeholders():
    for english, chinese in read_translations().items():
        assert sorted(PLACEHOLDER.findall(chinese)) == sorted(PLACEHOLDER.findall(english)), english


@pytest.mark.full
def test_every_source_message_has_chinese_translation(tmp_path):
    for package in ("seckill", "orders", "inventory", "locks"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    command = [sys.executable, "-m", "django", "makemessages", "--locale", "zh_Hans"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert [english for english, chinese in read_translations(tmp_path).items() if not chinese] == []
