"""BigQuery's row access policies, and statements that give a new table its policy before its first row."""

import re
from collections.abc import Collection, Iterable

from oceanload.runtime.frozen import frozen
from oceanload.warehouse.dialect import Dialect

OURS = "oceanload_"
"""The prefix of the name of each policy that oceanload creates."""
LOCK = f"{OURS}trusted_accounts"
_CREATE = re.compile(
    r"(?P<head>CREATE (?:OR REPLACE )?TABLE (?P<tolerant>IF NOT EXISTS )?"
    r"`[^`]+`\.`(?P<dataset>[^`]+)`\.`(?P<name>[^`]+)`"
    r"(?P<form>(?:'[^']*'|`[^`]*`|[^'`])*?))(?: AS (?P<select>.*))?",
    re.DOTALL,
)


@frozen
class RowPolicy:
    name: str
    condition: str
    members: frozenset[str]


def lock(members: Iterable[str]) -> RowPolicy:
    """The policy that shows every row to `members`. A table with no other policy shows no row to anybody else."""
    return RowPolicy(LOCK, "TRUE", frozenset(members))


def has_user_policy(policies: Iterable[RowPolicy]) -> bool:
    return any(not policy.name.startswith(OURS) for policy in policies)


def creating(sql: Dialect, table: str, policy: RowPolicy) -> str:
    members = ", ".join(map(sql.string, sorted(policy.members)))
    granted = f"GRANT TO ({members}) " if members else ""
    return (
        f"CREATE OR REPLACE ROW ACCESS POLICY {sql.quote(policy.name)} ON {sql.table(table)} "
        f"{granted}FILTER USING ({policy.condition})"
    )


def replace_statements(
    sql: Dialect, table: str, held: Collection[RowPolicy], wanted: Collection[RowPolicy]
) -> list[str]:
    """Statements that make `wanted` the only oceanload policies on the table. A person's own policies stay."""
    names = {policy.name for policy in wanted}
    stale = [policy.name for policy in held if policy.name.startswith(OURS) and policy.name not in names]
    if stale and not wanted and len(stale) == len(held):
        # BigQuery drops a table's last policy only by this statement.
        return [f"DROP ALL ROW ACCESS POLICIES ON {sql.table(table)}"]
    return [
        *(creating(sql, table, policy) for policy in wanted if policy not in held),
        *(f"DROP ROW ACCESS POLICY IF EXISTS {sql.quote(name)} ON {sql.table(table)}" for name in stale),
    ]


def created_table(statement: str) -> str | None:
    """The table that a statement creates. A clone or a copy does not count, since it keeps its source's policies."""
    found = _CREATE.fullmatch(statement)
    if found is None or found["form"].startswith((" CLONE ", " COPY ")):
        return None
    return f"{found['dataset']}.{found['name']}"


def with_policy(sql: Dialect, statement: str, policy: RowPolicy) -> list[str]:
    """The statements that do the work of one CREATE TABLE: they create the table empty, protect it, and fill it."""
    found, table = _CREATE.fullmatch(statement), created_table(statement)
    assert found and table
    protecting, name = creating(sql, table, policy), sql.table(table)
    if found["select"] is None:
        return [statement, protecting]
    rows = f"SELECT * FROM ({found['select']})"
    once = f" WHERE (SELECT COUNT(*) FROM {name}) = 0" if found["tolerant"] else ""
    return [f"{found['head']} AS {rows} LIMIT 0", protecting, f"INSERT INTO {name} {rows}{once}"]
