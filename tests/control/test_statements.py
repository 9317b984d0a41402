"""The control database's statements are written once for three databases, so each must give the same answers.

The other tests of runs, files, flows and undo use SQLite alone.
"""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from oceanload.control import (
    audit,
    commit_points,
    endings,
    flows,
    group_runs,
    ledger,
    masks,
    outbox,
    parts,
    past_runs,
    positions,
    progress,
    schedules,
    self_test,
    starts,
    table_runs,
    undo,
    warehouse_jobs,
)
from oceanload.control.database import Database, now
from oceanload.control.runs import expire_lease_at
from oceanload.control.tables import TABLES
from oceanload.model.runs import RunRequest, Status
from oceanload.operate.erase.erasure import erase
from oceanload.operate.flows import local
from oceanload.operate.flows.start import Start
from oceanload.runtime.errors import OceanloadError
from oceanload.steps import calls
from oceanload.steps.opening import open_run
from support.control import stored
from support.faults import fall_silent
from support.files import Drop
from support.flows import OK, define, note, run, statuses, tables
from support.redelivery import file_job
from support.steps import Stepped

pytestmark = pytest.mark.slow
LONG_AGO = datetime(2020, 1, 1)


@pytest.fixture(params=[None, "pg_url", "mysql_url"])
def w(request, world):
    if request.param:
        with closing(Database(url := request.getfixturevalue(request.param))) as control:
            control.migrate()
        world.configure(control_url=url)
        world.use_source(world.source_url)
    yield world
    world.services.close()


def test_the_past_of_a_job(w, delta_table):
    first, control = delta_table(w).load(), w.services.control
    w.source("ALTER TABLE t ADD secret TEXT; UPDATE t SET secret = 'Mustermann', at = '2024-05-01 00:00:00'")
    second = w.load()
    assert w.cli("verify", "t").returncode == 0
    job, present = second.job, datetime.now(UTC)
    assert [move.run_id for move in past_runs.watermark_moves(control, "t", 5)] == [second.run_id, first.run_id]
    assert past_runs.completed_kinds(control, "t", ("load", "verify"), 2) == ["verify", "load"]
    assert past_runs.last_of_kind(control, "t", "verify", LONG_AGO).result["clean"] is True
    assert (
        past_runs.last_change(control, "t").run_id
        == table_runs.last_change(control, job, present).run_id
        == second.run_id
    )
    assert table_runs.last_verdict(control, job, present).in_step is True
    assert table_runs.last_planned(control, job) is None
    positions.charge(control, first, 1.5)
    assert positions.spending(control, "t")[0][1] == first.compare_seconds + 1.5
    with control.writing() as connection:
        assert "secret" in endings.drifts(connection, second)[0]
        assert [endings.ended_since(connection, "t", moment) for moment in (LONG_AGO, now())] == [True, False]
        commit_points.write(
            connection, first.run_id, trace := commit_points.Trace("", [commit_points.Total("a", 1, 2)], [])
        )
    assert commit_points.read(control, first.run_id) == [trace]

    w.job(masks="secret:drop")
    w.load()
    assert list(masks.applied_masks(control)["t"]) == ["secret"]
    assert masks.masks_by_run(control, "t", "ODS.t")[first.run_id] is None
    change = audit.last_change(control, "job_parameters", ["t"], "masks")
    assert [audit.entry(control, change.id)] == audit.entries_after(control, change.id - 1, now()) == [change]
    w.source("DELETE FROM t")
    assert erase(w.services, ["t"], ["id=1"], agreed=True).jobs and w.rows() == []
    assert table_runs.last_erasure(control, job).finished and table_runs.state(control, job)["job_name"] == "t"


def test_files_an_undo_and_a_renaming(w, tmp_path):
    drop, control = Drop(tmp_path / "drop"), w.services.control
    file_job(w, drop, key_columns="id", on_file_change="append")
    for name, rows in (("a", "1,x"), ("b", "2,y"), ("a", "3,z")):
        before = ledger.stored_rows(control, "t")
        drop.put(f"{name}.csv", f"id,v\n{rows}\n")
        last = w.load()
    assert ledger.has_layout(control, "t") and ledger.line_counts(control, last.run_id)["a.csv"].data == 1
    assert w.cli("undo", "t").returncode == 0
    assert (ledger.stored_rows(control, "t"), len(w.rows())) == (before, 2)
    with control.writing() as connection:
        connection.execute("UPDATE job_parameters SET job_name = 'u', ods_table = 'ODS.t', watermark_key = 't'")
    assert (w.load("u").rows_extracted, len(w.rows())) == (1, 3)
    ledger.remember(control, "u", [replace(ledger.entries(control, "u")["b.csv"], last_seen="today")])
    assert ledger.entries(control, "u")["b.csv"].last_seen == "today"


def test_runs_that_stop_and_go_on(w, delta_table):
    runs, control = delta_table(w).services.runs, w.services.control
    w.put("job_classes", name="few", max_running=2)
    w.job(job_class="few")
    dead = Stepped(w, request_id="monday").run
    part = parts.take_part(runs, dead, 0, 1)
    part.save([file := parts.WrittenFile("one", 5, 0, None)], (7,))
    assert [(each.run_id, each.connection, each.reading) for each in progress.running(control)] == [
        (dead.run_id, "src", True)
    ]
    with control.writing() as connection:
        expire_lease_at(connection, dead.run_id, LONG_AGO)
    later = open_run(w.services, w.services.catalog(), "t", RunRequest())
    assert parts.dead_extraction_before(control, later).run_id == dead.run_id
    with control.writing() as connection:
        parts.hand_over(connection, dead, later, ["findings"])
        warehouse_jobs.add_done(connection, later, "shared", {"rows": []})
        warehouse_jobs.submit(connection, later, "own", 1)
        assert undo.correct_record(connection, dead, {"rows_inserted": 3}, "It wrote.")
    assert parts.written_files(runs, later) == [file] and parts.take_part(runs, later, 0, 1).after == (7,)
    for _ in range(2):
        warehouse_jobs.settle(control, later.run_id, "own", 1, 2**40, state="done", outcome={})
    warehouse_jobs.add_bytes_billed(control, later.run_id, 1)
    assert runs.get(later.run_id).bytes_billed == 2**40 + 1
    assert [job.state for job in warehouse_jobs.of_run(control, later.run_id)] == ["done"] * 2
    assert runs.reopen(calls.fail(w.services, later, OceanloadError("stop.")), in_process=True).status == Status.RUNNING
    fall_silent(w)

    again = Stepped(w, request_id="monday").run
    assert again.run_id != dead.run_id
    parts.restart_extraction(runs, again, again.plan, ["once more."])
    parts.take_part(runs, again, 0, 9).discard_others()
    assert (runs.get(again.run_id).warnings[-1], parts.written_files(runs, again)) == ("once more.", [])


def test_flows_groups_and_their_clean_up(w):
    control = w.services.control
    w.put("job_groups", name="x_both", publish="together")
    tables(w, "x_a", "x_b", parent_group="x_both")
    define(w, "x_flow", ("group", "x_both"), note("done"))
    first = run(w, "x_flow")
    second = local.run(w.services, Start(("x_flow",), request_id="asked"))
    assert statuses(second)[:2] == [("x_a", OK), ("x_b", OK)]
    start = starts.by_request(control, "asked")
    assert [each.id for each in starts.earlier(control, start, 5)] == [first.run.run_id]
    assert progress.start_of(control, "asked").error is None
    job_run = next(iter(second.runs.values()))
    assert starts.containing(control, [job_run.run_id]) == {job_run.run_id: (start.id, "x_flow")}
    members = group_runs.members(control, job_run.group_run_id)
    group_runs.begin_reading(control, job_run.group_run_id, True)
    assert [each.one_snapshot for each in members] == [True, True]
    assert w.services.runs.get(job_run.run_id).one_snapshot is False
    with control.exclusive() as connection:
        assert endings.usual_flow(connection, "x_flow") > timedelta()
        assert [flows.add_steps(connection, "execution", 2) for _ in range(2)] == [2, 4]
        assert flows.is_dead(connection, replace(second.run, expires_at=LONG_AGO))
        ids = [task.task_id for task in second.tasks]
        assert [len(flows.stopped_before(connection, ids, moment)) for moment in (LONG_AGO, now())] == [0, len(ids)]
        flows.stop_tasks(connection, "too late.", run_id=start.id)
        endings.mark_all_announced(connection)
        assert endings.unannounced(connection, 5) == []
        outbox.add(connection, [{"id": "1", "rule": "r", "event": "success", "run_id": job_run.run_id, "details": {}}])
    assert outbox.claim(control, entries := outbox.of_rule(control, "r"))
    assert [each.id for each in outbox.begun_for(control, start.id, "r", "success")] == ["1"]
    assert not outbox.settle(control, entries, None)
    assert [schedules.seen_since(control, {"s": cron}, LONG_AGO) for cron in "ab"] == [{"s": LONG_AGO}] * 2

    w.put("job_groups", name="xy")
    self_test.forget(control, "x_")
    assert [name for name in TABLES if name != "parameter_audit" and "'x_" in str(stored(w, name))] == []
    assert w.services.catalog().names("job_groups") == ["xy"]
