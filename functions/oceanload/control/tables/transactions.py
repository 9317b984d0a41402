"""Mappings, and the record of what transaction control did."""

from oceanload.control.tables.base import parameter_table, table
from oceanload.model.mapping import step_problems

mappings = parameter_table(
    "mappings",
    ("job_name", "name"),
    {
        "job_name": "The job whose rows are transformed.",
        "name": "What other steps call this one.",
        "kind": "`filter`, `expression`, `sorter`, `aggregator`, `rank`, `joiner`, `sql`, `transaction_control` or "
        "`target`.",
        "inputs": "A step, a table like `ODS.DEPT`, or `source`, the job's rows; for a joiner, two. Default: source.",
        "expression": "The condition, the list of `value AS name`, or the SELECT, as the kind asks.",
        "group_by": "The groups of an aggregator or a rank. Default: one group.",
        "order_by": "The order of a sorter, a rank or a transaction control: `SAL DESC, ENAME`.",
        "top": "How many places of each group a rank keeps. Default: 1.",
        "join_type": "`inner`, `left`, `right` or `full`. Default: inner.",
        "scope": "`transaction` works within the upstream boundaries; `all_input` drops them. Default: all_input.",
        "target_table": "The table that a target writes, in `ODS` unless it names a dataset.",
    },
    step_problems,
    analysts_may_edit=False,
)

commit_totals = table("commit_totals", "run_id step outcome", "run_id step outcome transactions row_count")

commit_points = table(
    "commit_points", "run_id step number", "run_id step number outcome ended_by first_row row_count last_key"
)
