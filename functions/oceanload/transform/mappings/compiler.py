"""Turns a job's rows of `mappings` into SQL. It looks at the warehouse's tables and changes nothing."""

from collections.abc import Mapping, Sequence

from oceanload.model import names, types
from oceanload.model.job import Job
from oceanload.model.layout import ods_columns
from oceanload.model.mapping import SOURCE, Step, target_tables
from oceanload.model.plan import Plan
from oceanload.model.rows import Row
from oceanload.model.tables import Table
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.transform.mappings import selects
from oceanload.transform.mappings.binding import bind
from oceanload.transform.mappings.graph import ordered_steps
from oceanload.transform.mappings.stream import Stream, boundaries_after, limit_to_transactions
from oceanload.transform.transactions import boundaries, language
from oceanload.transform.transactions.rule import POSITION, Rule, label_sql, order_sql, result_sql
from oceanload.warehouse.base import Warehouse
from oceanload.warehouse.dialect import Dialect

RUN_ID = "meta_mapping_run_id"
"""A column of every table that a mapping writes. Only a table with this column may be replaced by a mapping."""


@frozen
class Compiled:
    steps: list[Step]
    streams: dict[str, Stream]
    """The streams by name. Each comes after the streams that it reads."""

    @property
    def targets(self) -> dict[str, Stream]:
        """The stream of each target, by its table."""
        return {step.target_table: self.streams[step.name] for step in self.steps if step.kind == "target"}

    def query(self, last: str, select: str, instead: Mapping[str, str]) -> str:
        """Puts the streams up to `last` in a WITH before `select`. `instead` replaces the SELECTs of some streams."""
        streams = list(self.streams.values())[: list(self.streams).index(last) + 1]
        defined = ",\n".join(f"{each.relation} AS ({instead.get(each.name, each.select)})" for each in streams)
        return f"WITH {defined}\n{select}"

    def trial(self, sql: Dialect) -> str:
        """A query that reads no rows and needs no ODS, but makes the warehouse check every name and type."""
        each = " UNION ALL ".join(f"SELECT 1 AS n FROM {stream.relation}" for stream in self.targets.values())
        ods = self.streams[SOURCE]
        empty = {name: language.no_rows(ods.columns, sql) for name, s in self.streams.items() if s.select == ods.select}
        return self.query(list(self.streams)[-1], f"SELECT n FROM ({each}) LIMIT 0", empty)


def compile_mapping(rows: Sequence[Row], job: Job, plan: Plan, warehouse: Warehouse) -> Compiled:
    sql, steps = warehouse.sql, ordered_steps(rows)
    ods = Table(job.ods_table, ods_columns(job, plan), plan.shape.key)
    streams = {SOURCE: _current_rows(SOURCE, "meta_source", ods, sql)}
    for step in steps:
        for name in step.inputs:
            if name not in streams:
                stored = ods if name.lower() == ods.name.lower() else warehouse.describe(name)
                if stored is None:
                    raise ParameterError(f"step {step.name} reads {name}, which does not exist.", "Fix mappings.")
                streams[name] = _current_rows(name, f"meta_step_{len(streams)}", stored, sql)
        inputs, relation = [streams[name] for name in step.inputs], f"meta_step_{len(streams)}"
        if step.kind == "transaction_control":
            streams[step.name] = _control_step(step, relation, inputs[0], job, sql)
        else:
            streams[step.name] = _select_step(step, relation, inputs, sql)
    compiled = Compiled(steps, streams)
    _require_all_or_none(compiled.targets)
    for table in target_tables(rows):
        if (found := warehouse.describe(table)) and not found.find(RUN_ID):
            raise ParameterError(
                f"{table} exists, and no mapping made it.",
                "Drop it, or fix target_table in mappings.",
                parameter="target_table",
            )
    return compiled


def _current_rows(name: str, relation: str, table: Table, sql: Dialect) -> Stream:
    """A table as a stream, without `meta_` columns, earlier versions and deleted rows. Archived rows stay."""
    columns = {column.name: column.type for column in table.columns if not column.name.lower().startswith("meta_")}
    live = [f"{column} IS NULL" for column in (names.DELETED_DATE, names.VALID_TO) if table.find(column)]
    select = f"SELECT {', '.join(map(sql.quote, columns))} FROM {sql.table(table.name)}"
    return Stream(name, relation, f"{select} WHERE {' AND '.join(live) or 'TRUE'}", columns, table.key)


def _control_step(step: Step, relation: str, stream: Stream, job: Job, sql: Dialect) -> Stream:
    columns = {name: of for name, of in stream.columns.items() if name != POSITION}
    rule = Rule(
        result_sql(step.expression, columns, sql, step.cell("expression")),
        order_sql(step.order_by, selects.tie_breakers(stream), stream.columns, sql, step.cell("order_by")),
        label_sql([name for name in stream.order if name in columns], columns, sql),
        job.commit_on_end,
        step.cell("expression"),
    )
    listed = f"{', '.join(map(sql.quote, columns))}, {sql.cast('NULL', types.TEXT)} AS {names.REASON}"
    select = boundaries.numbered(rule, listed, stream.relation)
    return Stream(step.name, relation, select, columns | {POSITION: types.INTEGER}, (POSITION,), step.name, rule=rule)


def _select_step(step: Step, relation: str, inputs: list[Stream], sql: Dialect) -> Stream:
    parameter = f"the step {step.name} in mappings"
    query, columns, by_alias = bind(selects.select_for(step, inputs), inputs, parameter)
    control, dropped = boundaries_after(step, inputs)
    if control:
        limit_to_transactions(query, step, by_alias)
    order = (POSITION,) if POSITION in columns else inputs[0].order if inputs else ()
    order = order if set(order) <= columns.keys() else ()
    return Stream(step.name, relation, language.render(query, sql, parameter), columns, order, control, dropped)


def _require_all_or_none(targets: Mapping[str, Stream]) -> None:
    controlled = [table for table, stream in targets.items() if stream.control]
    without = [
        f"{table} ({stream.dropped or 'no transaction_control step comes before it'})"
        for table, stream in targets.items()
        if not stream.control
    ]
    if controlled and without:
        raise ParameterError(
            f"transaction control is effective for {', '.join(controlled)} but not for {', '.join(without)}. "
            "It has to be for every target or for none.",
            "Fix mappings.",
        )
