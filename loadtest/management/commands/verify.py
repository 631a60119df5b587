import re
from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from django.core.management import BaseCommand, CommandError

from inventory.management.arguments import make_integer_parser
from loadtest.harness.responses import ResponseLog
from loadtest.verify.run import Verdict, evaluate_responses, send_load
from loadtest.verify.templates import PLACEHOLDER, RequestTemplate
from seckill.ops.processes import LaunchError

MAX_REQUESTS = 200_000
MAX_CONNECTIONS = 900  # Below the usual limit of 1,024 open files.
VIOLATION, INCONCLUSIVE = 1, 2  # Exit statuses.


class Command(BaseCommand):
    help = (
        "Send concurrent purchases to any HTTP endpoint, and check its responses for overselling. "
        "{buyer}, {token} and {key} are substituted in the URL, the headers and the body."
    )
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        add, parse_count = parser.add_argument, make_integer_parser(1, MAX_REQUESTS)
        add("url", type=parse_url, metavar="URL", help="the purchase endpoint; it receives real orders")
        add("--units", type=parse_count, required=True, help="the units in stock before the run")
        add("--buyers", type=parse_count, help="default: one per token, or 3 per unit and at least 100")
        add("--limit-per-buyer", type=make_integer_parser(1, 100), default=1, help="default: 1")
        add("--at-once", type=parse_count, default=50, help="concurrent buyers; default: 50")
        add("--method", type=str.upper, choices=["GET", "POST", "PUT", "PATCH"], default="POST")
        add("--header", type=parse_header, action="append", default=[], help="'Name: value'; repeatable")
        add("--body", default="", help="sent as JSON if it starts with { or [, otherwise as a form")
        add("--tokens", type=read_tokens, metavar="FILE", help="one {token} per line, for one buyer each")
        add(
            "--success-status",
            type=parse_statuses,
            action="extend",
            help="such as 201 or 200,302; default: 2xx",
        )
        add(
            "--success-regex", type=parse_regex, default="", help="an accepted body must also contain a match"
        )
        add("--json", action="store_true", help="print only an object with the counts")

    def handle(self, *, units: int, limit_per_buyer: int, **options: Any) -> None:
        template = RequestTemplate(
            options["method"], options["url"], dict(options["header"]), options["body"]
        )
        tokens = options["tokens"] or []
        buyer_count = options["buyers"] or len(tokens) or max(100, 3 * units)
        # One request more than the limit allows. Anonymous requests have no limit that could be exceeded.
        requests_per_buyer = limit_per_buyer + 1 if template.identifies_buyer else 1
        request_count = buyer_count * requests_per_buyer
        if ("token" in template.placeholders) != bool(tokens):
            raise CommandError("--tokens and {token} must be used together.", returncode=INCONCLUSIVE)
        if tokens and len(tokens) < buyer_count:
            message = f"--tokens has {len(tokens):,} tokens, but --buyers is {buyer_count:,}."
            raise CommandError(message, returncode=INCONCLUSIVE)
        if request_count > MAX_REQUESTS:
            message = f"{request_count:,} requests exceed the maximum of {MAX_REQUESTS:,}. Reduce --buyers."
            raise CommandError(message, returncode=INCONCLUSIVE)

        try:
            log = send_load(
                template,
                tokens[:buyer_count] or [""] * buyer_count,
                requests_per_buyer=requests_per_buyer,
                concurrent_buyers=min(options["at_once"], MAX_CONNECTIONS // requests_per_buyer),
                success_statuses=options["success_status"] or range(200, 300),
                success_regex=options["success_regex"],
            )
        except LaunchError as error:
            raise CommandError(str(error), returncode=INCONCLUSIVE) from None
        verdict = evaluate_responses(log, units, limit_per_buyer)
        if options["json"]:
            self.stdout.write(msgspec.json.format(msgspec.json.encode(verdict)).decode())
        else:
            self.stdout.write("\n".join(format_summary(verdict, log, units)))
        for note in list_caveats(verdict, template, units, min(request_count, buyer_count * limit_per_buyer)):
            self.stderr.write(note, style_func=str)
        if not verdict.accepted_count:
            message = "No response was accepted. Check the request, --success-status and --success-regex."
            raise CommandError(f"{message} The first: {format_response(log, 0)}", returncode=INCONCLUSIVE)
        violations = {
            f"oversold by {verdict.oversold:,}": verdict.oversold,
            f"{verdict.buyers_over_limit:,} buyers over the limit": verdict.buyers_over_limit,
            f"{verdict.unsold:,} units unsold while buyers were rejected": verdict.unsold,
        }
        if failures := [description for description, count in violations.items() if count]:
            raise CommandError(f"Failed: {'; '.join(failures)}.", returncode=VIOLATION)
        if not options["json"]:
            self.stdout.write("Passed: the responses show no violation.")


def format_summary(verdict: Verdict, log: ResponseLog, units: int) -> Iterator[str]:
    yield f"Accepted   {verdict.accepted_count:,} for {units:,} units"
    yield f"Requests   {verdict.request_count:,} from {len(log.responses_by_buyer):,} buyers"
    yield f"Rate       {verdict.responses_per_second:,.0f} responses/s"
    yield f"Latency    p50 {verdict.p50_ms:,.0f} ms, p99 {verdict.p99_ms:,.0f} ms"
    kinds = [(response.code, response.status) for response in log.responses]
    for kind, count in sorted(Counter(kinds).items()):
        yield f"{count:>8,} {kind[0]:8} such as {format_response(log, kinds.index(kind))}"


def format_response(log: ResponseLog, index: int) -> str:
    response = log.responses[index]
    # repr escapes any terminal control characters in the endpoint's body.
    return f"{f'HTTP {response.status}' if response.status else 'no response'} {response.body[:80]!r}"


def list_caveats(verdict: Verdict, template: RequestTemplate, units: int, demand: int) -> Iterator[str]:
    yield "Only responses were checked. Compare the accepted count with the orders in the shop's database."
    if verdict.error_count:
        yield f"{verdict.error_count:,} requests got a 5xx or no response. Each may have created an order."
    if verdict.accepted_count == verdict.request_count:
        yield "Every response was accepted. If a rejection is also 2xx, pass --success-regex."
    if demand <= units:
        yield f"The buyers may order only {demand:,} of {units:,} units, so the stock was not exhausted."
    if not template.identifies_buyer:
        yield "The request has no {buyer} or {token}, so the limit per buyer was not checked."


def parse_url(text: str) -> str:
    with suppress(ValueError):  # From a malformed IPv6 address or port.
        address = urlsplit(text)
        if "@" in address.netloc or PLACEHOLDER.search(address.netloc):
            raise ArgumentTypeError("the host cannot have credentials or a placeholder; use --header")
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address._replace(fragment="").geturl()
    raise ArgumentTypeError(f"{text!r} is not a URL such as http://127.0.0.1:8080/orders")


def parse_header(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w.-]+):([ -~]*)", text, re.ASCII)):
        raise ArgumentTypeError("expected 'Name: value', in printable ASCII")
    return match[1], match[2].strip()


def parse_statuses(text: str) -> list[int]:
    return list(map(make_integer_parser(200, 599), text.split(",")))


def parse_regex(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def read_tokens(path: str) -> list[str]:
    try:
        lines = Path(path).read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise ArgumentTypeError(f"cannot read {path} as UTF-8 text: {error}") from None
    line_numbers: dict[str, int] = {}
    for number, token in enumerate(map(str.strip, lines), 1):
        if not (token.isascii() and token.isprintable()):
            raise ArgumentTypeError(f"line {number} of {path} is not printable ASCII")
        if token and line_numbers.setdefault(token, number) != number:
            raise ArgumentTypeError(f"line {number} of {path} repeats line {line_numbers[token]}")
    if not line_numbers:
        raise ArgumentTypeError(f"{path} is empty")
    return list(line_numbers)
