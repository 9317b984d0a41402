"""Reads the rows whose delta columns lie in a window that starts at the watermark.

The watermark is this way's position, and people may edit it.
"""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from oceanload.changes.base import Finder
from oceanload.changes.planning import Planning
from oceanload.model import plan as plans
from oceanload.model.conditions import Compare
from oceanload.model.delta import Mark, Term, delta_terms, needs_sample
from oceanload.model.plan import Plan
from oceanload.model.tables import Column
from oceanload.model.window import Window, is_counter, wall_clock
from oceanload.runtime.errors import ParameterError
from oceanload.sources.base import Read, Source


class DeltaColumns(Finder):
    name = "delta_columns"

    def plan(self, planning: Planning, plan: Plan) -> Plan:
        job, request = planning.job, planning.request
        fields = [[plan.shape.fed_by(name) for name in term] for term in job.delta_columns]
        if not all(all(term) for term in fields):
            raise ParameterError("a delta column is new, and on_add_field leaves it out.", "Set that to replicate.")
        found = [[field for field in term if field] for term in fields]
        # Only the request's variables are known at this point. A source_query uses the defaults of the others.
        variables = {name.lower().lstrip("$"): str(value) for name, value in request.variables.items()}
        plan = replace(plan, variables=variables)
        sampled = {
            f.source.name: _sample(planning.source, plan, f.source) for term in found for f in term if needs_sample(f)
        }
        samples = {name: text for name, text in sampled.items() if text}
        terms = delta_terms(found, samples, "date_format" in job.custom_properties)
        zone = UTC if terms and terms[0][0].zoned else planning.zone
        to_date = wall_clock(planning.clock, zone)

        start, reason = planning.start, plan.reload_reason
        if start and not is_counter(terms) and plans.is_ahead(start, planning.clock, zone):
            reason = f"its watermark, {start.date}, lies in the future"
            start = None
        window = plans.delta_window(job, terms, _ceiling(planning.source, plan, terms, to_date), start, zone)
        if request.from_value or request.to_value or request.kind == "backfill":
            lower = plans.parse_mark(request.from_value, terms, zone) if request.from_value else None
            upper = plans.parse_mark(request.to_value, terms, zone, upper=True) if request.to_value else None
            window = Window(terms, window.ceiling, lower, lower, upper, with_empty=lower is None)
        return replace(plan, window=window, to_date=to_date, whole=window.lower is None, reload_reason=reason)


def _sample(source: Source, plan: Plan, column: Column) -> str | None:
    some = Read(plan.table, (column,), variables=plan.variables, where=Compare(column.name, ">=", "0"), limit=20)
    with closing(source.read(some)) as batches:
        values = [str(value).strip() for batch in batches for value in batch.rows.column(0).drop_null().to_pylist()]
    return max(values, key=lambda text: (text[:1].isdigit(), len(text)), default=None)


def _ceiling(source: Source, plan: Plan, terms: tuple[Term, ...], to_date: datetime) -> Mark | None:
    if not is_counter(terms):
        return to_date
    columns = [plan.shape.field(term[0].loaded.column).source for term in terms]
    highest = [source.maximum(Read(plan.table, (column,), variables=plan.variables)) for column in columns]
    return max((value for value in highest if value is not None), default=None)
