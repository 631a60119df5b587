"""Raw SQL helpers for the purchase path, where building an ORM query costs more than running it."""

from typing import Any

from django.db import connection

# Matches the ids in one JSON array parameter. On PostgreSQL the subquery hides the array's size from the
# planner, whose statistics predate the sale and would make it choose a sequential scan.
IN_IDS = {
    "postgresql": "= ANY (ARRAY(SELECT json_array_elements_text(%s)::integer))",
    "sqlite": "IN (SELECT value FROM json_each(%s))",
}


def fetch_rows(query: str, *parameters: object) -> list[tuple[Any, ...]]:
    """Run `query`, in which `{in_ids}` stands for a membership test against a JSON array parameter."""
    with connection.cursor() as cursor:
        cursor.execute(query.format(in_ids=IN_IDS[connection.vendor]), list(parameters))  # type: ignore[arg-type]
        return list(cursor.fetchall())
