"""The key ranges of an extraction: which reader has each range, and the files that it has finished."""

from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple, get_args

from oceanload.control import positions, processes
from oceanload.control.connection import Connection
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
_OF_PART = "run_id = :run AND part = :part"
_PART = f"{run_parts.select} WHERE {_OF_PART}"
_READERS = 'SELECT run_id, part, reader FROM run_parts WHERE "connection" = :source AND reading_until > :now'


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
            connection.insert(run_files, *({"run_id": self.run.run_id, "part": self.number, **vars(f)} for f in files))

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
            connection.execute("DELETE FROM run_files WHERE run_id = :run AND part >= 0", run=self.run.run_id)

    def abandon(self) -> None:
        """Frees the range and its slot while the reader still waits for the source, and fences that reader out."""
        with self.runs.database.writing() as connection:
            self._set(connection, reading_until=None, attempt=self.attempt + 1)

    def _set(self, connection: Connection, **values: object) -> bool:
        own = {"run": self.run.run_id, "part": self.number, "attempt": self.attempt}
        return bool(connection.update(run_parts, values, f"{_OF_PART} AND attempt = :attempt", **own))

    def _update(self, connection: Connection, **values: object) -> None:
        if not self._set(connection, **values):
            raise Overtaken("a later call took over this part of the extraction.")


class Overtaken(Refused):
    pass


def silence(runs: Runs) -> timedelta:
    return min(SILENCE, runs.lease)


def create_parts(connection: Connection, run: Run, source: str, cuts: Sequence[Key]) -> None:
    ranges = enumerate(zip([None, *cuts], [*cuts, None], strict=True))
    rows = [
        {"part": n, "after_key": _encode_key(after), "through_key": _encode_key(through)}
        for n, (after, through) in ranges
    ]
    connection.insert(run_parts, *({"run_id": run.run_id, "connection": source, **row} for row in rows))


def parts_done(runs: Runs, run: Run) -> list[bool]:
    query = "SELECT done FROM run_parts WHERE run_id = :run AND part >= 0 ORDER BY part"
    with runs.database.reading() as connection:
        return connection.values(query, run=run.run_id)


class ListingProgress(NamedTuple):
    done: bool
    after: Key | None


def extra_part(runs: Runs, run: Run, number: int, source: str) -> ListingProgress:
    """Returns the progress of a part that is no key range, such as a listing. The first call creates the part."""
    with runs.fenced(run) as connection:
        if row := connection.first(_PART, run=run.run_id, part=number):
            return ListingProgress(row["done"], _decode_key(row["after_key"]))
        new = {"run_id": run.run_id, "part": number, "connection": source}
        connection.insert(run_parts, new | {"attempt": last_attempt(connection, run)})
    return ListingProgress(False, None)


def take_part(runs: Runs, run: Run, number: int, max_reads: int) -> Part | None:
    """Starts an attempt at a key range.

    Returns None if the range is done or being read, or if the connection has all the readers that it allows. A live
    reader is never displaced: two callers would then take the range from each other without end.
    """
    with runs.database.exclusive() as connection:
        runs.renew(connection, run)
        require_plan(connection, run)
        (row,) = connection.rows(_PART, run=run.run_id, part=number)
        readers = connection.rows(_READERS, source=row["connection"], now=now())
        busy = {(each["run_id"], each["part"]) for each in readers if not processes.is_gone(each["reader"])}
        if row["done"] or (run.run_id, number) in busy or len(busy) >= max_reads:
            return None
        attempt, lost = row["attempt"] + 1, row["lost_readers"] + (row["reading_until"] is not None)
        if lost >= MAX_LOST_READERS:
            raise OceanloadError(
                f"{lost} calls in a row died while reading, before any reached a checkpoint.",
                "Give the function more memory, lower rows_per_file, or split a table that has no key into jobs by "
                "filter.",
                parameter="rows_per_file",
            )
        taken = {"attempt": attempt, "reading_until": now() + silence(runs), "reader": processes.this_process()}
        connection.update(run_parts, taken | {"lost_readers": lost}, _OF_PART, run=run.run_id, part=number)
    after, through = _decode_key(row["after_key"]), _decode_key(row["through_key"])
    return Part(runs, run, number, attempt, after, through, row["rows_read"] if after else 0)


def require_plan(connection: Connection, run: Run) -> None:
    if connection.value('SELECT "plan" FROM job_control WHERE run_id = :run', run=run.run_id) != run.plan:
        raise Overtaken("another call has started the extraction again.")


def last_attempt(connection: Connection, run: Run) -> int:
    """Returns the run's highest attempt number.

    Files are named by attempt, so a new part counts on from this number.
    """
    return connection.value("SELECT MAX(attempt) FROM run_parts WHERE run_id = :run", run=run.run_id) or 0


def written_files(runs: Runs, run: Run, role: Role | None = None) -> list[WrittenFile]:
    """Returns the files of the run's extract, or with `role`, the files of that listing."""
    query = (
        "SELECT name, row_count, rejected, highest, approximated FROM run_files "
        f"WHERE run_id = :run AND {f'part = {LISTINGS[role]}' if role else 'part >= 0'} ORDER BY name"
    )
    with runs.database.reading() as connection:
        return [WrittenFile(**row) for row in connection.rows(query, run=run.run_id)]


def restart_extraction(runs: Runs, run: Run, plan: str, warnings: Sequence[str]) -> None:
    """Stores an amended plan, and takes the run back to the start of its extraction.

    Every reader under the old plan is fenced out, and the warehouse jobs that have finished will run again.
    """
    own = run.run_id
    with runs.database.exclusive() as connection:
        runs.renew(connection, run)
        amended = {"plan": plan, "warnings": [*run.warnings, *warnings]}
        amended |= {"status": Status.RUNNING_WITH_WARNING.value} if warnings else {}
        require_plan(connection, run)
        if not connection.update(job_control, amended, "run_id = :run AND phase = :at", run=own, at=Phase.PLANNED):
            raise Overtaken("another call has finished the extraction.")
        attempt = last_attempt(connection, run) + 1
        connection.execute("DELETE FROM run_parts WHERE run_id = :run AND part < 0", run=own)
        ends = connection.values("SELECT through_key FROM run_parts WHERE run_id = :run ORDER BY part", run=own)
        for number, after in enumerate([None, *ends][:-1]):
            fresh = {"after_key": after, "attempt": attempt, "done": False, "reading_until": None, "rows_read": 0}
            connection.update(run_parts, fresh, _OF_PART, run=own, part=number)
        connection.execute("DELETE FROM run_files WHERE run_id = :run", run=own)
        connection.update(warehouse_jobs, {"state": "failed"}, "run_id = :run AND state = 'done'", run=own)
        positions.drop_notes(connection, run)


def dead_extraction_before(database: Database, run: Run) -> Run | None:
    """Returns the job's previous run if that run failed during extraction.

    Verifications, and runs that never got a plan (as during an outage), have changed nothing and are skipped.
    """
    previous = (
        f"{job_control.select} WHERE job_name = :job AND run_id <> :run AND phase > :claimed AND kind <> 'verify' "
        "ORDER BY started_at DESC LIMIT 1"
    )
    with database.reading() as connection:
        row = connection.first(previous, job=run.job_name, run=run.run_id, claimed=Phase.CLAIMED)
    return Run(**row) if row and (row["status"], row["phase"]) == (Status.FAILED, Phase.PLANNED) else None


def hand_over(connection: Connection, dead: Run, run: Run, without_notes: Collection[str]) -> None:
    """Copies the dead run's key ranges, files and notes to the new run.

    Listings are not copied and begin again. Attempt numbers continue from the dead run's, so no two files of the two
    runs share a name.
    """
    for table, wanted in ((run_parts, "part >= 0"), (run_files, "part >= 0"), (run_notes, "name NOT IN :left_out")):
        rows = connection.rows(
            f"{table.select} WHERE run_id = :run AND {wanted}", run=dead.run_id, left_out=without_notes
        )
        connection.insert(table, *(row | {"run_id": run.run_id} for row in rows))


def _encode_key(key: Key | None) -> list[tuple[str, str]] | None:
    if key is None:
        return None
    return [(type(value).__name__, value.hex() if isinstance(value, bytes) else str(value)) for value in key]


def _decode_key(stored: Sequence[Sequence[str]] | None) -> Key | None:
    return None if stored is None else tuple(_PARSERS[kind](text) for kind, text in stored)
