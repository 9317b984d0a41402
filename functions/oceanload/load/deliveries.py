"""The rules for rows from files: which file's row wins, and what happens when a file is renamed or sent again."""

from dataclasses import replace

from oceanload.load import expressions, rows
from oceanload.load.compare import keyless
from oceanload.load.context import ARRIVAL, FILE_NAME, Load
from oceanload.load.expressions import among, any_holds
from oceanload.model import names, types
from oceanload.model.change_set import ChangeSet, Extract, Fate, Listed, Scope, Target
from oceanload.model.deliveries import Deliveries, Rename
from oceanload.model.tables import Column
from oceanload.runtime.errors import ParameterError

_SHOWN = 3


def wins(load: Load) -> str:
    """A condition, never NULL, that the row `s` replaces `t`: by `delta_columns`, and else by order of arrival."""
    plan = load.plan
    if plan.replaces or plan.source_always_wins:
        return "TRUE"
    # The first release stored a file's own date unchecked, so a date after every arrival is not to be trusted.
    claimed = f"t.{names.FILE_DATE} > {load.sql.literal(Deliveries.of(plan).latest or plan.opened_at)}"
    later = f"COALESCE(s.{names.FILE_DATE} >= t.{names.FILE_DATE} OR {claimed}, TRUE)"
    if load.job.delta_columns:
        later = f"({rows.is_newer(load, 's', 't')} OR (NOT {rows.is_newer(load, 't', 's')} AND {later}))"
    return f"({later} OR {_replaced_rows(load)})"


def extend_scope(load: Load, target: Target, extract: Extract) -> Extract:
    """Widens the extract's scope to the ODS rows that this run's files replace.

    Raises if a person first has to set `on_file_change` to say which rows those are.
    """
    if load.plan.files is None:
        return extract
    _require_on_file_change(load, target)
    if load.incomplete or (judged := _replaced_rows(load)) == "FALSE":
        return extract
    within = "TRUE" if extract.within == "TRUE" else f"({extract.within} OR {judged})"
    return replace(extract, scope=extract.scope | Scope(conditions=(judged,)), within=within)


def _replaced_rows(load: Load) -> str:
    """A condition, never NULL, for the rows `t` of ODS that are replaced by a row of this run, or else are gone.

    These are the rows of the file versions that the run replaces. A run that mends ODS, or follows an edit of the
    filter, also judges the rows of the files that it reads again. A run that mends ODS judges rows with no file too.
    """
    plan, sql, known = load.plan, load.sql, Deliveries.of(load.plan)
    if plan.partial:
        return "FALSE"
    tests = [_is_from_version(load, each) for each in (*known.replaced, *(known.found if plan.shape.key else ()))]
    if known.mends:
        tests.append(f"t.{names.FILE} IS NULL")
    if plan.files and plan.shape.key and (known.mends or plan.removal.redefined):
        dates = ", ".join(sql.literal(file.modified) for file in plan.files)
        tests.append(f"({load.in_files(f't.{names.FILE}')} AND t.{names.FILE_DATE} IN ({dates}))")
    return f"COALESCE({any_holds(tests)}, FALSE)" if tests else "FALSE"


def _require_on_file_change(load: Load, target: Target) -> None:
    """For a keyed job, raises to ask for `on_file_change` if a file's new version lacks keys that its old one had."""
    known, sql = Deliveries.of(load.plan), load.sql
    changed = [each for each in known.changed if each not in known.replaced]
    if not changed or load.job.on_file_change or load.plan.partial or load.incomplete or load.plan.removal.redefined:
        return
    place = (*target.key, Column(names.FILE, types.TEXT))
    cases = " ".join(f"WHEN {_is_from_version(load, each)} THEN {sql.string(each.new)}" for each in changed)
    held = (
        f"SELECT {expressions.listed(sql, target.key, 't')}, CASE {cases} END AS {names.FILE} "
        f"FROM ({target.current}) AS t WHERE {_is_live(load)}"
    )
    read = [
        f"({rows.own_rows(load)})",
        *([sql.table(load.scratch("excluded"))] * bool(load.findings.listing("excluded"))),
    ]
    absent = " AND ".join(f"NOT {expressions.has_match(sql, each, place)}" for each in read)
    lacking = f"FROM ({held}) AS t WHERE {names.FILE} IS NOT NULL AND {absent}"
    for name, count in load.jobs.sql(
        "files_shrunk", f"SELECT {names.FILE}, COUNT(*) {lacking} GROUP BY 1 ORDER BY 1"
    ).rows:
        raise _on_file_change_error(name, count, "keys")


def _on_file_change_error(name: str, count: int, what: str) -> ParameterError:
    return ParameterError(
        f"{name} has come again, and lacks {count:,} of the {what} that it had. ODS is untouched.",
        "Set on_file_change to replace if it corrects the earlier file, or to append if it adds to it.",
        parameter="on_file_change",
    )


def _is_from_version(load: Load, version: Rename) -> str:
    """A condition for the ODS rows of one version of a file. Rows of its earlier versions do not match, and stay."""
    dated = f" AND t.{names.FILE_DATE} = {load.sql.literal(version.arrived_at)}" if version.arrived_at else ""
    return f"(t.{names.FILE} = {load.sql.string(version.old)}{dated})"


def _is_live(load: Load) -> str:
    return f"{names.ARCHIVED_DATE} IS NULL AND ({names.DELETED_DATE} IS NULL OR {rows.flagged(load, 't') or 'FALSE'})"


def of_earlier_version(load: Load, alias: str) -> str:
    """A condition, never NULL, for a keyed ODS row that came from an overwritten version of one of this run's files."""
    sql = load.sql
    if table := load.file_table(load.arrivals):
        version = Column(names.FILE, types.TEXT), Column(names.FILE_DATE, types.TIMESTAMP)
        joined = f"{load.ods} AS o JOIN {table} AS f ON f.{FILE_NAME} = o.{names.FILE}"
        earlier = f"(SELECT o.* FROM {joined} WHERE o.{names.FILE_DATE} < f.{ARRIVAL})"
        return among(sql, Listed(earlier, version), alias)
    arrivals = " ".join(f"WHEN {sql.string(f.name)} THEN {sql.literal(f.modified)}" for f in load.plan.files or ())
    earlier = f"{alias}.{names.FILE_DATE} < CASE {alias}.{names.FILE} {arrivals} END"
    return f"COALESCE({earlier}, FALSE)" if arrivals else "FALSE"


def labels(load: Load, target: Target) -> tuple[tuple[str, str], ...]:
    """Pairs of a condition for ODS rows and their new `meta_file`, for a keyless table that is matched file by file.

    A renamed file's rows get its new name. Under `append`, the rows of an earlier delivery get a name of their own.
    """
    known, sql = Deliveries.of(load.plan), load.sql
    if load.plan.partial or not load.plan.replaced_deliveries or not (known.again or known.renames or known.found):
        return ()
    renamed = [(_is_from_renamed_file(load, rename), rename.new) for rename in (*known.found, *known.renames)]
    file = keyless.file_after(sql, tuple(renamed))
    shrunk = _shrunken_files(load, target, known, file)
    if shrunk and load.job.on_file_change is None:
        raise _on_file_change_error(*shrunk[0], "rows")
    return (*((f"{file} = {sql.string(name)}", _earlier_label(load, name)) for name, _ in shrunk), *renamed)


def relabel_rejects_statements(load: Load, extract: Extract) -> list[str]:
    """Statements that give the rejects of earlier runs the same new `meta_file` as the rows of ODS get."""
    sql, known, given = load.sql, Deliveries.of(load.plan), {label for _, label in extract.labels}
    rejects = load.warehouse.describe(load.job.rejects_table) if given else None
    if not (rejects and rejects.find(names.FILE)):
        return []
    # As for the rows of ODS, the first rename of a name counts. That is the rename of the oldest file that had it.
    files = {name: name for name in known.again} | {e.old: e.new for e in reversed((*known.found, *known.renames))}
    olds = {old: label if (label := _earlier_label(load, new)) in given else new for old, new in files.items()}
    cases = " ".join(f"WHEN {sql.string(old)} THEN {sql.string(new)}" for old, new in olds.items())
    return [
        f"UPDATE {sql.table(rejects.name)} SET {names.FILE} = CASE {names.FILE} {cases} END "
        f"WHERE {names.FILE} IN ({', '.join(map(sql.string, olds))}) "
        f"AND {names.RUN_ID} != {sql.string(load.run.run_id)}"
    ]


def warnings(load: Load, extract: Extract, changes: ChangeSet) -> tuple[str, ...]:
    renames = Deliveries.of(load.plan).renames if extract.labels and changes.count(Fate.RELABELLED) else ()
    shown = ", ".join(f"{each.old} to {each.new}" for each in renames[:_SHOWN])
    more = f" and {len(renames) - _SHOWN:,} more" if len(renames) > _SHOWN else ""
    return (f"a loaded file was renamed ({shown}{more}), so its rows are not loaded a second time.",) if renames else ()


def _earlier_label(load: Load, name: str) -> str:
    return f"{name} (before {load.plan.opened_at:%Y-%m-%d %H:%M:%S.%f})"


def _is_from_renamed_file(load: Load, rename: Rename) -> str:
    dated = f" AND t.{names.FILE_DATE} <= {load.sql.literal(rename.arrived_at)}" if rename.arrived_at else ""
    return f"(t.{names.FILE} = {load.sql.string(rename.old)}{dated})"


def _shrunken_files(load: Load, target: Target, known: Deliveries, file: str) -> list[tuple[str, int]]:
    """The files that have lost rows which ODS has from them, each with a count. Empty if those rows are to be replaced.

    `file` is SQL for the current name of the file that the row `t` came from.
    """
    whole = [name for name in known.again if name not in known.cut_off]
    if not whole or load.job.on_file_change == "replace" or load.incomplete or load.plan.removal.redefined:
        return []
    listed, digest = ", ".join(map(load.sql.string, whole)), keyless.digest(load.sql, target)
    again, held = (
        f"{names.FILE} IN ({listed})",
        f"FROM ({target.current}) AS t WHERE {file} IN ({listed}) AND {_is_live(load)}",
    )
    both = (
        f"SELECT {file} AS {names.FILE}, {digest} AS meta_digest, 1 AS copies {held} UNION ALL "
        f"SELECT {names.FILE}, {digest}, -1 FROM ({rows.own_rows(load)}) "
        f"WHERE {again} AND {names.RAW} IS NULL"
    )
    lacking = f"SELECT {names.FILE}, meta_digest, SUM(copies) AS surplus FROM ({both}) GROUP BY 1, 2"
    query = f"SELECT {names.FILE}, CAST(SUM(surplus) AS INT64) FROM ({lacking}) WHERE surplus > 0 GROUP BY 1 ORDER BY 1"
    return [(name, count) for name, count in load.jobs.sql("files_shrunk", query).rows]
