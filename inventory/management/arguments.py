"""Argument parsers shared by management commands."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress

from django.core.management import CommandError

from inventory.models import Sale


def get_sale_by_slug(slug: str) -> Sale:
    try:
        return Sale.objects.select_related("product").get(slug=slug)
    except Sale.DoesNotExist:
        raise CommandError(f"No sale has the slug {slug!r}") from None


def make_integer_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        with suppress(ValueError):
            if minimum <= int(text) <= maximum:
                return int(text)
        raise ArgumentTypeError(f"{text!r} is not a whole number from {minimum:,} to {maximum:,}")

    return parse_integer


parse_port = make_integer_parser(1, 65535)
