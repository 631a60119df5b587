"""Syntax-highlighted source listings for the report."""

import ast
import inspect
import sys
from dataclasses import dataclass

from django.utils.safestring import SafeString, mark_safe
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from loadtest.lab.scenario import Scenario
from orders.checkout.purchase import place_orders


@dataclass(frozen=True)
class Listing:
    path: str
    lines: list[str]
    marked_lines: frozenset[int] = frozenset()

    @property
    def html(self) -> SafeString:
        formatter = HtmlFormatter(hl_lines=[*self.marked_lines], cssclass="code")
        return mark_safe(highlight("\n".join(self.lines), PythonLexer(), formatter))

    def mark_new_lines(self, baseline: "Listing") -> "Listing":
        old_lines, lines = {"", *map(str.strip, baseline.lines)}, enumerate(map(str.strip, self.lines), 1)
        numbers = {number for number, line in lines if line not in old_lines and not line.startswith("def ")}
        return Listing(self.path, self.lines, frozenset(numbers))


def build_strategy_listing(scenario: Scenario) -> Listing:
    function = scenario.strategy or place_orders
    return build_listing(function.__module__, function.__name__)


def build_listing(module: str, name: str, *, excluded_name: str = "") -> Listing:
    """List the definition of `name`, with the definitions in `module` that it references."""
    source = inspect.getsource(sys.modules[module])
    definitions: dict[str, ast.stmt] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign | ast.FunctionDef):
            definitions[ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name] = node
    included = [name]
    for included_name in included:
        referenced = {each.id for each in ast.walk(definitions[included_name]) if isinstance(each, ast.Name)}
        included += referenced & definitions.keys() - {*included, excluded_name}
    source_lines, lines = source.splitlines(), []
    for defined_name, node in definitions.items():
        if defined_name in included:
            start = node.lineno - 1
            while source_lines[start - 1].startswith(("@", "#")):
                start -= 1
            lines += ["", *source_lines[start : node.end_lineno]]
    return Listing(f"{module.replace('.', '/')}.py", lines[1:])
