"""Copies the files of a dead extraction to the run that continues it, and puts that run's id in each row."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pyarrow as pa

from oceanload.control import parts, positions
from oceanload.control.database import Database
from oceanload.extract.parquet import ParquetFiles
from oceanload.model import names
from oceanload.model.plan import from_json
from oceanload.model.runs import Run
from oceanload.model.tables import FileVersion
from oceanload.runtime.errors import NotYet
from oceanload.runtime.frozen import frozen
from oceanload.services import Call
from oceanload.storage import Bucket
from oceanload.storage.manifest import folder
from oceanload.values.arrow import pq

NOTE = "inherited"
_MOST_THREADS = 4


@frozen
class Inherited:
    run_id: str
    """The dead run whose extraction is continued."""
    folders: tuple[str, ...]
    """The folder of the dead run, and the folders of the runs that it had continued in turn."""
    rows: int
    since: datetime
    """When the first of these runs began."""
    seconds: float
    """How long these runs spent reading."""


class FileLost(Exception):
    """A file is missing or damaged."""


def of(database: Database, run: Run) -> Inherited | None:
    with database.reading() as connection:
        text = positions.note(connection, run, NOTE)
    return from_json(Inherited, text) if text else None


def list_files(bucket: Bucket, folders: Iterable[str]) -> dict[str, FileVersion]:
    """The Parquet files in these folders, by their names without the folder."""
    listed = (file for each in folders for file in bucket.files(f"{each}/", lambda name: name.endswith(".parquet")))
    return {file.name.rpartition("/")[2]: file for file in listed}


def copy_files(call: Call, inherited: Inherited) -> None:
    """Copies the files that the run's folder lacks. Each file appears atomically, so the folder shows the progress."""
    run, bucket = call.run, call.services.bucket(call.run.job.bucket)
    wanted, own = parts.written_files(call.services.runs, run), list_files(bucket, [folder(run)])
    lacking = [file.name for file in wanted if file.name not in own]
    found = list_files(bucket, inherited.folders) if lacking else {}
    if not found.keys() >= set(lacking):
        raise FileLost

    def copy(name: str) -> bool:
        if name != lacking[0] and call.out_of_time():
            return False
        _copy(bucket, found[name].name, f"{folder(run)}/{name}", run.run_id)
        return True

    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        if not all(list(pool.map(copy, lacking))):
            raise NotYet(0)


def _copy(bucket: Bucket, old: str, new: str, run_id: str) -> None:
    with bucket.local_paths([old]) as (path,):
        try:
            with pq.ParquetFile(path) as file, ParquetFiles(bucket, file.schema_arrow) as files:
                at = file.schema_arrow.get_field_index(names.RUN_ID)
                for group in range(file.num_row_groups):
                    for rows in file.read_row_group(group).to_batches():
                        files.write(new, rows.set_column(at, names.RUN_ID, pa.repeat(run_id, rows.num_rows)))
                files.end(new)
                files.wait()
        except (OSError, pa.ArrowInvalid) as error:
            raise FileLost from error
