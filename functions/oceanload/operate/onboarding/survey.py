"""Looks at the tables of one connection, and works out the row of `job_parameters` that each should get."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import field, replace

from oceanload.extract.connect import open_connection
from oceanload.model.catalog import Catalog
from oceanload.model.cells import listed
from oceanload.model.flow import flow_names
from oceanload.model.job import parse_job
from oceanload.model.membership import Item, groups_of
from oceanload.model.names import legal_name
from oceanload.model.rows import Row
from oceanload.model.tables import Table
from oceanload.operate.onboarding.patterns import unqualified_name
from oceanload.operate.onboarding.proposals import propose
from oceanload.runtime.errors import OceanloadError, ParameterError, Unavailable, explain
from oceanload.runtime.frozen import frozen
from oceanload.sources.abilities import Versioned
from oceanload.sources.base import Read, Source
from oceanload.sources.sap.catalog import is_known

MAX_NEW_JOBS = 1000
_LONGEST_NAME = 120


@frozen
class Proposal:
    cells: dict[str, str]
    """A row of `job_parameters`."""
    exists: bool = False
    """True if the table already has this job, which is left as it is."""
    notes: list[str] = field(default_factory=list)


@contextmanager
def surveying(catalog: Catalog, cells: Mapping[str, str], group: str | None = None) -> Iterator["Survey"]:
    """Opens a survey of a source.

    `cells` go into every new job, and with the group's they say how to reach the source.
    """
    inherited = catalog.inherited(group) if group else {}
    stub = {"job_name": "new"} | ({} if "source_query" in cells else {"source_table": "*"})
    job = parse_job(inherited | stub | dict(cells))
    with open_connection(catalog, job.connection[0], job) as source:
        yield Survey(catalog, source, inherited | stub | dict(cells), cells, group)


class Survey:
    def __init__(
        self, catalog: Catalog, source: Source, stub: Mapping[str, str], cells: Mapping[str, str], group: str | None
    ) -> None:
        self.catalog, self.source, self.job = catalog, source, parse_job(stub)
        self.connection = self.job.connection[0]
        self.unreadable: list[str] = []
        """A message for each table that a pattern matched and that could not be read."""
        self._cells, self._group, self._stub = dict(cells), group, stub
        self._names = {name.lower() for name in (*catalog.names("job_parameters"), *catalog.names("job_groups"))}
        self._names |= {name.lower() for name in flow_names(catalog)}
        self._targets = catalog.taken_targets()
        self._by_table: dict[str, list[Row]] = {}
        self.jobs: list[Row] = []
        """The jobs that read from this connection, the proposed ones included."""
        self.members: list[Row] = []
        """The jobs that the group holds, at any depth."""
        for name in catalog.names("job_parameters"):
            row, uses = catalog.row("job_parameters", name, "job_name"), catalog.valid_values(name, "connection")
            if group in groups_of(catalog, Item("job", name)):
                self.members.append(row)
            if isinstance(used := uses.get("connection"), tuple) and self.connection.lower() in map(str.lower, used):
                self._remember(row)

    def job_of(self, table: str) -> Row | None:
        """The job that reads a table from this connection, however its row spells the table."""
        alike = self._by_table.get(unqualified_name(table).lower(), [])
        for row in sorted(alike, key=lambda row: row["source_table"] != table):
            with suppress(ParameterError):
                if (written := row["source_table"] or "") == table or self.source.describe(written).name == table:
                    return row
        return None

    def matched(self, tables: Sequence[str]) -> list[Proposal]:
        """Proposes jobs for the tables that a pattern matched.

        An unreadable table is skipped and noted in `unreadable`.
        """
        known = {table: self.job_of(table) for table in tables}
        if (count := sum(row is None for row in known.values())) > MAX_NEW_JOBS:
            raise ParameterError(
                f"{count:,} tables would get a job, and the limit is {MAX_NEW_JOBS:,} at a time.", "Narrow the pattern."
            )
        proposals = []
        for name, row in known.items():
            try:
                proposals.append(existing(row) if row else self.proposed(name, try_reading=True))
            except OceanloadError as error:
                if isinstance(error, Unavailable):
                    # This call raises if the whole source is down, rather than just this table.
                    self.source.clock()
                self.unreadable.append(f"{name} cannot be read, and got no job: {explain(error)}")
        return proposals

    def proposed(self, name: str, try_reading: bool = False) -> Proposal:
        """Proposes a job for one table.

        The source is opened as that job will open it, because SAP tables are read specially.
        """
        job = replace(self.job, source_table=name)
        with open_connection(self.catalog, self.connection, job) as source:
            table = source.describe(name)
            # A database's catalogue also describes tables whose rows the login may not read. Over RFC, the proposal
            # makes its own trial, without the fields that the function cannot deliver.
            if try_reading and not hasattr(source, "undeliverable"):
                with closing(source.read(Read(table, table.columns, limit=1))) as batches:
                    list(batches)
            cells, notes = propose(table, source, job)
            if "additional_filter" not in cells and _has_row_versions(source, table):
                cells, notes = cells | {"additional_filter": "incremental"}, []
        return self.new_job(table.name, {"source_table": table.name} | cells, [*notes, *table.notes])

    def new_job(self, stem: str, proposed: Mapping[str, str], notes: list[str]) -> Proposal:
        """Builds a new job's row. Proposed cells that the group already sets are left out, so the job inherits them."""
        inherited = self._stub.keys() - self._cells.keys() - {"source_table"}
        cells = self._cells | {column: text for column, text in proposed.items() if text and column not in inherited}
        cells = {"job_name": self._free_name(stem)} | cells | ({"parent_group": self._group} if self._group else {})
        if any(member.get("masks") for member in self.members):
            cells["enabled"] = "false"
            notes = [*notes, f"it is disabled, since {self._group} has jobs with masks. Set its masks, then enable it."]
        self._remember(cells)
        return Proposal(cells, notes=notes)

    def _remember(self, row: Row) -> None:
        self.jobs.append(row)
        if table := row.get("source_table"):
            self._by_table.setdefault(unqualified_name(table).lower(), []).append(row)

    def _free_name(self, stem: str) -> str:
        """Reserves a job name such as `PF1_MSEG`. Neither the name nor its default warehouse tables are in use."""
        base = legal_name(f"{self.connection} {stem}")[:_LONGEST_NAME]
        name, number = base, 1
        while name.lower() in self._names or not self._targets.isdisjoint(self.catalog.default_targets(name)):
            number += 1
            name = f"{base}_{number}"
        self._names.add(name.lower())
        self._targets |= self.catalog.default_targets(name)
        return name


def _has_row_versions(source: Source, table: Table) -> bool:
    """Whether the job can use row versions, which find every change without a delta column.

    SAP tables are excluded, because a person has to decide what a vanished row means there.
    """
    if not table.key or table.archives or is_known(table.name) or not isinstance(source, Versioned):
        return False
    return source.version(Read(table, table.columns)) is not None


def existing(row: Row) -> Proposal:
    return Proposal({column: text for column, text in row.items() if text}, exists=True)


def connection_cell(catalog: Catalog, name: str) -> str:
    return listed(catalog.row("connections", name, "the connection's name").get("name") or "")
