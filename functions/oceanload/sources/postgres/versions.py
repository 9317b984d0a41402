"""Tells which rows were written since an earlier snapshot, by the transaction id (`xmin`) that each row carries."""

import hashlib
from typing import Any

import msgspec

# Transaction ids on rows have 32 bits, and wrap around.
_LONGEST_GAP = 2**30

# `shape` covers whatever changes the result without writing a row. The server's start tells a clone, a restore or a
# failover from the original, and its statistics are reset by a crash, which may lose commits that we have seen.
STATE = """
WITH RECURSIVE tree(id) AS (
    SELECT {table}::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id
), members AS (
    SELECT c.oid, relkind, relam, relfilenode, reltype FROM tree JOIN pg_class c ON c.oid = id
), used(id) AS (
    SELECT reltype FROM members WHERE oid = {table}::regclass UNION
    SELECT part FROM used JOIN pg_type t ON t.oid = id, LATERAL (
        SELECT typelem UNION ALL SELECT typbasetype UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = id
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) parts(part)
), types AS (
    SELECT t.oid, typname, typtype, typrelid FROM used JOIN pg_type t ON t.oid = id
), facts(fact) AS (
    SELECT concat_ws(' ', oid, relfilenode) FROM members UNION ALL
    SELECT concat_ws(' ', attrelid, attnum, a.xmin) FROM types JOIN pg_attribute a ON attrelid = typrelid UNION ALL
    SELECT concat_ws(' ', d.oid, d.xmin) FROM members m JOIN pg_attrdef d ON adrelid = m.oid UNION ALL
    SELECT concat_ws(' ', e.oid, e.xmin) FROM types t JOIN pg_enum e ON enumtypid = t.oid UNION ALL
    SELECT concat_ws(' ', oid, current_user, current_setting('TimeZone'), current_setting('lc_monetary'),
        pg_postmaster_start_time(), (SELECT stats_reset FROM pg_stat_archiver))
    FROM pg_database WHERE datname = current_database()
)
SELECT txid_current_snapshot()::text, pg_is_in_recovery(),
    (SELECT encode(sha256(textsend(string_agg(fact, ',' ORDER BY fact))), 'hex') FROM facts),
    has_table_privilege({table}, 'SELECT') AND NOT row_security_active({table})
    AND NOT EXISTS (SELECT FROM members WHERE relkind NOT IN ('r', 'p') OR relam NOT IN (0, 2))
    AND NOT EXISTS (SELECT FROM types WHERE CASE WHEN oid < 16384 THEN typname ~ '^(reg|acl)' ELSE typtype = 'm' END)
    AND NOT EXISTS (SELECT FROM pg_extension WHERE extname IN ('citus', 'timescaledb'))"""


class Version(msgspec.Struct, frozen=True):
    shape: str
    horizon: int
    """Every transaction with a lower id had ended, except for those in `running`."""
    running: tuple[int, ...]


def from_state(state: tuple[Any, ...], selection: str) -> str | None:
    """Builds the version from the row that `STATE` returns and the SQL that selects the job's rows."""
    snapshot, standby, shape, suitable = state
    if not suitable:
        return None
    oldest, following, running = snapshot.split(":")
    digest = hashlib.sha256(f"{shape} {selection}".encode()).hexdigest()[:32]
    if standby:  # A standby's snapshots do not list the transactions in progress.
        version = Version(digest, int(oldest), ())
    else:
        version = Version(digest, int(following), tuple(int(xid) for xid in running.split(",") if xid))
    return msgspec.json.encode(version).decode()


def follows(present: str, earlier: str) -> bool:
    try:
        new, old = _decode(present), _decode(earlier)
    except msgspec.DecodeError:
        return False
    gap = new.horizon - min((old.horizon, *old.running))
    return new.shape == old.shape and old.horizon <= new.horizon and gap < _LONGEST_GAP


def written_since(version: str) -> str:
    """A condition that holds for every row which that version's snapshot could not see, and for a few that it could.

    A snapshot does not list subtransactions, whose ids are above their parent's. So once a transaction that was
    running has ended, every later id counts. A frozen row whose id has come round again is only read needlessly.
    """
    old = _decode(version)
    ended = (
        f"SELECT min(id) FROM unnest('{{{','.join(map(str, old.running))}}}'::bigint[]) id "
        "WHERE txid_visible_in_snapshot(id, txid_current_snapshot())"
    )
    bounds = f"least({old.horizon}, ({ended}))", "txid_snapshot_xmax(txid_current_snapshot())"
    # Ids have no order of their own, and `age` would rule out a parallel scan. So their bytes are compared.
    low, high = (f"(SELECT xidsend(({bound} % {2**32})::text::xid))" for bound in bounds)
    above, below = f"xidsend(xmin) >= {low}", f"xidsend(xmin) < {high}"
    return f"(CASE WHEN (SELECT {low} <= {high}) THEN {above} AND {below} ELSE {above} OR {below} END)"


def _decode(version: str) -> Version:
    return msgspec.json.decode(version, type=Version)
