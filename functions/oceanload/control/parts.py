"""The key ranges of an extraction: which reader has each range, and the files that it has finished."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple, get_args

import sqlalchemy as sa

from oceanload.control import positions, processes
from oceanload.control.database import Database, now
from oceanload.control.runs import Runs
from oceanload.control.tables.runs import job_control, run_files, run_notes, run_parts, warehouse_jobs
from oceanload.model.conditions import Key, Value
from oceanload.model.position import Role
from oceanload.model.runs import Phase, Run, Status
from oceanload.runtime.errors import OceanloadError, Refused
from oceanload.runtime.frozen import frozen

SILENCE = timedelta(seconds=30)
"""After this long without a heartbeat, a reader counts as dead, and its range and its connection slot are free."""
MAX_LOST_READERS = 5
"""How many readers may die since the last checkpoint. A range that kills every reader must not be retried for ever."""
LISTINGS: dict[Role, int] = {role: -number for number, role in enumerate(get_args(Role), 1)}
"""The part number of each listing, which is negative. The extract's key ranges count from 0."""
SECOND_READER = -100
"""The number of a part that has no files, and only holds one of the connection's `max_reads`."""
_READERS_OF = sa.select(*run_parts.c["run_id", "part", "reader"]).where(
    run_parts.c.connection == sa.bindparam("source"), run_parts.c.reading_until > sa.bindparam("now")
)
_OF_PART = run_parts.c.run_id == sa.bindparam("run"), run_parts.c.part == sa.bindparam("number")
_PART, _SET_PART = run_parts.select().where(*_OF_PART), run_parts.update().where(*_OF_PART)
_SET_ATTEMPT = _SET_PART.where(run_parts.c.attempt == sa.bindparam("own"))
_DONE = sa.select(run_parts.c.done).where(_OF_PART[0], run_parts.c.part >= 0).order_by(run_parts.c.part)
_PLAN = sa.select(job_control.c.plan).where(job_control.c.run_id == sa.bindparam("run"))
_FILES = (
    sa.select(*run_files.c["name", "row_count", "rejected", "highest", "approximated"])
    .where(
        run_files.c.run_id == sa.bindparam("run"), run_files.c.part.between(sa.bindparam("low"), sa.bindparam("high"))
    )
    .order_by(run_files.c.name)
)
_PARSERS: dict[str, Callable[[str], Value]] = {
    "str": str,
    "int": int,
    "bool": lambda text: text == "True",
    "float": float,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "bytes": bytes.fromhex,
}
_runs = job_control.c
_PREVIOUS_RUN = (
    job_control.select()
    .where(_runs.job_name == sa.bindparam("job"), _runs.run_id != sa.bindparam("run"))
    .where(_runs.phase > Phase.CLAIMED.value, _runs.kind != "verify")
    .order_by(_runs.started_at.desc())
    .limit(1)
)


@frozen
class WrittenFile:
    name: str
    row_count: int
    rejected: int
    highest: str | None
    """The highest delta value in the file that may become the watermark."""
    approximated: int = 0


@frozen
class Part:
    """One attempt at reading a key range. A later attempt at the same range fences this attempt out."""

    runs: Runs
    run: Run
    number: int
    attempt: int
    after: Key | None
    through: Key | None
    rows_before: int

    def save(self, files: Sequence[WrittenFile], after: Key | None, done: bool = False) -> None:
        """Stores a checkpoint: the files written so far hold every row of the range up to the key `after`."""
        with self.runs.fenced(self.run) as connection:
            self._update(connection, after_key=_encode_key(after), done=done, lost_readers=0)
            if files:
                rows = [{"run_id": self.run.run_id, "part": self.number, **asdict(file)} for file in files]
                connection.execute(run_files.insert(), rows)

    def keep_reading(self, rows_read: int) -> None:
        with self.runs.fenced(self.run) as connection:
            until = now() + silence(self.runs)
            self._update(connection, reading_until=until, rows_read=self.rows_before + rows_read)

    def release(self, rows_read: int) -> None:
        with self.runs.database.writing() as connection:
            self._set(connection, reading_until=None, rows_read=self.rows_before + rows_read)

    def discard_others(self) -> None:
        """Forgets the files that have been written for all of the extract's key ranges."""
        with self.runs.fenced(self.run) as connection:
            self._update(connection, done=False)
            connection.execute(run_files.delete().where(run_files.c.run_id == self.run.run_id, run_files.c.part >= 0))

    def abandon(self) -> None:
        """Frees the range and its slot while the reader still waits for the source, and fences that reader out."""
        with self.runs.database.writing() as connection:
            self._set(connection, reading_until=None, attempt=self.attempt + 1)

    def _set(self, connection: sa.Connection, **values: object) -> bool:
        own = {"run": self.run.run_id, "number": self.number, "own": self.attempt}
        return bool(connection.execute(_SET_ATTEMPT, own | values).rowcount)

    def _update(self, connection: sa.Connection, **values: object) -> None:
        if not self._set(connection, **values):
            raise Overtaken("a later call took over this part of the extraction.")


class Overtaken(Refused):
    pass


def silence(runs: Runs) -> timedelta:
    return min(SILENCE, runs.lease)


def create_parts(connection: sa.Connection, run: Run, source: str, cuts: Sequence[Key]) -> None:
    ranges = enumerate(zip([None, *cuts], [*cuts, None], strict=True))
    rows = [
        {"part": n, "after_key": _encode_key(after), "through_key": _encode_key(through)}
        for n, (after, through) in ranges
    ]
    connection.execute(run_parts.insert(), [{"run_id": run.run_id, "connection": source, **row} for row in rows])


def parts_done(runs: Runs, run: Run) -> list[bool]:
    with runs.database.reading() as connection:
        return list(connection.execute(_DONE, {"run": run.run_id}).scalars())


class ListingProgress(NamedTuple):
    done: bool
    after: Key | None


def extra_part(runs: Runs, run: Run, number: int, source: str) -> ListingProgress:
    """Returns the progress of a part that is no key range, such as a listing. The first call creates the part."""
    with runs.fenced(run) as connection:
        if row := connection.execute(_PART, {"run": run.run_id, "number": number}).first():
            return ListingProgress(row.done, _decode_key(row.after_key))
        new = {"run_id": run.run_id, "part": number, "connection": source}
        connection.execute(run_parts.insert(), new | {"attempt": last_attempt(connection, run)})
    return ListingProgress(False, None)


def take_part(runs: Runs, run: Run, number: int, max_reads: int) -> Part | None:
    """Starts an attempt at a key range.

    Returns None if the range is done or being read, or if the connection has all the readers that it allows. A live
    reader is never displaced: two callers would then take the range from each other without end.
    """
    with runs.database.exclusive() as connection:
        runs.renew(connection, run)
        require_plan(connection, run)
        which = {"run": run.run_id, "number": number}
        row = connection.execute(_PART, which).one()
        readers = connection.execute(_READERS_OF, {"source": row.connection, "now": now()})
        busy = {(each.run_id, each.part) for each in readers if not processes.is_gone(each.reader)}
        if row.done or (run.run_id, number) in busy or len(busy) >= max_reads:
            return None
        lost = row.lost_readers + (row.reading_until is not None)
        if lost >= MAX_LOST_READERS:
            raise OceanloadError(
                f"{lost} calls in a row died while reading, before any reached a checkpoint.",
                "Give the function more "
                "memory, lower rows_per_file, or split a table that has no key into jobs by filter.",
                parameter="rows_per_file",
            )
        taken = {"attempt": row.attempt + 1, "reading_until": now() + silence(runs), "reader": processes.this_process()}
        connection.execute(_SET_PART, which | taken | {"lost_readers": lost})
    rows_before = row.rows_read if row.after_key else 0
    return Part(
        runs, run, number, row.attempt + 1, _decode_key(row.after_key), _decode_key(row.through_key), rows_before
    )


def require_plan(connection: sa.Connection, run: Run) -> None:
    if connection.scalar(_PLAN, {"run": run.run_id}) != run.plan:
        raise Overtaken("another call has started the extraction again.")


def last_attempt(connection: sa.Connection, run: Run) -> int:
    """Returns the run's highest attempt number.

    Files are named by attempt, so a new part counts on from this number.
    """
    highest = sa.select(sa.func.max(run_parts.c.attempt)).where(run_parts.c.run_id == run.run_id)
    return connection.execute(highest).scalar() or 0


def written_files(runs: Runs, run: Run, role: Role | None = None) -> list[WrittenFile]:
    """Returns the files of the run's extract, or with `role`, the files of that listing."""
    low, high = (LISTINGS[role], LISTINGS[role]) if role else (0, 2**31 - 1)
    with runs.database.reading() as connection:
        return [WrittenFile(*row) for row in connection.execute(_FILES, {"run": run.run_id, "low": low, "high": high})]


def restart_extraction(runs: Runs, run: Run, plan: str, warnings: Sequence[str]) -> None:
    """Stores an amended plan, and takes the run back to the start of its extraction.

    Every reader under the old plan is fenced out, and the warehouse jobs that have finished will run again.
    """
    own = run_parts.c.run_id == run.run_id
    with runs.database.exclusive() as connection:
        runs.renew(connection, run)
        amended = {"plan": plan, "warnings": [*run.warnings, *warnings]}
        amended |= {"status": Status.RUNNING_WITH_WARNING.value} if warnings else {}
        same = job_control.c.run_id == run.run_id, job_control.c.phase == Phase.PLANNED.value
        require_plan(connection, run)
        if not connection.execute(job_control.update().where(*same), amended).rowcount:
            raise Overtaken("another call has finished the extraction.")
        attempt = last_attempt(connection, run) + 1
        connection.execute(run_parts.delete().where(own, run_parts.c.part < 0))
        ends = connection.execute(sa.select(run_parts.c.through_key).where(own).order_by(run_parts.c.part)).scalars()
        for number, after in enumerate([None, *ends][:-1]):
            fresh = {"after_key": after, "attempt": attempt, "done": False, "reading_until": None, "rows_read": 0}
            connection.execute(run_parts.update().where(own, run_parts.c.part == number), fresh)
        connection.execute(run_files.delete().where(run_files.c.run_id == run.run_id))
        done = warehouse_jobs.c.run_id == run.run_id, warehouse_jobs.c.state == "done"
        connection.execute(warehouse_jobs.update().where(*done), {"state": "failed"})
        positions.drop_notes(connection, run)


def dead_extraction_before(database: Database, run: Run) -> Run | None:
    """Returns the job's previous run if that run failed during extraction.

    Verifications, and runs that never got a plan (as during an outage), have changed nothing and are skipped.
    """
    with database.reading() as connection:
        row = connection.execute(_PREVIOUS_RUN, {"job": run.job_name, "run": run.run_id}).mappings().first()
    return Run(**row) if row and (row["status"], row["phase"]) == (Status.FAILED, Phase.PLANNED) else None


def hand_over(connection: sa.Connection, dead: Run, run: Run, without_notes: Collection[str]) -> None:
    """Copies the dead run's key ranges, files and notes to the new run.

    Listings are not copied and begin again. Attempt numbers continue from the dead run's, so no two files of the two
    runs share a name.
    """
    wanted = {
        run_parts: run_parts.c.part >= 0,
        run_files: run_files.c.part >= 0,
        run_notes: run_notes.c.name.not_in(without_notes),
    }
    for table, condition in wanted.items():
        kept = [column for column in table.c if column.name != "run_id"]
        rows = sa.select(sa.literal(run.run_id), *kept).where(table.c.run_id == dead.run_id, condition)
        connection.execute(table.insert().from_select([table.c.run_id, *kept], rows))


def _encode_key(key: Key | None) -> list[tuple[str, str]] | None:
    if key is None:
        return None
    return [(type(value).__name__, value.hex() if isinstance(value, bytes) else str(value)) for value in key]


def _decode_key(stored: Sequence[Sequence[str]] | None) -> Key | None:
    return None if stored is None else tuple(_PARSERS[kind](text) for kind, text in stored)
