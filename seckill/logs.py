"""Redact secrets from log records. A library's error message or traceback can contain one."""

import logging
import re

SECRET_PATTERN = re.compile(
    r"""
      \b\d+\.\d{10}(?:\.[0-9a-f]+){2}\b                   # a buyer's pass
    | (?<=Bearer\ )[^\s'"]+
    | (?P<keep>
          ://[^\s:/@]*:(?=\S{1,500}@)                   # a password in a URL
        | password\w*['"]?(?:=|:\ ?(?=['"\[]))          # ... in a query, a form or a dict
        | /(?:reset/key|confirm-email)/                 # a link that authenticates its user
        | \b(?:sk|rk|whsec)_                            # Stripe's keys
      )
      (?: \S{1,500}(?=@) | \[?'[^']*'\]? | "[^"]*" | [^\s&]+ )
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redact_secrets(text: str) -> str:
    return SECRET_PATTERN.sub(r"\g<keep>***", text)


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact_secrets(super().format(record))
