"""The lab's Chinese catalogue is maintained by hand, because makemessages does not extract docstrings."""

import io
import re
from gettext import GNUTranslations
from pathlib import Path

import pytest
from babel.messages.extract import extract
from babel.messages.pofile import read_po
from django.utils.translation import templatize

from loadtest.lab.scenarios import SCENARIOS
from loadtest.management.commands.lab import detect_language

PACKAGE = Path(__file__).parents[3] / "loadtest"
CATALOGUE = PACKAGE / "locale/zh_Hans/LC_MESSAGES/django.po"
KEYWORDS = {"_": None, "gettext": None, "gettext_noop": None, "record_event": (1,), "Expectation": (1,)}


def extract_messages():
    sources = [
        path.read_text() for path in [*PACKAGE.glob("lab/**/*.py"), PACKAGE / "management/commands/lab.py"]
    ]
    for path in PACKAGE.glob("templates/lab/*.html"):
        sources += re.findall(r"gettext\(u?['\"].*?['\"]\) ", templatize(path.read_text()))
    messages = {"Auditor"}  # A lane's name.
    for source in sources:
        messages |= {item[1] for item in extract("python", io.BytesIO(source.encode()), KEYWORDS)}
    for scenario in SCENARIOS.values():
        messages |= {
            *scenario.labels,
            *(" ".join(part.split()) for part in scenario.description.split("\n", 1)),
        }
    return messages


def test_catalogue_translates_exactly_the_messages_in_use():
    with CATALOGUE.open("rb") as source, CATALOGUE.with_suffix(".mo").open("rb") as binary:
        translations = {message.id: message.string for message in read_po(source) if message.id}
        compiled = GNUTranslations(binary)
    assert translations.keys() == extract_messages()
    for message, translation in translations.items():
        assert translation == compiled.gettext(message), "Compile the catalogue with msgfmt"
        placeholders = [set(re.findall(r"\{.*?\}|%\(\w+\)s", text)) for text in (message, translation)]
        assert placeholders[0] == placeholders[1], message


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "en"),
        ({"LANG": "zh_CN.UTF-8"}, "zh"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C"}, "en"),
        ({"LANG": "de_DE.UTF-8", "LANGUAGE": "zh_CN:en", "LC_ALL": ""}, "zh"),
    ],
)
def test_language_follows_first_locale_variable_that_is_set(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert detect_language() == expected
