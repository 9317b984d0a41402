"""Values that replace parameters, or fill in variables, for one run."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field

from oceanload.model.catalog import Catalog
from oceanload.model.job import COLUMNS, read_cells
from oceanload.model.rows import MAX_CELL, values_or_raise
from oceanload.model.runs import RunRequest
from oceanload.runtime.errors import ParameterError, did_you_mean
from oceanload.runtime.frozen import frozen

CELLS = (
    *("filter", "lookback", "source_table", "connection", "credentials", "wait_for_file"),
    *("rows_per_file", "key_ranges", "commit_interval", "tracing_level"),
    *("allow_empty", "max_reject_share", "max_delete_share"),
    *("on_add_field", "on_modify_field", "on_drop_field", "on_rename_field"),
)
"""The parameters that a run may override. The others say where data goes, what is masked or what a row means."""
WINDOW = ("from_date", "to_date")
MAX_PARAMS = 200


@frozen
class Section:
    """Override values, and the tasks that they apply to. Names are in lower case, and variables begin with `$$`."""

    values: dict[str, str] = field(default_factory=dict)
    within: list[str] = field(default_factory=list)
    """The flows and groups that a task must be inside."""
    task: str | None = None
    """The job or step that the values are for, or None if they are not limited to one."""
    narrowness: int = 0

    def applies(self, around: Sequence[str], own: Sequence[str]) -> bool:
        """Whether the section applies to a task with the names `own`, inside the flows and groups `around`.

        A job that is run by itself also gets a section that names that job inside a workflow.
        """
        if self.task and not around:
            return self.task in own
        return {*self.within, *filter(None, [self.task])} <= {*around, *own}


def checked_params(catalog: Catalog, params: Mapping[str, object]) -> dict[str, str]:
    """`--param` values by their standard names. A bare name that nothing uses is taken for a typing error."""
    if len(params) > MAX_PARAMS:
        raise ParameterError(f"a run takes at most {MAX_PARAMS} parameters.")
    values = {}
    for given, value in params.items():
        name = given.strip().lower()
        if not re.fullmatch(r"(\$\$)?\w{1,128}", name) or not isinstance(value, str | int | float):
            raise ParameterError(f"{given[:200]!r} is not a name with a text or a number as its value.", "Correct it.")
        if name in COLUMNS and name not in CELLS:
            raise ParameterError(f"{name} cannot be overridden for one run.", "Change it in job_parameters.")
        values[name if name in (*CELLS, *WINDOW) else f"$${name.removeprefix('$$')}"] = str(value)
    require_valid(catalog, values)
    rows = [*catalog.tables["job_parameters"], *catalog.tables["flow_steps"], values] if values else []
    used = variables_in(row.get(column) for row in rows for column in ("filter", "target", "argument"))
    for name in values:
        if name.startswith("$$") and name[2:] not in used:
            hint = did_you_mean(name[2:], [*CELLS, *WINDOW, *used])
            raise ParameterError(f"{name[2:]} is no parameter, and no filter or step uses such a variable{hint}.")
    return values


def require_valid(catalog: Catalog, values: Mapping[str, str]) -> None:
    if any(len(value) > MAX_CELL or not _is_text(value) for value in values.values()):
        raise ParameterError(f"an override is longer than {MAX_CELL:,} characters, or is not text.", "Correct it.")
    cells = values_or_raise(read_cells(values))
    for name in [*cells.get("connection", ()), *filter(None, [cells.get("credentials")])]:
        # The value is not repeated: it may be a URL with a password.
        if catalog.find("connections", name) is None:
            raise ParameterError("an override can only name a row of connections, never a URL or a secret.")


def _is_text(value: str) -> bool:
    return not re.search("[\x00\ud800-\udfff]", value)


def variables_in(texts: Iterable[str | None]) -> set[str]:
    return {name.lower() for text in texts if text for name in re.findall(r"(?:\$\$|(?<![:\w]):)(\w+)", text)}


def values_for(sections: Sequence[Section], around: Sequence[str], own: Sequence[str]) -> dict[str, str]:
    """Merges the sections that apply. A narrower section wins, and among equally narrow ones the first does."""
    around, own = [name.lower() for name in around], [name.lower() for name in own]
    values: dict[str, str] = {}
    for section in sorted(sections, key=lambda section: -section.narrowness):
        if section.applies(around, own):
            values = section.values | values
    return values


def variables_of(values: Mapping[str, str]) -> dict[str, str]:
    return {name.removeprefix("$$"): value for name, value in values.items() if name not in CELLS}


def job_request(catalog: Catalog, job: str, values: Mapping[str, str]) -> RunRequest:
    """Builds a job's run request from the override values.

    The job gets only the variables that its filter uses, because any variable makes the load a partial one.
    """
    if not values:
        return RunRequest()
    cells = {name: value.strip() for name, value in values.items() if name in CELLS}
    row = catalog.find("job_parameters", job) or {}
    used = variables_in([cells.get("filter", row.get("filter"))])
    variables = {name: value for name, value in variables_of(values).items() if name in used}
    has_window = row.get("additional_filter") and row.get("delta_columns")
    lower, upper = (values.get(name) if has_window or name not in used else None for name in WINDOW)
    return RunRequest(cells=cells, variables=variables, from_value=lower or None, to_value=upper or None)
