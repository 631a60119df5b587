"""Builds the requests of each buyer by substituting {buyer}, {token} and {key}."""

import json
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

PLACEHOLDER = re.compile(r"\{(buyer|token|key)\}")
FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"
URL_SAFE_CHARACTERS = "%/:?[]@!$&'()*+,;="

quote_value = partial(quote, safe="")


@dataclass(frozen=True)
class RequestTemplate:
    method: str
    url: str
    headers: Mapping[str, str]
    body: str

    @property
    def placeholders(self) -> set[str]:
        return set(PLACEHOLDER.findall("\n".join([self.url, *self.headers.values(), self.body])))

    @property
    def identifies_buyer(self) -> bool:
        return bool(self.placeholders & {"buyer", "token"})

    def render_request(self, buyer: int, token: str) -> dict[str, object]:
        """Return the arguments of one request with a new key. Each value is escaped for its position."""
        values = {"buyer": str(buyer), "token": token, "key": uuid.uuid4().hex}

        def substitute_values(text: str, escape: Callable[[str], str]) -> str:
            return PLACEHOLDER.sub(lambda match: escape(values[match[1]]), text)

        headers = {name.title(): substitute_values(value, str) for name, value in self.headers.items()}
        if self.body:
            is_json = substitute_values(self.body, str).lstrip().startswith(("{", "["))
            headers.setdefault("Content-Type", "application/json" if is_json else FORM_CONTENT_TYPE)
        content_type = headers.get("Content-Type", "")
        escape_body: Callable[[str], str] = quote_value if FORM_CONTENT_TYPE in content_type else str
        if "json" in content_type:
            escape_body = escape_json
        return {
            "method": self.method,
            "url": quote(substitute_values(self.url, quote_value), safe=URL_SAFE_CHARACTERS),
            "headers": headers,
            "body": substitute_values(self.body, escape_body),
        }


def escape_json(text: str) -> str:
    return json.dumps(text)[1:-1]
