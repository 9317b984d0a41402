"""The context that an action is given: its step, its variables and the services."""

import re
from collections.abc import Callable
from functools import cached_property

from oceanload.control import flows as store
from oceanload.model.catalog import Catalog
from oceanload.model.flow import Step
from oceanload.model.tasks import FlowRun, Task
from oceanload.operate.flows.overrides import variables_of
from oceanload.operate.flows.start import Start
from oceanload.runtime.errors import OceanloadError, ParameterError, did_you_mean
from oceanload.runtime.frozen import frozen
from oceanload.runtime.secrets import redact
from oceanload.services import Services

MAX_OUTPUT_BYTES = 8 << 20


@frozen
class ActionContext:
    services: Services
    catalog: Catalog
    flow_run: FlowRun
    task: Task
    deadline: float | None

    @property
    def step(self) -> Step:
        assert self.task.step
        return self.task.step

    @cached_property
    def variables(self) -> dict[str, str]:
        started = self.flow_run.started_at
        known = {"flow_name": self.task.spec.within[-1], "run_id": self.flow_run.run_id}
        known |= {"run_date": f"{started:%Y-%m-%d}", "run_date_dats": f"{started:%Y%m%d}"}
        return known | variables_of(Start.of_argument(self.flow_run.start).values_for(self.task))

    def variable(self, name: str) -> str:
        if name.lower() not in self.variables:
            raise ParameterError(
                f"the variable {name} has no value{did_you_mean(name, self.variables)}.", "Give it one."
            )
        return self.variables[name.lower()]

    def with_variables(self, text: str, escape: Callable[[str], str] = str) -> str:
        return re.sub(r"\$\$(\w+)", lambda found: escape(self.variable(found[1])), text)

    def is_cancelled(self) -> bool:
        with self.services.control.reading() as connection:
            return store.get_task(connection, self.task.task_id).finished_at is not None

    def output(self, data: bytes) -> str:
        """The step's output as text, without secrets.

        `data` is longer than `MAX_OUTPUT_BYTES` if the output was too long.
        """
        if len(data) > MAX_OUTPUT_BYTES and self.step.scan_for:
            raise OceanloadError(
                f"its output is over {MAX_OUTPUT_BYTES >> 20} MB, too long to scan.", "Have it say less."
            )
        return redact(data.decode(errors="replace"))
