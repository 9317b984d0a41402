"""What an editor does to a job: run it in any way, decide on its held rows, undo, dismiss rejects, and cancel."""

import secrets
from dataclasses import replace
from functools import partial
from typing import Any

from flask import Blueprint, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from oceanload.authoring.check.consequences import cells_of
from oceanload.authoring.check.ranges import range_problems
from oceanload.authoring.remarks import Remark
from oceanload.console import differences, grids, run_controls
from oceanload.console.context import console, require_editor, services
from oceanload.console.edits import digest
from oceanload.console.limits import read_or_explain
from oceanload.control.progress import start_of
from oceanload.model.catalog import Catalog
from oceanload.model.publishing import group_published_together
from oceanload.operate.flows.start import Start
from oceanload.operate.health import JobHealth, job_health
from oceanload.runtime import log
from oceanload.runtime.errors import NotFound, OceanloadError, ParameterError, Refused
from oceanload.runtime.frozen import frozen
from oceanload.steps import undo

pages = Blueprint("actions", __name__)
pages.before_request(require_editor)


@frozen
class Action:
    button: str
    effect: str
    needs_confirmation: bool = True
    destructive: bool = False


ACTIONS = {
    "load": Action("Run", "It runs now, as it would on its schedule.", needs_confirmation=False),
    "resume": Action("Resume", "The last run goes on from where it stopped.", needs_confirmation=False),
    "verify": Action("Verify", "ODS is compared with the source. Nothing is changed.", needs_confirmation=False),
    "repair": Action(
        "Repair",
        "ODS is compared with the source. Missing and changed rows are loaded again. Rows that are gone from the "
        "source are treated as `on_source_delete` says.",
        destructive=True,
    ),
    "resync": Action(
        "Resync",
        "The whole table is read again and replaces ODS. Rows that the source no longer has leave ODS. Only Undo "
        "brings them back. It stops rather than discard archived rows or history, unless you allow that.",
        destructive=True,
    ),
    "backfill": Action("Backfill", "Rows are read again and merged into ODS, which loses none. The watermark stays."),
    "allow_deletes": Action(
        "Allow the deletes",
        "The job runs now, and these rows are treated as `on_source_delete` says. If other rows are gone from the "
        "source by then, none is removed, and you are asked again.",
        destructive=True,
    ),
    "keep_held": Action(
        "Keep these as archived",
        "The job runs now, and these rows stay in ODS with `meta_archived_date` set. Rows that go missing later are "
        "treated as before. To keep those too, set `on_source_delete` or `keep_older_than`.",
    ),
    "undo": Action(
        "Undo",
        "ODS and the watermark go back to what they were before this run. The next run loads the source again, so "
        "correct the source or the job first.",
        destructive=True,
    ),
    "dismiss": Action(
        "Dismiss the rejects",
        "A row whose key cannot be read can never be matched with its correction. Dismissed, it stays in the rejects "
        "table and no longer counts as open. With a file and a line, any unreadable row can be dismissed.",
    ),
    "cancel": Action("Cancel the run", "It ends as failed. The next run reads whatever it left.", destructive=True),
}


@pages.app_template_global()
def new_request_id() -> str:
    """Return an id for a form to carry, so that submitting the form twice starts only one run."""
    return secrets.token_hex(12)


@pages.route("/actions/<kind>", methods=["GET", "POST"])
def act(kind: str) -> ResponseReturnValue:
    """Show the confirmation page for an action, or perform the action.

    The form carries what the person saw: the run to cancel or undo, the held rows, or the number of rejects.
    """
    if kind not in ACTIONS:
        raise NotFound(f"there is no action {kind}.")
    catalog, action = services().catalog(), ACTIONS[kind]
    name = catalog.job_name(request.args.get("job", ""))
    (health,) = job_health(services(), [name], catalog)
    problems, status = list[Remark](), 200
    undoable = undo.preview(services(), catalog.job(name)) if kind == "undo" else None
    group = group_published_together(catalog, catalog.row("job_parameters", name, "job_name"))
    if undoable and undoable.run.group_run_id and group and not start_of(services().control, request_id()):
        return redirect(url_for("starts.undo_group", group=group, stale="" if request.method == "POST" else None), 303)
    parameters = digest(dict(cells_of(catalog, name)))
    if request.method == "POST" and (not action.needs_confirmation or request.form.get("confirmed")):
        try:
            # Skip this check for the second click of a double click, because the first has changed the state.
            if action.needs_confirmation and not start_of(services().control, request_id()):
                _require_unchanged(kind, health, parameters, undoable)
            problems, status = _range_problems(catalog, name) if kind == "backfill" else [], 422
            if not problems:
                return log_and_redirect(kind, name, url_for("jobs.job", name=name, **_perform(kind, health)))
        except OceanloadError as error:
            problems, status = [Remark.of(error)], error.http_status
    page = render_template(
        "action.html",
        action=action,
        kind=kind,
        name=name,
        health=health,
        run=request.values.get("run") or (health.progress.run_id if health.progress else ""),
        undoable=undoable,
        parameters=parameters,
        held=_held_digest(health),
        rows=_rows_touched(kind, catalog, health, undoable),
        nothing=undo.NOTHING,
        back=url_for("jobs.job", name=name),
        problems=problems,
    )
    return page, status


def launch(start: Start) -> dict[str, Any]:
    """Start a run in the background, and return the URL arguments with which the next page follows it."""
    started = request_id()
    console().launcher.start(replace(start, request_id=started))
    return {"started": started}


def log_and_redirect(kind: str, name: str, address: str) -> ResponseReturnValue:
    log.event("console_action", f"{g.person.name}: {kind} {name}", person=g.person.name, job=name, action=kind)
    return redirect(address, 303)


def request_id() -> str:
    return f"console/{request.form.get('request_id', '')[:64] or new_request_id()}"


def _require_unchanged(kind: str, health: JobHealth, parameters: str, undoable: undo.Undoable | None) -> None:
    """Refuses a confirmation that was given for something other than what would now happen."""
    if kind == "undo" and (undoable is None or undoable.run.run_id != request.form.get("run")):
        instead = "The run below is now the last that changed ODS." if undoable else ""
        raise Refused("Nothing was undone: another run or undo has changed ODS since you opened this page.", instead)
    if kind not in ("undo", "cancel", "dismiss") and request.form.get("parameters") != parameters:
        raise Refused("Nothing was started: the job was edited since you opened this page.", "Confirm again.")
    held = _held_digest(health)
    if (kind == "keep_held" or _removes_held_rows(kind)) and not (held and request.form.get("held") == held):
        raise Refused("Nothing was started: other rows are held now than those that you saw.")


def _range() -> dict[str, str]:
    return {end: text for end in ("from_date", "to_date") if (text := request.form.get(end, "").strip())}


def _range_problems(catalog: Catalog, name: str) -> list[Remark]:
    return range_problems(services(), catalog, name, _range()) if _range() else []


def _perform(kind: str, health: JobHealth) -> dict[str, Any]:
    start = Start((health.job,))
    if kind == "cancel":
        return _cancel(health.job, request.form.get("run", ""))
    if kind == "dismiss":
        return _dismiss(health)
    if kind == "undo":
        return launch(replace(start, kind=kind, undo_run=request.form.get("run")))
    if kind == "resume":
        return launch(replace(start, resume=True))
    if kind == "keep_held":
        return launch(replace(start, keep_held=True, held_digest=request.form.get("held")))
    if _removes_held_rows(kind):
        start = replace(start, allow_deletes=True, held_digest=request.form.get("held"))
    elif kind == "resync":
        start = replace(start, allow_deletes="allow_deletes" in request.form)
    kind = "load" if kind == "allow_deletes" else kind
    return launch(replace(start, kind=kind, params=_range() if kind == "backfill" else {}))


def _removes_held_rows(kind: str) -> bool:
    return kind == "allow_deletes" or (kind == "repair" and "allow_deletes" in request.form)


def _held_digest(health: JobHealth) -> str:
    """Return the digest of the held rows, or "" if no rows are held.

    If an earlier release held the rows and stored no digest, the result is "unknown", which no run matches.
    """
    return (health.record.held_digest or "unknown") if health.record.held_removals else ""


def _rows_touched(
    kind: str, catalog: Catalog, health: JobHealth, undoable: undo.Undoable | None
) -> grids.Grid | differences.Differences | str | None:
    """The rows that a confirmation is about, or why they cannot be shown."""
    if undoable and not undoable.drops_table:
        job = catalog.job(health.job)
        return read_or_explain(job, partial(differences.of_run, services(), job, undoable.run, grids.MOST_ROWS, True))
    if kind in ("allow_deletes", "keep_held", "repair") and health.record.held_removals:
        job = catalog.job(health.job)
        return read_or_explain(job, partial(grids.held, services(), job))
    return None


def _dismiss(health: JobHealth) -> dict[str, Any]:
    open_now, seen = health.record.open_rejects, request.form.get("rejects", 0, type=int)
    file, line = (request.form.get(name, "").strip() for name in ("file", "line"))
    if open_now > seen:
        raise Refused(f"{open_now:,} rejects are open now, more than you saw. None was dismissed.", "Confirm again.")
    if line and not (line.isdecimal() and len(line) < 19):
        raise ParameterError("a line is a number from 1 on.", parameter="line")
    count = run_controls.dismiss(services(), health.job, g.person.name, file or None, int(line) if line else None)
    # Dismissing nothing is no error after a double click: the first click left fewer open than the form showed.
    if not count and open_now == seen:
        raise Refused("no such reject can be dismissed.", "Correct the row in the source, or name its file and line.")
    return {"done": "dismissed"}


def _cancel(job: str, run_id: str) -> dict[str, Any]:
    if not run_id:
        raise ParameterError(f"{job} was not running when this page was opened.")
    try:
        run_controls.cancel(services(), services().runs.get(run_id, job).run_id, f"{g.person.name} cancelled it")
    except Refused:
        if services().runs.get(run_id).stopped_by != "cancel":
            raise Refused("that run has ended, so nothing was cancelled.") from None
    return {"done": "cancelled"}
