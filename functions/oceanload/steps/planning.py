"""Makes a run's plan from the source and the warehouse. Planning changes nothing, so `check` uses it too."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from oceanload import changes
from oceanload.changes.base import Finder
from oceanload.changes.planning import Planning
from oceanload.extract import connect, sizes
from oceanload.load import feed, integrity, retype
from oceanload.model import names
from oceanload.model.drift import Shape, next_shape, resync_advice
from oceanload.model.fields import select
from oceanload.model.plan import Plan, from_json
from oceanload.model.renames import by_next_name
from oceanload.model.runs import VERIFYING
from oceanload.model.window import wall_clock
from oceanload.runtime.errors import ParameterError
from oceanload.sources.abilities import Limited, Sampled
from oceanload.steps import masking, number_types, position_checks, takeover


@dataclass
class Planner(Planning):
    @cached_property
    def finder(self) -> Finder:
        return changes.choose_finder(self)

    def inspect(self) -> None:
        self.inspection = integrity.inspect(self.services.warehouse, self.ods, self.state.get("ods_record"))

    def plan(self) -> Plan:
        job, resync, finder = self.job, self.request.kind == "resync", self.finder
        accepted = from_json(Shape, self.state["accepted_schema"]) if self.state.get("accepted_schema") else None
        if accepted and not resync and isinstance(self.source, Sampled):
            self.source.recall([field.source for field in accepted.fields], self.start)
        table = finder.describe(self)
        mask = connect.mask_digest(connect.mask_key(self.services, job))
        loaded_before = accepted.source_names if accepted else []
        selection, last_load = select(job, table, mask, loaded_before), self.position.opened_at or datetime.now(UTC)
        lost = self.source.undeliverable(table) if job.masks and isinstance(self.source, Limited) else ()
        shape, change = next_shape(job, table, selection, accepted, self.ods, last_load, resync, lost)
        if change.converts and self.ods and not (change.stop or change.refusal or change.rebuild):
            change.rebuild = not retype.can_convert_in_place(self.services.warehouse, self.ods, shape, change)
        plan = Plan(
            connection=self.connection,
            table=table,
            shape=shape,
            change=change,
            opened_at=datetime.now(UTC),
            to_date=wall_clock(self.clock, self.zone),
            fingerprint=self.fingerprint,
            replaces=resync or not (job.incremental or self.partial),
            whole=self.start is None,
            ods_exists=self.ods is not None,
            partial=self.partial,
            watermark=self.watermark,
            reload_reason=self.reload_reason,
            rebuilds=self.ods is None or resync or change.rebuild,
            ways={finder.name: ""},
            ods_rows=self.ods.rows if self.ods else None,
            ods_record=self.inspection.record,
            ods_was_changed=self.inspection.was_changed,
            discards=resync,
            source_always_wins=self.request.kind == "repair",
        )
        if change.stop or change.refusal:
            return plan
        plan = finder.plan(self, replace(plan, lacking=self._missing_columns(plan)))
        self._require_fit(plan)
        plan = position_checks.check_position(
            self, self._with_settled_filter(replace(plan, variables=self._variables(plan))), accepted
        )
        plan = sizes.with_expected_rows(number_types.fit_to_ods(self, plan, accepted), self.source)
        return self._plan_reconciler(finder.finish_plan(self, plan))

    def _missing_columns(self, plan: Plan) -> tuple[str, ...]:
        """Returns the columns that ODS lacks: those that are new, and those that somebody dropped from ODS."""
        if self.ods is None or plan.rebuilds:
            return ()
        held = by_next_name(self.ods, plan.change.renames)
        absent = (field.name for field in plan.shape.fields if field.name.lower() not in held)
        return tuple(dict.fromkeys([*plan.change.adds, *absent]))

    def _plan_reconciler(self, plan: Plan) -> Plan:
        job = self.job
        if (
            not (job.incremental and job.reconcile and self.finder.needs_reconciler)
            or plan.partial
            or plan.source_may_lag
        ):
            return plan
        if plan.rebuilds and not plan.whole:
            return plan
        for way in changes.reconcilers(self.position):
            if planned := way.plan(self, way.with_decision(plan, "")):
                return planned
        return plan

    def _with_settled_filter(self, plan: Plan) -> Plan:
        if self.job.incremental and self.job.source_query:
            from oceanload.model.queries import moves_with_time

            plan = replace(
                plan, moving_query=moves_with_time(self.job.source_query, getattr(self.source, "dialect", None))
            )
        if not (self.job.incremental and self.job.filter and plan.provenance.one_state):
            return plan
        from oceanload.model.filters import settled_part

        settled, moves = settled_part(self.job.filter, getattr(self.source, "dialect", None))
        return replace(plan, moving_filter=moves, settled_filter=settled)

    def _require_fit(self, plan: Plan) -> None:
        job, resync = self.job, resync_advice(self.job)
        if self.request.kind in VERIFYING and (clear := masking.unmasked_columns(self)):
            raise ParameterError(f"the mask on {clear[0]} has not reached ODS yet.", "Run the job first.")
        takeover.require_same_keys(self, plan)
        found = self.services.warehouse.describe(job.changes_table) if job.keep_changes else None
        feed.require_own(job, found, self.ods, self.catalog.job_that_loads(job.changes_table))
        if not plan.shape.key and job.ods_mode == "history":
            raise ParameterError(
                f"history is kept by key, and {plan.table.name} has none.",
                "Fill in key_columns.",
                parameter="key_columns",
            )
        if plan.partial and self.request.kind == "resync":
            raise ParameterError("a resync rebuilds the whole table, so it takes no other filter or window.")
        if plan.partial and not plan.shape.key and self.request.kind == "load":
            raise ParameterError(
                "a run with another filter or window only merges by key.",
                "Fill in key_columns.",
                parameter="key_columns",
            )
        if plan.partial and self.ods is None and self.watermark:
            raise ParameterError(f"{job.ods_table} is missing.", "Run the job as usual first.")
        if (self.request.from_value or self.request.to_value) and plan.window is None and not job.via:
            raise ParameterError("only an incremental job with delta_columns has a window.", "Narrow it with a filter.")
        if self.ods and self.ods.find(names.VALID_TO) and job.ods_mode != "history" and self.request.kind != "resync":
            raise ParameterError(
                f"{job.ods_table} holds history.",
                f"Set ods_mode to history, or run {resync}.",
                parameter="ods_mode",
            )
        partitioned = plan.shape.fed_by(job.partition_by[0]) if job.partition_by else None
        if partitioned and partitioned.type.kind not in ("date", "datetime", "timestamp"):
            raise ParameterError(
                f"{partitioned.source.name} is {partitioned.type}, not a date.",
                "Fix partition_by, or its column_types.",
                parameter="partition_by",
            )

    def _variables(self, plan: Plan) -> dict[str, str]:
        """Returns the variables that `filter` and `source_query` may refer to."""
        if not (self.job.filter or self.job.source_query):
            return {}
        defaults = self.job.custom_properties.get("variables", {})
        if not isinstance(defaults, dict):
            raise ParameterError('variables is not an object like {"plant": "1000"}.', parameter="custom_properties")
        lower = plan.window.lower if plan.window else None
        known = {
            "job_name": self.job.job_name,
            "run_date": plan.to_date.date(),
            "run_date_dats": f"{plan.to_date:%Y%m%d}",
            "from_date": lower if isinstance(lower, datetime) else datetime(1900, 1, 1),
            "to_date": plan.to_date,
        }
        given = known | defaults | self.request.variables
        return {name.lower().lstrip("$"): str(value) for name, value in given.items()}
