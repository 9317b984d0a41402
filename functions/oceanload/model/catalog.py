"""The parameter tables as they were at one moment, and what they mean for a job."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from oceanload.model.job import COLUMNS, GROUP_COLUMNS, Job, parse_job, read_cells, target_defaults
from oceanload.model.mapping import target_tables
from oceanload.model.names import WATERMARKS
from oceanload.model.rows import Row
from oceanload.model.tables import match_name
from oceanload.runtime.errors import NotFound, ParameterError, did_you_mean
from oceanload.runtime.frozen import frozen

MAX_GROUP_DEPTH = 20
DEFAULT_MAX_READS = 4
LOAD_LOG = "STG.load_log"
_TARGET_COLUMNS = ("stg_table", "ods_table", "watermark_key")


@frozen
class Effective:
    """A job's filled-in cells, after inheritance."""

    cells: dict[str, str]
    origins: dict[str, str]
    """For each inherited cell, the group it came from."""


@frozen
class Catalog:
    tables: Mapping[str, Sequence[Row]]
    """Rows by table, with blank cells left out and the others stripped."""

    @cached_property
    def _by_name(self) -> dict[str, dict[str, Row]]:
        return {
            table: {row.get("job_name" if table == "job_parameters" else "name") or "": row for row in rows}
            for table, rows in self.tables.items()
        }

    def names(self, table: str) -> list[str]:
        return list(self._by_name[table])

    def find(self, table: str, name: str) -> Row | None:
        rows = self._by_name[table]
        found = name if name in rows else match_name(name.strip(), rows)
        return None if found is None else rows[found]

    def row(self, table: str, name: str, parameter: str) -> Row:
        """The row that a parameter names."""
        row = self.find(table, name)
        if row is None:
            raise ParameterError(
                f"{name} is not in {table}{did_you_mean(name, self.names(table))}.", parameter=parameter
            )
        return row

    def job_name(self, name: str) -> str:
        """The job's name as its row spells it."""
        row = self.find("job_parameters", name)
        if row is None:
            hint = did_you_mean(name, self.names("job_parameters"))
            raise NotFound(f"there is no job {name}{hint}. `oceanload status` lists the jobs.")
        return row.get("job_name") or ""

    def ancestors(self, row: Row) -> list[Row]:
        """The groups that a job or group is in, nearest first."""
        groups: list[Row] = []
        while parent := row.get("parent_group"):
            row = self.row("job_groups", parent, "parent_group")
            if row in groups or len(groups) == MAX_GROUP_DEPTH:
                raise ParameterError(
                    f"group {parent} contains itself, or lies over {MAX_GROUP_DEPTH} groups deep.",
                    parameter="parent_group",
                )
            groups.append(row)
        return groups

    def effective(self, name: str) -> Effective:
        row = self._by_name["job_parameters"][self.job_name(name)]
        result = Effective({column: text for column, text in row.items() if text and column in COLUMNS}, {})
        for group in self.ancestors(row):
            for column in GROUP_COLUMNS:
                if column not in result.cells and (text := group.get(column)):
                    result.cells[column], result.origins[column] = text, group.get("name") or ""
        return result

    def inherited(self, group: str) -> dict[str, str]:
        """The cells that a job in this group gets where its own are blank."""
        lineage = reversed(self.ancestors({"parent_group": group}))
        return {column: text for row in lineage for column in GROUP_COLUMNS if (text := row.get(column))}

    def job(self, name: str) -> Job:
        return parse_job(self.effective(name).cells)

    def valid_values(self, name: str, *columns: str) -> dict[str, object]:
        """Returns a job's effective values for these columns. Invalid cells are left out and raise no error."""
        cells = self._by_name["job_parameters"][name]
        with suppress(ParameterError):
            cells = self.effective(name).cells
        return read_cells({column: cells.get(column) for column in columns})[0]

    def rows_of(self, name: str) -> dict[str, list[Row]]:
        """A job's rows in the other tables, such as its checks."""
        return {
            table: own
            for table, rows in self.tables.items()
            if table != "job_parameters"
            and (own := [row for row in rows if (row.get("job_name") or "").lower() == name.lower()])
        }

    @cached_property
    def _mappings(self) -> dict[str, list[Row]]:
        by_job: dict[str, list[Row]] = {}
        for row in self.tables.get("mappings", ()):
            by_job.setdefault((row.get("job_name") or "").lower(), []).append(row)
        return by_job

    def _targets(self, name: str, values: Mapping[str, object]) -> list["_Target"]:
        stg, ods, watermark = (str(values[column]) for column in _TARGET_COLUMNS)
        return [
            _Target("ods_table", ods),
            _Target("ods_table", f"{ods}_rejects"),
            _Target("ods_table", f"{ods}_deleted"),
            _Target("stg_table", stg),
            _Target("watermark_key", watermark),
            *(_Target("target_table", table) for table in target_tables(self._mappings.get(name.lower(), ()))),
        ]

    @cached_property
    def _jobs_by_target(self) -> dict[tuple[bool, str], list[str]]:
        users: dict[tuple[bool, str], list[str]] = {}
        for name in self.names("job_parameters"):
            values = target_defaults(name) | self.valid_values(name, "enabled", *_TARGET_COLUMNS)
            for target in self._targets(name, values) if values.get("enabled", True) else ():
                users.setdefault(target.identity, []).append(name)
        return users

    def job_that_loads(self, table: str) -> str | None:
        """Returns the name of an enabled job that writes the table, or None."""
        return next(iter(self._jobs_by_target.get((False, table.lower()), ())), None)

    def default_targets(self, name: str) -> set[tuple[bool, str]]:
        """The tables and the watermark that a new job of this name would have, to compare with `taken_targets`."""
        return {target.identity for target in self._targets(name, target_defaults(name))}

    def taken_targets(self) -> set[tuple[bool, str]]:
        """The tables and watermarks of all jobs. Disabled jobs count too, because they still have their data."""
        jobs = {n: target_defaults(n) | self.valid_values(n, *_TARGET_COLUMNS) for n in self.names("job_parameters")}
        return {target.identity for name, values in jobs.items() for target in self._targets(name, values)}

    def require_own_targets(self, job: Job) -> None:
        """Raises if the job shares a table or a watermark with another enabled job, or uses one table twice."""
        own = self._targets(job.job_name, vars(job))
        identities = [target.identity for target in (*own, _Target("", WATERMARKS), _Target("", LOAD_LOG))]
        for target in own:
            if others := [name for name in self._jobs_by_target.get(target.identity, ()) if name != job.job_name]:
                raise ParameterError(
                    f"{target.parameter} {target.name} is also used by {others[0]}.", "Give each job its own."
                )
            if identities.count(target.identity) > 1:
                raise ParameterError(f"{target.name} already serves another purpose.", parameter=target.parameter)


class _Target(NamedTuple):
    parameter: str
    name: str

    @property
    def identity(self) -> tuple[bool, str]:
        return self.parameter == "watermark_key", self.name.lower()
