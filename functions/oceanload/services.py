"""The three things that functions share: the control database, the bucket and the warehouse."""

import copy
import time
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from oceanload.control import parameters
from oceanload.control.database import Database
from oceanload.control.runs import Runs
from oceanload.model.catalog import Catalog
from oceanload.model.job import Job
from oceanload.model.names import legal_name
from oceanload.model.plan import Plan, digest, plan_of
from oceanload.model.runs import Run
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.runtime.settings import Settings
from oceanload.storage import Bucket, open_bucket
from oceanload.storage.notes import Note
from oceanload.warehouse import open_warehouse

if TYPE_CHECKING:
    from oceanload.warehouse.base import Warehouse


class Services:
    """The control database, the bucket and the warehouse. Each is opened when first needed, and is thread-safe."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings.from_env()
        self.snapshots: Mapping[tuple[str, str], object] = {}
        """The database snapshots in which a run's sources read, keyed by connection and credentials."""

    def reading_in(self, snapshots: Mapping[tuple[str, str], object]) -> "Services":
        """Returns a copy of these services whose runs read their sources in the given snapshots."""
        other = copy.copy(self)
        other.runs, other.warehouse, other.snapshots = self.runs, self.warehouse, snapshots
        return other

    @cached_property
    def control(self) -> Database:
        database = Database(self.settings.control_url)
        database.require_current()
        return database

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.control, self.settings.lease_seconds)

    @cached_property
    def warehouse(self) -> "Warehouse":
        return open_warehouse(self.settings.warehouse)

    def bucket(self, location: str | None = None) -> Bucket:
        """Opens the bucket at `location`, or the default bucket. With BigQuery, a plain name means Cloud Storage."""
        location = location or self.settings.bucket
        if self.settings.warehouse.lower().startswith("bigquery://") and not location.lower().startswith("gs://"):
            if location == self.settings.bucket or "://" in location or location.startswith("/"):
                raise ParameterError(
                    "BigQuery loads from Cloud Storage.", "Set OCEANLOAD_BUCKET or bucket to gs://NAME."
                )
            location = f"gs://{location}"
        return open_bucket(location, self.settings.home)

    def note(self, job: Job, kind: str) -> Note:
        """A note about the job's ODS table. It is named after the full table name, as projects may share a bucket."""
        table = digest(self.warehouse.sql.table(job.ods_table).lower())[:12]
        return Note(self.bucket(job.bucket), f"{legal_name(job.job_name)}/", f"{kind}_{table}.json")

    def catalog(self) -> Catalog:
        """Reads the current contents of the parameter tables."""
        return parameters.read_catalog(self.control)

    def close(self) -> None:
        if "control" in vars(self):
            self.control.close()


@frozen
class Call:
    """One call of a step. `deadline` is a reading of `time.monotonic`, or None for no limit."""

    services: Services
    run: Run
    deadline: float | None

    @cached_property
    def plan(self) -> Plan:
        return plan_of(self.run)

    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline
