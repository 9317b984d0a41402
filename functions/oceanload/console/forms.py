"""Lays out the form for a row of any parameter table."""

from contextlib import suppress
from dataclasses import field

from oceanload.authoring.params.references import REFERENCED_TABLES
from oceanload.authoring.remarks import Remark
from oceanload.console import file_layout
from oceanload.console.edits import Edit
from oceanload.model.catalog import Catalog
from oceanload.model.flow import flow_names
from oceanload.model.job import COLUMNS, GROUP_COLUMNS
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

_FILE_LAYOUT = "File layout"
_SECTIONS = {
    "job_parameters": {
        "Source": "job_name connection source_table key_columns filter",
        "Load": "additional_filter delta_columns schedule",
        "A query in place of the table": "source_query",
        "Columns, types and masks": "columns column_types masks source_timezone",
        _FILE_LAYOUT: "custom_properties wait_for_file on_file_change",
        "Group and owner": "enabled parent_group owner job_class follow_up",
        "Finding changes": "reconcile delta_via lookback watermark_mode reread_empty_delta verify_every verify_action",
        "Rows that are gone": "on_source_delete keep_older_than delete_flag max_delete_share allow_empty",
        "Target": "ods_table stg_table bucket ods_mode partition_by on_duplicate_key max_reject_share",
        "Schema drift": "on_add_field on_modify_field on_drop_field on_rename_field renamed_columns",
        "Transactions": "transaction_control order_by commit_on_end commit_interval tracing_level",
    },
    "job_groups": {
        "Group": "name parent_group connection schedule publish enabled owner follow_up",
        "Tables to follow": "tables exclude_tables",
    },
}
_ALWAYS_OPEN = 2
_LONG = (
    *("filter", "source_query", "columns", "custom_properties", "column_types", "transaction_control"),
    *("expression", "argument"),
)
_CHOICES = {
    "schedule": ["manual"],
    "reconcile": ["auto", "10m", "whole", "off"],
    "watermark_mode": ["source", "clock"],
    "publish": ["each", "together"],
    "ods_mode": ["current", "history"],
    "on_source_delete": ["move", "soft", "delete", "keep"],
    "on_duplicate_key": ["fail", "latest"],
    "on_file_change": ["replace", "append"],
    "verify_action": ["verify", "repair"],
    "tracing_level": ["terse", "normal", "verbose"],
    "kind": ["not_null", "unique", "accepted_values", "condition", "max_shrink"],
    "on_failure": ["warn", "reject", "fail"],
    **{name: ["true", "false"] for name in ("enabled", "allow_empty", "commit_on_end", "reread_empty_delta")},
    **{
        f"on_{k}_field": ["ignore", "replicate", "stop_job", "stop_object"] for k in ("add", "modify", "drop", "rename")
    },
}


@frozen
class Field:
    name: str
    value: str
    meaning: str
    default: str = ""
    choices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_read_only: bool = False
    prefix: str = "cell"
    """`cell` for a column of the table, `property` for a part of `custom_properties`."""

    @property
    def long(self) -> bool:
        return self.name in _LONG or "\n" in self.value


@frozen
class Section:
    title: str
    fields: list[Field]
    open: bool


def sections(
    edit: Edit, catalog: Catalog, columns: list[str], layout: dict[str, str] | None, wanted: str | None = None
) -> list[Section]:
    """Arrange the form's fields in sections.

    `columns` has the source's column names. `layout` has the values of the file layout fields, or is None if the source
    has no files. The section that contains the field `wanted` is open even if that field is blank.
    """
    table, defaults = edit.table, _defaults(edit, catalog)
    choices = _choices(catalog) | dict.fromkeys(("key_columns", "delta_columns", "delete_flag"), columns)

    def at(name: str, remarks: list[Remark]) -> list[str]:
        return [remark for remark in remarks if edit.field_of(remark) == name]

    def is_open(field: Field) -> bool:
        return bool(field.value or field.problems or field.warnings) or field.name == wanted

    fields = {
        name: Field(
            name,
            edit.values.get(name, ""),
            meaning,
            defaults.get(name, ""),
            choices.get(name, []),
            at(name, edit.problems),
            at(name, edit.warnings),
            edit.was is not None and name in table.key,
        )
        for name, meaning in table.meanings.items()
    }
    named = dict(_SECTIONS.get(table.name, {"Parameters": " ".join(fields)}))
    if layout is None:
        named.pop(_FILE_LAYOUT, None)
    parts = {title: [fields.pop(name) for name in names.split()] for title, names in named.items()}
    if layout is not None:
        parts[_FILE_LAYOUT][:0] = (
            Field(name, layout.get(name, ""), meaning, problems=at(name, edit.problems), prefix="property")
            for name, meaning in file_layout.MEANINGS.items()
        )
    return [
        Section(title, own, place < _ALWAYS_OPEN or any(map(is_open, own)))
        for place, (title, own) in enumerate({**parts, "More": list(fields.values())}.items())
        if own
    ]


def inherited(edit: Edit, catalog: Catalog) -> dict[str, tuple[str, str]]:
    """Map each column that the row can inherit to the inherited text and the name of the group that sets it."""
    found: dict[str, tuple[str, str]] = {}
    with suppress(ParameterError):
        for group in reversed(catalog.ancestors(edit.values)):
            found |= {c: (text, group.get("name") or "") for c in GROUP_COLUMNS if (text := group.get(c))}
    return found


def effective_cells(edit: Edit, catalog: Catalog) -> dict[str, str]:
    own = {column: text for column, text in edit.values.items() if text}
    return {column: text for column, (text, _) in inherited(edit, catalog).items()} | own


def _choices(catalog: Catalog) -> dict[str, list[str]]:
    named = {column: catalog.names(table) + _CHOICES.get(column, []) for column, table in REFERENCED_TABLES.items()}
    runnable = [*catalog.names("job_parameters"), *catalog.names("job_groups"), *flow_names(catalog)]
    return _CHOICES | named | {"follow_up": runnable}


def _defaults(edit: Edit, catalog: Catalog) -> dict[str, str]:
    """Return the value that each cell of a job takes if it is left blank."""
    if edit.table.name != "job_parameters":
        return {}
    defaults = {name: column["default"].replace("`", "") for name, column in COLUMNS.items()}
    return defaults | {column: f"{text} (from {group})" for column, (text, group) in inherited(edit, catalog).items()}
