"""Runs a comparison, and reads its counts and a few samples."""

import re
from collections.abc import Iterator
from typing import Any

from oceanload.model import types
from oceanload.runtime.frozen import frozen
from oceanload.verification import by_key, by_value
from oceanload.verification.comparison import COUNTS, MENDING, Comparison
from oceanload.verification.report import DIFFERENCES

DIFFERING = (*DIFFERENCES, "repeated")
SAMPLES = 5
_SHOWN_LENGTH = 200
_LENGTH = re.compile(r"(\d+):|N")


@frozen
class Tally:
    counts: dict[str, int]
    columns: dict[str, int]
    """For each column that differs, in how many changed rows."""

    @property
    def differences(self) -> int:
        return sum(self.counts[name] for name in DIFFERING)


def compare(comparison: Comparison, job_name: str) -> Tally:
    load, fields, counted = comparison.load, comparison.load.plan.shape.fields, (*COUNTS, *MENDING)
    select = (by_key if load.plan.shape.key else by_value).select(comparison)
    create = f"CREATE OR REPLACE TABLE {comparison.table} AS SELECT * FROM ({select}) WHERE {' + '.join(counted)} > 0"
    by_column = [f"CASE WHEN STRPOS(meta_columns, ',{n},') > 0 THEN changed END" for n in range(len(fields))]
    summed = (load.sql.cast(f"COALESCE(SUM({each}), 0)", types.INTEGER) for each in (*counted, *by_column))
    found = load.jobs.sql(job_name, create, f"SELECT {', '.join(summed)} FROM {comparison.table}").rows[0]
    columns = {field.name: count for field, count in zip(fields, found[len(counted) :], strict=True) if count}
    return Tally(dict(zip(counted, found, strict=False)), columns)


def samples(comparison: Comparison) -> list[dict[str, Any]]:
    fields, shown = comparison.load.plan.shape.fields, [field.name for field in comparison.shown]
    query = " UNION ALL ".join(
        f"SELECT * FROM (SELECT {n} AS kind, SUBSTR(meta_shown, 1, {10 * _SHOWN_LENGTH}) AS shown, meta_columns "
        f"FROM {comparison.table} WHERE {kind} > 0 ORDER BY 2 LIMIT {SAMPLES})"
        for n, kind in enumerate(DIFFERING)
    )
    return [
        {
            "difference": DIFFERING[kind],
            "key": dict(zip(shown, _values(identity), strict=False)),
            "columns": [fields[int(n)].name for n in positions.split(",") if n and DIFFERING[kind] == "changed"],
        }
        for kind, identity, positions in sorted(comparison.load.jobs.sql("verify_samples", query).rows)
    ]


def _values(identity: str) -> Iterator[str | None]:
    """The reverse of `Dialect.identity`."""
    position = 0
    while piece := _LENGTH.match(identity, position):
        position = piece.end() + int(piece[1] or 0)
        yield identity[piece.end() : position][:_SHOWN_LENGTH] if piece[1] else None
