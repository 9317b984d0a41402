"""The parameter tables that define loads, and the audit of all parameter tables."""

from oceanload.control.tables.base import cell_problems, parameter_table, table
from oceanload.model import cells
from oceanload.model.catalog import DEFAULT_MAX_READS
from oceanload.model.cells import limit
from oceanload.model.checks import check_problems
from oceanload.model.job import COLUMNS, GROUP_COLUMNS, job_problems, read_cells
from oceanload.model.publishing import read_publish
from oceanload.model.rows import Row
from oceanload.model.schedule import cron
from oceanload.runtime.errors import ParameterError


def _job_row_problems(row: Row) -> list[ParameterError]:
    if (row.get("parent_group") or "").strip() and not (row.get("connection") or "").strip():
        row = {**row, "connection": "inherited"}
    return job_problems(row)


connections = parameter_table(
    "connections",
    ("name",),
    {
        "name": "What jobs call this connection.",
        "url": "A URL, or a secret reference to one: `env:NAME`, `gcp-secret:RESOURCE`, `aws-secret:ID`.",
        "max_reads": f"How many extractions may read from it at once. Default: {DEFAULT_MAX_READS}.",
    },
    cell_problems("name", "url", max_reads=limit),
    analysts_may_edit=False,
)

schedules = parameter_table(
    "schedules",
    ("name",),
    {
        "name": "What jobs call this schedule.",
        "cron": "Five fields, such as `0 5 * * 1` for Mondays at five.",
        "timezone": "The zone of `cron`. Default: UTC.",
        "enabled": "A disabled schedule does not fire. Default: true.",
    },
    cell_problems("name", "cron", cron=cron, timezone=cells.zone, enabled=cells.boolean),
)

job_classes = parameter_table(
    "job_classes",
    ("name",),
    {"name": "What jobs call this class.", "max_running": "How many of its jobs may run at once. Default: any number."},
    cell_problems("name", max_running=limit),
)

job_groups = parameter_table(
    "job_groups",
    ("name",),
    {
        "name": "What jobs and other groups give as `parent_group`.",
        "parent_group": "The group that fills this row's blanks.",
        "follow_up": "A job, group or flow to start when the whole group succeeds.",
        "tables": "Patterns such as `public.*`. Each run of the group gives a new table that matches a job.",
        "exclude_tables": "Patterns of tables that `tables` leaves out.",
        "publish": "`together`: the group's tables change in one transaction, or none does. Default: each.",
        **{name: f"Inherited as `{name}`." for name in GROUP_COLUMNS},
    },
    lambda row: cell_problems("name", publish=read_publish)(row) + read_cells(row)[1],
)

job_parameters = parameter_table(
    "job_parameters", ("job_name",), {name: column["meaning"] for name, column in COLUMNS.items()}, _job_row_problems
)

job_checks = parameter_table(
    "job_checks",
    ("job_name", "name"),
    {
        "job_name": "The job whose STG rows are checked.",
        "name": "What messages call this check.",
        "kind": "`not_null`, `unique`, `accepted_values`, `condition` or `max_shrink`.",
        "columns": "The columns to check, for the first three kinds.",
        "argument": "The accepted values as a comma list, the SQL condition, or the share such as `20%`.",
        "on_failure": "`warn`, `reject` the rows, or `fail` the run. Default: fail.",
    },
    check_problems,
)

# Every change to a parameter table. Triggers write the audit, so it also holds changes made in a SQL client.
# The database vouches for `account`. `person` is who the program behind that account said it was acting for.
parameter_audit = table(
    "parameter_audit", "id", "id changed_at:time account person table_name row_name old_row new_row"
)
