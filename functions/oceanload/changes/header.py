"""`delta_via` as `MKPF(MBLNR, MJAHR)`: reads again the items of every document whose header is in the window."""

from oceanload.changes.documents import ByDocuments, Log, describe_related, plan_log
from oceanload.changes.planning import Planning
from oceanload.model.plan import Plan
from oceanload.model.via import Header
from oceanload.runtime.errors import ParameterError

_NUMBERS = {"integer", "decimal"}


class ThroughHeader(ByDocuments):
    name = "header"

    def logs(self, planning: Planning, plan: Plan) -> list[tuple[Log, Plan]]:
        via = planning.job.via
        assert isinstance(via, Header)
        if not planning.job.delta_columns:
            raise ParameterError(
                f"delta_columns has to say which columns of {via.table} show a change.", parameter="delta_columns"
            )
        header = describe_related(planning, via.table)
        for name, header_name in zip(via.columns, via.header_columns, strict=True):
            own, other = plan.table.column(name), header.column(header_name, "delta_via")
            if own.type.kind != other.type.kind and not {own.type.kind, other.type.kind} <= _NUMBERS:
                raise ParameterError(
                    f"{own.name} is {own.type} in {plan.table.name}, but {other.name} is {other.type} in "
                    f"{header.name}, so their values cannot be matched.",
                    parameter="delta_via",
                )
        return [plan_log(planning, plan, header, via.header_columns, planning.job.delta_columns)]
