"""Insert or update many rows with one statement, which reads them from a JSON array parameter.

`bulk_create` spends about 80 µs of Python on each row, and `bulk_update` far more, all of it inside
the transaction and, for a purchase, under the product lock.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import NOT_PROVIDED, Field, Model
from msgspec.json import encode

Row = Mapping[str, Any]  # Keyed by field attribute name, such as `product_id`.

# By database vendor: the table function that expands the array, and the expression for one cell.
JSON_TABLE = {
    "postgresql": ("jsonb_array_elements(%s)", "CAST(value ->> {index} AS {type})"),
    "sqlite": ("json_each(%s)", "json_extract(value, '$[{index}]')"),
}


def insert_rows(model: type[Model], rows: Sequence[Row], **shared_values: object) -> list[int]:
    """Insert `rows` and return their primary keys.

    A field that is missing from a row takes its value from `shared_values`, or else its default.
    """
    if not rows:
        return []
    meta, row_keys = model._meta, set().union(*rows)
    database = connections[DEFAULT_DB_ALIAS]  # Each access through the `connection` proxy is a slow lookup.
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    row_fields = [field for field in fields if field.attname in row_keys]
    shared = {
        field: field.get_db_prep_save(value, database)
        for field in fields
        if field.attname not in row_keys
        and (field.attname in shared_values or field.db_default is NOT_PROVIDED)
        and (value := shared_values.get(field.attname, field.get_default())) is not None
    }
    columns = ", ".join(f'"{field.column}"' for field in [*shared, *row_fields])
    select = f"SELECT {'%s, ' * len(shared)}{build_json_table(*row_fields)}"
    with database.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {meta.db_table} ({columns}) {select} RETURNING {meta.pk.column}",
            [*shared.values(), encode_rows(row_fields, rows)],
        )
        return sorted(key for (key,) in cursor.fetchall())


def update_rows(model: type[Model], rows: Sequence[Row], names: Collection[str]) -> None:
    """Set the fields in `names`. Each row holds those fields and its primary key."""
    meta, key = model._meta, model._meta.pk.column
    if not rows or not (fields := [field for field in meta.concrete_fields if field.attname in names]):
        return
    assignments = ", ".join(f'"{field.column}" = new."{field.column}"' for field in fields)
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {meta.db_table} AS old SET {assignments} "
            f"FROM (SELECT {build_json_table(meta.pk, *fields)}) AS new WHERE old.{key} = new.{key}",
            [encode_rows([meta.pk, *fields], rows)],
        )


@cache
def build_json_table(*fields: "Field[Any, Any]") -> str:
    """Return the select list and FROM clause that read `fields` from the result of `encode_rows`."""
    source, cell = JSON_TABLE[connection.vendor]
    cells = ", ".join(
        f'{cell.format(index=index, type=field.db_type(connection))} AS "{field.column}"'
        for index, field in enumerate(fields)
    )
    return f"{cells} FROM {source}"


def encode_rows(fields: Sequence["Field[Any, Any]"], rows: Sequence[Row]) -> str:
    adapt = connection.ops.adapt_datetimefield_value
    columns = [
        [adapt(value) if type(value := row.get(name, default)) is datetime else value for row in rows]
        for name, default in [(field.attname, field.get_default()) for field in fields]
    ]
    return encode(list(zip(*columns, strict=True))).decode()
