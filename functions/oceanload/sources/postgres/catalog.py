"""What PostgreSQL's catalogue says of a table."""

import re
from collections.abc import Sequence
from typing import Any

from oceanload.model import types
from oceanload.model.tables import Column, Table
from oceanload.model.types import DataType
from oceanload.sources.postgres.driver import FETCHED_ENCODING
from oceanload.sources.sql.names import Path, join_name

_RELATIONS = """pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n
    ON n.oid = c.relnamespace AND c.relkind IN ('r', 'p', 'v', 'm', 'f')"""
TABLES = f"""
SELECT n.nspname::text AS schema, c.relname::text AS name, pg_table_is_visible(c.oid) AS visible FROM {_RELATIONS}
WHERE n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' AND NOT c.relispartition ORDER BY 3 DESC, 1, 2"""
_POLICIES = """coalesce((
    SELECT array_agg(polname || ' (' || left(encode(sha256(textsend(
        polpermissive || coalesce(pg_get_expr(polqual, polrelid), ''))), 'hex'), 8) || ')' ORDER BY polname)
    FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND EXISTS (
        SELECT FROM unnest(polroles) r WHERE CASE WHEN r = 0 THEN true ELSE pg_has_role(r, 'USAGE') END)
), ARRAY['default deny (no policy applies to this user)'])"""
# The tables that a query reads are those that it has locked.
QUERY_COLUMNS = f"""
SELECT name, format_type(type, modifier) AS native, scale(0::money::numeric) AS money_scale, ARRAY(
    SELECT unnest({_POLICIES}) FROM pg_class c WHERE relrowsecurity AND row_security_active(c.oid)
        AND c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()) ORDER BY 1) AS policies
FROM unnest(%(names)s::text[], %(types)s::oid[], %(modifiers)s::int[]) WITH ORDINALITY u(name, type, modifier, place)
ORDER BY place"""
LEADING_AN_INDEX = """
SELECT attname::text AS name FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
WHERE indrelid = {table}::regclass AND indisvalid AND indpred IS NULL"""
_DOMAIN_BASE = """(
    WITH RECURSIVE base(id, modifier, depth) AS (
        SELECT typbasetype, typtypmod, 0 FROM pg_type WHERE oid = a.atttypid UNION ALL
        SELECT typbasetype, typtypmod, depth + 1 FROM pg_type JOIN base ON oid = id WHERE typtype = 'd')
    SELECT format_type(id, modifier) FROM base ORDER BY depth DESC LIMIT 1)"""
_KIND = "(SELECT typtype FROM pg_type WHERE oid = a.atttypid)"

_TYPES = {
    **dict.fromkeys(("smallint", "integer", "bigint"), types.INTEGER),
    **dict.fromkeys(("real", "double precision"), types.FLOAT),
    "boolean": types.BOOLEAN,
    "date": types.DATE,
    "time without time zone": types.TIME,
    "timestamp without time zone": types.DATETIME,
    "timestamp with time zone": types.TIMESTAMP,
    "bytea": types.BYTES,
}
_TEXTS = ("text", "character varying", "character", "bpchar")
COPIED_AS_IS = frozenset((*_TYPES, *_TEXTS))
_RESUMABLE = COPIED_AS_IS | {"numeric", "uuid", "citext"}
_SIZES = re.compile(r"\((\d+)(?:,(-?\d+))?\)")


def columns_query(names: str, in_full: bool) -> str:
    """A query for the columns of the tables that have one of these lower-case names.

    Unless it is `in_full`, it leaves out the types of domains and the policies, which double the time to plan it.
    """
    return f"""
SELECT n.nspname::text AS schema, c.relname::text AS name, pg_table_is_visible(c.oid) AS visible,
    c.relkind = 'r' AND c.relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS inherited,
    row_security_active(c.oid) AS row_security, a.attname::text AS column, a.attnotnull AS required,
    CASE WHEN c.relkind NOT IN ('v', 'm') THEN c.oid::text || ':' || a.attnum::text END AS identity,
    convert_to(col_description(c.oid, a.attnum), {FETCHED_ENCODING}) AS comment,
    (SELECT array_position(conkey, a.attnum) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') AS key_place,
    CASE WHEN {_KIND} <> 'd' THEN format_type(a.atttypid, a.atttypmod) ELSE {_DOMAIN_BASE if in_full else "NULL"} END
        AS native,
    CASE WHEN row_security_active(c.oid) THEN {_POLICIES if in_full else "NULL"} END AS policies,
    {_KIND} = 'e' AS enum, scale(0::money::numeric) AS money_scale
FROM {_RELATIONS}
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE lower(c.relname::text) IN ({names}) ORDER BY c.oid, a.attnum"""


def base_name(native: str) -> str:
    """Removes the size from a type's name: `numeric(13,2)` becomes `numeric`."""
    return _SIZES.sub("", native)


def paths(row: dict[str, Any]) -> list[Path]:
    """The ways to name a table, shortest first."""
    return [(row["name"],)] * row["visible"] + [(row["schema"], row["name"])]


def to_table(rows: Sequence[dict[str, Any]]) -> Table:
    first = rows[0]
    name = join_name(paths(first)[0])
    columns = tuple(
        Column(row["column"], _type(row), not row["required"], _comment(row), row["native"], row["identity"])
        for row in rows
    )
    in_key = sorted((row for row in rows if row["key_place"]), key=lambda row: row["key_place"])
    notes = []
    if first["inherited"] and in_key:
        in_key = []
        notes.append(f"other tables inherit from {name}, so its primary key may repeat and is not used as the key.")
    if first["row_security"]:
        notes.append(f"row-level security may hide rows of {name} from the connection's user.")
    resumable = bool(in_key) and all(row["enum"] or base_name(row["native"]) in _RESUMABLE for row in in_key)
    policies = tuple(first["policies"] or ())
    return Table(name, columns, tuple(row["column"] for row in in_key), resumable, tuple(notes), policies=policies)


def query_column(row: dict[str, Any]) -> Column:
    return Column(row["name"], _type(row), native=row["native"])


def _comment(row: dict[str, Any]) -> str:
    return bytes(row["comment"] or b"").decode(errors="replace")


def _type(row: dict[str, Any]) -> DataType:
    base, sizes = base_name(row["native"]), _SIZES.search(row["native"])
    if base == "numeric":
        return types.decimal_or_text(int(sizes[1]), int(sizes[2] or 0)) if sizes else types.UNSIZED
    if base == "money":
        return types.decimal_or_text(types.INTEGER_DIGITS, row["money_scale"])
    if base in _TEXTS and sizes:
        return DataType("text", length=int(sizes[1]))
    return _TYPES.get(base, types.TEXT)
