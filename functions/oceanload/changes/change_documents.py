"""`delta_via` as `CDHDR:EINKBELEG(EBELN)`: reads again the rows of every object that has a new change document.

SAP does not always log a creation, so the job's own `delta_columns` add the objects that were created in the window.
"""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from oceanload.changes.documents import ByDocuments, Log, describe_related, plan_log
from oceanload.changes.planning import Planning
from oceanload.model.plan import Plan
from oceanload.model.tables import Column
from oceanload.model.via import ChangeDocuments
from oceanload.runtime.errors import ParameterError
from oceanload.values.arrow import as_text, pc

# The window is on date and time, because change numbers come from a buffered range and are not in order of time.
_LOGGED_AT = (("UDATE", "UTIME"),)


class ThroughChangeDocuments(ByDocuments):
    name = "change_documents"

    def logs(self, planning: Planning, plan: Plan) -> list[tuple[Log, Plan]]:
        job, via = planning.job, planning.job.via
        assert isinstance(via, ChangeDocuments)
        if unsized := [name for name in via.columns[:-1] if not plan.table.column(name).type.length]:
            raise ParameterError(
                f"{unsized[0]} has no declared length, so an object id cannot be cut into its parts.",
                "Declare it in the source with SAP's length, or name only the first column in delta_via.",
                parameter="delta_via",
            )
        log, planned = plan_log(planning, plan, describe_related(planning, via.table), ["OBJECTID"], _LOGGED_AT)
        window, named = replace(log.window, with_empty=False), {"object_class": via.object_class}
        logs = [(replace(log, window=window, filter="OBJECTCLAS = :object_class", variables=named), planned)]
        if job.delta_columns:
            logs.append(plan_log(planning, plan, plan.table, via.columns, job.delta_columns))
            if (created := logs[-1][0].window).counts or any(term[0].zoned for term in created.terms):
                raise ParameterError(
                    "beside change documents, delta_columns must be a creation date on the system's clock, like AEDAT.",
                    parameter="delta_columns",
                )
        return logs

    def document_keys(self, log: Log, naming: list[pa.Array], columns: Sequence[Column]) -> list[pa.Array]:
        """Cuts object ids into key fields. An object id is those fields at their full lengths, one after another."""
        if log.filter is None:
            return naming
        ids, parts, start = as_text(naming[0]), [], 0
        for column in columns:
            stop = start + column.type.length if column.type.length else None
            parts.append(pc.utf8_rtrim(pc.utf8_slice_codeunits(ids, start, stop), " "))
            start = stop or 0
        return parts
