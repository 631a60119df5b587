"""The indexes of `orders.support.search`. They need no PostgreSQL extension, and therefore no superuser."""

from collections.abc import Callable
from typing import Any

from django.db import migrations

CJK_RANGES = [(0x3040, 0x9FFF), (0xAC00, 0xD7AF), (0x20000, 0x3FFFF)]
CJK_CLASS = "".join(f"{chr(first)}-{chr(last)}" for first, last in CJK_RANGES)
IS_CJK = " OR ".join(f"unicode(letter) BETWEEN {first} AND {last}" for first, last in CJK_RANGES)
# In a database with the C locale, lower() changes only ASCII letters.
CAPITALS = "ÆÐĐŁØŒÞΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩАБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯЄІ"
FUNCTION = "LANGUAGE plpgsql IMMUTABLE STRICT AS"

POSTGRESQL = [
    f"""CREATE FUNCTION search_trigrams(value text) RETURNS integer[] {FUNCTION} $$
    DECLARE bytes bytea := convert_to(lower(value), 'UTF8'); trigrams integer[] := '{{}}';
    BEGIN
        FOR i IN 0 .. length(bytes) - 3 LOOP
            trigrams[i + 1] :=
                get_byte(bytes, i) * 65536 + get_byte(bytes, i + 1) * 256 + get_byte(bytes, i + 2);
        END LOOP;
        RETURN trigrams;
    END $$""",
    # Not to_tsvector(), whose word boundaries depend on the locale.
    rf"""CREATE FUNCTION search_words(value text) RETURNS tsvector {FUNCTION} $$
    BEGIN
        IF octet_length(value) > length(value) THEN
            value := normalize(regexp_replace(normalize(value, NFKD), '[\u0300-\u036f]', '', 'g'), NFC);
            value := regexp_replace(value, '[{CJK_CLASS}]', ' \& ', 'g');
            value := translate(value, '{CAPITALS}', '{CAPITALS.lower()}');
        END IF;
        value := regexp_replace(lower(value), '[^0-9a-z\u00c0-\u1fff{CJK_CLASS}]', ' ', 'g');
        RETURN array_to_tsvector(array_remove(string_to_array(value, ' '), ''));
    END $$""",
    f"""CREATE FUNCTION search_prefixes(value text) RETURNS tsquery {FUNCTION} $$
    BEGIN
        RETURN (SELECT string_agg(lexeme || ':*', ' & ') FROM unnest(search_words(value)));
    END $$""",
    f"""CREATE FUNCTION search_phone_key(value text) RETURNS text {FUNCTION} $$
    BEGIN
        RETURN right(regexp_replace(normalize(value, NFKC), '[xX#,;].*|[^0-9]', '', 'g'), 6);
    END $$""",
    # With fastupdate, each search would also scan a list of pending entries.
    """CREATE INDEX search_email ON auth_user USING gin (search_trigrams(email))
    WITH (fastupdate = off) WHERE email <> ''""",
    "CREATE INDEX search_name ON orders_delivery USING gin (search_words(name)) WITH (fastupdate = off)",
    "CREATE INDEX search_phone ON orders_delivery (search_phone_key(phone), order_id)",
]
DROP_POSTGRESQL = ["DROP FUNCTION search_trigrams, search_words, search_prefixes, search_phone_key CASCADE"]

# The recipient, with spaces around each CJK character, and the phone's last 6 digits.
DELIVERY_DOCUMENT = f"""
    CASE WHEN length({{row}}.name) = length(CAST({{row}}.name AS BLOB)) THEN {{row}}.name ELSE (
        WITH RECURSIVE scan (position, letter, document) AS (
            SELECT 1, '', '' UNION ALL
            SELECT position + 1, substr({{row}}.name, position, 1),
                document || iif({IS_CJK}, ' ' || letter || ' ', letter)
            FROM scan WHERE position <= length({{row}}.name) + 1
        ) SELECT document FROM scan ORDER BY position DESC LIMIT 1
    ) END || ' ' || (
        WITH RECURSIVE scan (position, letter, digits) AS (
            SELECT 1, '', '' UNION ALL
            SELECT position + 1, substr({{row}}.phone, position, 1), digits || CASE
                WHEN letter BETWEEN '0' AND '9' THEN letter
                WHEN letter BETWEEN '０' AND '９' THEN unicode(letter) - unicode('０') ELSE '' END
            FROM scan WHERE position <= length({{row}}.phone) + 1 AND letter NOT GLOB '[xX#,;，；]'
        ) SELECT substr(digits, -6) FROM scan ORDER BY position DESC LIMIT 1
    )
"""


def build_fts_statements(
    index: str, tokenizer: str, table: str, key: str, columns: list[str], document: str
) -> list[str]:
    """Create and fill the contentless FTS5 table `index`, with the triggers that maintain it."""
    insert = f"INSERT INTO {index} (rowid, document) SELECT new.{key}, {document.format(row='new')}"
    delete = (
        f"INSERT INTO {index} ({index}, rowid, document) "
        f"SELECT 'delete', old.{key}, {document.format(row='old')}"
    )
    is_changed = " OR ".join(f"old.{column} <> new.{column}" for column in columns)
    return [
        f"""CREATE VIRTUAL TABLE {index}
        USING fts5(document, content='', detail=none, tokenize='{tokenizer}')""",
        f"{insert} FROM {table} AS new",
        f"CREATE TRIGGER {index}_insert AFTER INSERT ON {table} BEGIN {insert}; END",
        f"CREATE TRIGGER {index}_delete AFTER DELETE ON {table} BEGIN {delete}; END",
        f"""CREATE TRIGGER {index}_update AFTER UPDATE OF {", ".join(columns)} ON {table}
        WHEN {is_changed} BEGIN {delete}; {insert}; END""",
    ]


SQLITE = [
    *build_fts_statements("search_email", "trigram", "auth_user", "id", ["email"], "{row}.email"),
    *build_fts_statements(
        "search_delivery",
        "unicode61 remove_diacritics 2",
        "orders_delivery",
        "order_id",
        ["name", "phone"],
        DELIVERY_DOCUMENT,
    ),
]
DROP_SQLITE = [
    statement.format(index)
    for index in ("search_email", "search_delivery")
    for statement in (
        *(f"DROP TRIGGER IF EXISTS {{}}_{event}" for event in ("insert", "delete", "update")),
        "DROP TABLE {}",
    )
]


def make_runner(**statements_by_vendor: list[str]) -> Callable[[Any, Any], None]:
    def run_statements(apps: Any, schema_editor: Any) -> None:
        for statement in statements_by_vendor[schema_editor.connection.vendor]:
            schema_editor.execute(statement, None)

    return run_statements


class Migration(migrations.Migration):
    dependencies = [("orders", "0009_erasure"), ("auth", "0012_alter_user_first_name_max_length")]

    operations = [
        migrations.RunPython(
            make_runner(sqlite=SQLITE, postgresql=POSTGRESQL),
            make_runner(sqlite=DROP_SQLITE, postgresql=DROP_POSTGRESQL),
        )
    ]
