"""The stages of `doctor --live`.

Each stage has its own jobs and tables. It returns a description of what it saw, or raises if the result was wrong.
"""

import re
import time
from collections.abc import Callable
from datetime import UTC, date, datetime
from datetime import time as clock_time
from decimal import Decimal

from oceanload.authoring.doctor.examination import enabled_jobs
from oceanload.authoring.doctor.probes import execute, is_bigquery
from oceanload.authoring.doctor.sandbox import DELTA, NotApplicable, Sandbox, require
from oceanload.control import flows, outbox, parts
from oceanload.load import protection, watermarks
from oceanload.model import names
from oceanload.model.runs import TASKS, Phase, Run, Status
from oceanload.operate import executions
from oceanload.operate.erase.erasure import erase
from oceanload.operate.events.hooks import announce
from oceanload.operate.flows import batch, liveness, run_controls
from oceanload.runtime.errors import OceanloadError
from oceanload.warehouse import row_policies
from oceanload.warehouse.base import JobFailed, Script
from oceanload.warehouse.billing import Account, billed_to

FIRST = [(1, "row 1"), (2, "row 2"), (3, "row 3")]
SECOND = [(0, "new"), (2, "changed"), (3, "row 3")]
"""The rows of the built-in keyed table, in its first two versions."""
LARGE_ROWS = 250_000
"""The number of rows that the `billing` stage loads. Each row has four kilobytes."""


def _load_both_versions(sandbox: Sandbox, *names: str) -> list[Run]:
    sandbox.set_source(1)
    sandbox.run(*names)
    sandbox.set_source(2)
    return sandbox.run(*names)


def delta(sandbox: Sandbox) -> str:
    sandbox.define_job(**DELTA, partition_by="at:month")
    (run,) = _load_both_versions(sandbox)
    require({TASKS[phase] for phase in Phase if phase < Phase.CLOSED} <= run.timings.keys(), "a step left no timing.")
    sandbox.expect(SECOND)
    sandbox.expect(FIRST[:1], "_deleted")
    sandbox.expect([(0, 1), (1, -1), (2, -1), (2, 1)], "_changes", f"id, {names.SIGN}")
    sandbox.run(kind="undo")
    sandbox.expect(FIRST)
    return "the four steps loaded a partitioned table, then an insert, an update and a delete, and undid those."


def every_type(sandbox: Sandbox) -> str:
    # On BigQuery, amount is a NUMERIC, and rate has too many decimals for one, so it is a BIGNUMERIC.
    sandbox.define_job("doctor_types", column_types="amount:decimal(13,2); rate:decimal(30,12)")
    _load_both_versions(sandbox)
    sql = sandbox.services.warehouse.sql
    values = {
        "v": "Größe '007'",
        "flag": True,
        "ratio": 0.1,
        "day": date(1999, 12, 31),
        "clock": clock_time(23, 59, 59, 1),
        "at": datetime(2024, 1, 1, 0, 0, 0, 1),
        "instant": datetime(2024, 1, 1, tzinfo=UTC),
        "amount": Decimal("-99999999999.99"),
        "rate": Decimal("123456789012345678.000000000001"),
        "raw": b"\0\xff",
    }
    for suffix, wanted in (("", {2: dict.fromkeys(values), 3: values}), ("_deleted", {1: values})):
        rows = sandbox.rows(suffix, ", ".join(map(sql.quote, ["id", *values])))
        found = {key: dict(zip(values, row, strict=True)) for key, *row in rows}
        require(found == wanted, f"ODS.{sandbox.name}{suffix} holds {found}, where it should hold {wanted}.")
    return "a value and a NULL of every type, BIGNUMERIC included, came through a load and a change."


def key_ranges(sandbox: Sandbox) -> str:
    sandbox.define_job(key_ranges=3, rows_per_file=10)
    sandbox.set_source(1, rows=60)
    (run,) = sandbox.run()
    count = len(parts.parts_done(sandbox.services.runs, run))
    require(count == 3, f"the table was read in {count} ranges, and not in 3.")
    sandbox.expect((n, f"row {n}") for n in range(1, 61))
    return "60 rows were read in 3 ranges."


def small_jobs(sandbox: Sandbox) -> str:
    jobs = [sandbox.define_job(suffix=f"_{n}", reconcile="off", **DELTA) for n in range(batch.MIN_JOBS + 4)]
    sandbox.set_source(1)
    runs = sandbox.run(*jobs)
    require([run.rows_inserted for run in runs] == [len(FIRST)] * len(jobs), "a job did not load its three rows.")
    warehouse = sandbox.services.warehouse
    moved = warehouse.query(
        f"SELECT {watermarks.KEY} FROM {warehouse.sql.table(names.WATERMARKS)} "
        f"WHERE STARTS_WITH({watermarks.KEY}, {warehouse.sql.string(sandbox.name)}) "
        f"AND meta_last_process_date = {warehouse.sql.literal(datetime(2024, 1, 4))}"
    )
    keys = sorted(key for rows in moved for key in rows.column(0).to_pylist())
    require(keys == sorted(jobs), f"{len(keys)} watermarks are right, of {len(jobs)}.")
    sandbox.expect(FIRST, "_0")
    return f"{len(jobs)} jobs ran in batches, and each watermark moved once."


def keyless(sandbox: Sandbox) -> str:
    sandbox.define_job("doctor_keyless")
    _load_both_versions(sandbox)
    sandbox.expect([SECOND[0], *SECOND[1:] * 2])
    return "a table with no key kept each row as often as its source has it."


def history(sandbox: Sandbox) -> str:
    sandbox.define_job(ods_mode="history", **DELTA)
    _load_both_versions(sandbox)
    sandbox.expect(SECOND, where=names.IS_CURRENT)
    sandbox.expect(FIRST[:2], where=f"{names.VALID_TO} IS NOT NULL")
    return "an update and a delete each closed a version."


def rejects(sandbox: Sandbox) -> str:
    sandbox.define_job("doctor_unreadable", max_reject_share="50%")
    sandbox.set_source(1)
    sandbox.run()
    sandbox.expect(FIRST[:1])
    sandbox.expect([("2", "no number")], "_rejects", "id, n")
    sandbox.set_source(2)
    sandbox.run()
    sandbox.expect(FIRST[:2])
    sandbox.expect([], "_rejects")
    return "an unreadable row went to the rejects, and left them once it was corrected."


def mapping(sandbox: Sandbox) -> str:
    sandbox.define_job()
    sandbox.put("mappings", job_name=sandbox.name, name="some", kind="filter", inputs="source", expression="id < 3")
    sandbox.put(
        "mappings", job_name=sandbox.name, name="out", kind="target", inputs="some", target_table=f"{sandbox.name}_out"
    )
    _load_both_versions(sandbox)
    sandbox.expect(SECOND[:2], "_out")
    return "a mapping's target was built, and then replaced."


def repair(sandbox: Sandbox) -> str:
    sandbox.define_job(**DELTA)
    sandbox.set_source(1)
    sandbox.run()
    warehouse = sandbox.services.warehouse
    execute(warehouse, f"UPDATE {warehouse.sql.table(f'ODS.{sandbox.name}')} SET v = 'damaged' WHERE id = 1")
    sandbox.run(kind="repair")
    sandbox.expect(FIRST)
    return "a row that was edited in ODS was found and put right."


def together(sandbox: Sandbox) -> str:
    group, suffixes = f"{sandbox.name}_group", ("_a", "_b")
    sandbox.put("job_groups", name=group, publish="together")
    for suffix in suffixes:
        sandbox.define_job(suffix=suffix, parent_group=group)
    _load_both_versions(sandbox, group)
    for suffix in suffixes:
        sandbox.expect(SECOND, suffix)
    sandbox.run(group, kind="undo")
    for suffix in suffixes:
        sandbox.expect(FIRST, suffix)
    return "two tables changed in one transaction, and were undone in one."


def drift(sandbox: Sandbox) -> str:
    sandbox.define_job()
    sandbox.set_source(2)
    sandbox.run()
    sandbox.set_source(3)
    sandbox.run()
    sandbox.expect([(*row, "added") for row in SECOND], columns="id, v, added")
    sandbox.define_job(column_types="n:text")
    sandbox.run(kind="resync")
    sandbox.expect([(0, "0"), (2, "2"), (3, "3")], columns="id, n")
    return "a new column was added and filled, and a resync rebuilt the table with another type."


def late_mask(sandbox: Sandbox) -> str:
    can_hash = sandbox.services.settings.mask_key or not is_bigquery(sandbox.services)
    sandbox.define_job()
    _load_both_versions(sandbox)
    sandbox.define_job(masks="n:drop" + "; v:hash" * bool(can_hash))
    sandbox.run()
    for suffix in ("", "_deleted", "_changes"):
        stored = sandbox.services.warehouse.describe(table := f"ODS.{sandbox.name}{suffix}")
        require(stored and not stored.find("n"), f"{table} still has the column n.")
        hashed = [re.fullmatch("[0-9a-f]{64}", value) for (value,) in sandbox.rows(suffix, "v")]
        require(hashed and (all(hashed) or not can_hash), f"{table} still has a clear value.")
    done = (
        "one column was dropped and one hashed" if can_hash else "with no mask key to hash with, a column was dropped"
    )
    return f"{done}, in ODS, its deleted rows and its changes."


def erasure(sandbox: Sandbox) -> str:
    """Unlike a load, an erasure runs in this process and with the user's own permissions."""
    sandbox.define_job()
    _load_both_versions(sandbox)
    sandbox.expect(FIRST[:1], "_deleted")
    erase(sandbox.services, [sandbox.name], ["id=1"], agreed=True)
    sandbox.expect(SECOND)
    for suffix in ("_deleted", "_changes"):
        sandbox.expect([], suffix, where="id = 1")
    left = erase(sandbox.services, [sandbox.name], ["id=1"]).jobs
    require(not left, "a second search still finds the row in a table, an extract or a run's record.")
    return "a deleted row was erased from every table and extract of its job."


def row_access(sandbox: Sandbox) -> str:
    warehouse, trusted = sandbox.services.warehouse, sandbox.services.settings.trusted_accounts
    if not (is_bigquery(sandbox.services) and trusted):
        raise NotApplicable("it needs BigQuery and OCEANLOAD_TRUSTED_ACCOUNTS.")
    sandbox.define_job(**DELTA)
    sandbox.set_source(1)
    sandbox.run()
    policy = row_policies.RowPolicy("doctor", "TRUE", frozenset(trusted))
    execute(warehouse, row_policies.creating(warehouse.sql, f"ODS.{sandbox.name}", policy))
    sandbox.set_source(2)
    (run,) = sandbox.run()
    require((run.rows_inserted, run.rows_updated, run.rows_deleted) == (1, 1, 1), "the run miscounted its changes.")
    tables = [table for dataset in ("STG", "ODS") for table in warehouse.tables(dataset) if sandbox.name in table]
    for table in tables:
        members = {member for each in warehouse.row_policies(table) for member in each.members}
        require(members == policy.members, f"{table} is not closed to all but the trusted accounts.")
    return f"a row access policy on ODS reached all {len(tables) - 1} other tables of the job."


def failure(sandbox: Sandbox) -> str:
    services, cause = sandbox.services, "no_such_column"
    sandbox.define_job(filter=f"{cause} = 1")
    sandbox.set_source(1)
    sandbox.put("event_actions", name=sandbox.name, events="failure", applies_to=sandbox.name, action="log")
    sandbox.start()
    require(sandbox.wait_for_end().run.status == Status.FAILED, "a job with a wrong filter did not fail.")
    if executions.workflow_name():
        error = sandbox.wait_for("the execution failed", sandbox.execution_error)
        require(cause in error, f"the execution failed for another cause: {error}")
    else:
        announce(services)
    sent = sandbox.wait_for(
        "the alert was sent",
        lambda: [each for each in outbox.of_rule(services.control, sandbox.name) if each.due_at is None],
    )[0]
    require(
        not sent.error and cause in sent.details["cause"], f"the alert lacks the cause: {sent.error or sent.details}"
    )
    return (
        f"{sandbox.name} failed on purpose, and its alert names the cause. Your own alerts should now tell of it too."
    )


def _start_waiting_run(sandbox: Sandbox) -> None:
    """Start a job whose file has not arrived, and return once the run is waiting for the file."""
    folder = sandbox.services.bucket().uri(f"{sandbox.name}/drop")
    _drop_file(sandbox, "notes.txt")
    sandbox.put("connections", name=sandbox.name, url=folder if "://" in folder else f"file://{folder}")
    # The file appears whole, so the job need not wait to see whether it grows.
    at_once = '{"settle_seconds": 0}'
    sandbox.define_job("*.csv", wait_for_file="30m", column_types="id:integer", custom_properties=at_once)
    sandbox.start()
    sandbox.wait_for("step 1 answered", lambda: any(run.timings or run.finished for run in sandbox.runs()))
    for run in sandbox.runs():
        require(not run.finished, run.error or "the run did not wait for its file.")


def _drop_file(sandbox: Sandbox, name: str) -> None:
    with sandbox.services.bucket().create(f"{sandbox.name}/drop/{name}") as file:
        file.write(b"id,v\n1,row 1\n")


def hand_over(sandbox: Sandbox) -> str:
    _start_waiting_run(sandbox)
    flow_run, said = sandbox.flow_run(), "a run waited for its file, and loaded it."
    if flow_run and (first := flow_run.execution):

        def add_steps(count: int) -> int:
            with sandbox.services.control.exclusive() as connection:
                return flows.add_steps(connection, first, count)

        before = add_steps(0)
        sandbox.wait_for("the workflow repeated a call that was not done", lambda: add_steps(0) > before)
        add_steps(liveness.STEP_BUDGET)
        second = sandbox.wait_for(
            "another execution took the run over",
            lambda: run.execution if (run := sandbox.flow_run()) and run.execution != first else None,
        )
        said = f"a call that was not done was repeated, and the execution {second} took over the run and finished it."
    _drop_file(sandbox, "rows.csv")
    sandbox.wait_for_success()
    sandbox.expect(FIRST[:1])
    return said


def cancel(sandbox: Sandbox) -> str:
    _start_waiting_run(sandbox)
    run_controls.cancel(sandbox.services, sandbox.name, "the doctor cancelled it")
    (run,) = sandbox.wait_for_end().runs.values()
    require(run.stopped_by == "cancel", f"the run ended as {run.status}: {run.error}")
    return "a waiting run was cancelled."


def job_ids(sandbox: Sandbox) -> str:
    warehouse, table = sandbox.services.warehouse, f"ODS.{sandbox.name}"
    name = warehouse.sql.table(table)
    warehouse.ensure_dataset(table)
    execute(warehouse, f"CREATE TABLE {name} AS SELECT 1 AS id")
    insert, before = Script((f"INSERT INTO {name} VALUES (2)",)), warehouse.describe(table)
    version = before and warehouse.version(before)
    for _ in range(2):
        warehouse.perform(f"{sandbox.name}_repeated", insert)
    after = warehouse.describe(table)
    warehouse.abandon(f"{sandbox.name}_abandoned")
    try:
        warehouse.perform(f"{sandbox.name}_abandoned", insert)
    except JobFailed:
        sandbox.expect([(1,), (2,)], columns="id")
    else:
        raise OceanloadError(f"the job {sandbox.name}_abandoned ran after it had been abandoned.")
    is_current = after and after.rows == 2 and warehouse.version(after) != version
    require(is_current, "a table's row count or time of change was out of date straight after a write.")
    update = warehouse.sql.transaction(*[f"UPDATE {name} SET id = id WHERE TRUE"] * 2)
    written = warehouse.perform(f"{sandbox.name}_own", Script((*update, "SELECT 1"), (table,), trailing=1))
    require(
        written is not None and table in written.versions,
        "a table's time of change was later than its write, so each run after a write would read all of ODS.",
    )
    slow = Script((*["SELECT 1"] * 30, f"DELETE FROM {name} WHERE id = 2"))
    warehouse.perform(f"{sandbox.name}_running", slow, deadline=time.monotonic())
    warehouse.abandon(f"{sandbox.name}_running")
    stopped = "a running job was cancelled" if len(sandbox.rows(columns="id")) == 2 else "a job ended before its cancel"
    return f"a repeated id ran once, an abandoned id never, {stopped}, and metadata was current after a write."


def byte_cap(sandbox: Sandbox) -> str:
    warehouse = sandbox.services.warehouse
    if not is_bigquery(sandbox.services):
        raise NotApplicable("only BigQuery bills bytes.")
    table = warehouse.sql.table(f"ODS.{sandbox.name}")
    execute(warehouse, f"CREATE TABLE {table} AS SELECT 1 AS id")
    try:
        with billed_to(Account("oceanload_doctor", sandbox.name, max_bytes=1)):
            warehouse.perform(f"{sandbox.name}_capped", Script((f"UPDATE {table} SET id = id + 1 WHERE TRUE",)))
    except JobFailed as error:
        if error.parameter != "max_bytes_billed":
            raise
        return "BigQuery refused a statement over max_bytes_billed."
    raise OceanloadError(
        f"the job {sandbox.name}_capped ran under a cap of one byte.", "A project with reserved slots ignores the cap."
    )


def own_tables(sandbox: Sandbox) -> str:
    """Look for settings on the user's own tables that would stop a load.

    This stage only reads. On a table with row access policies, it also counts the rows.
    """
    warehouse, problems = sandbox.services.warehouse, []
    jobs = [job for job in enabled_jobs(sandbox.services.catalog()) if not job.job_name.startswith(names.DOCTOR)]
    found = warehouse.obstacles(
        [names.WATERMARKS, *(table for job in jobs for table in (job.stg_table, job.ods_table))]
    )
    tables = [stored for job in jobs if (stored := warehouse.describe(job.ods_table))]
    for stored in tables:
        found += stored.obstacles
        try:
            protection.require_access(sandbox.services, stored)
        except OceanloadError as error:
            problems.append(str(error))
    problems += [f"{each.cause}: run {each.remedy}." for each in found]
    require(not problems, " ".join(problems))
    return f"no setting is in the way of a load. ODS tables read: {len(tables):,}."


def billing(sandbox: Sandbox) -> str:
    if not is_bigquery(sandbox.services):
        raise NotApplicable("only BigQuery bills bytes.")
    sandbox.define_job("doctor_large", partition_by="day:month", reconcile="whole", **DELTA)
    bills = []
    for version, what in enumerate(("the first load", "10 recent keys", "100 scattered keys", "one delete"), 1):
        sandbox.set_source(version, LARGE_ROWS)
        (run,) = sandbox.run()
        changed, wanted = run.rows_inserted + run.rows_updated + run.rows_deleted, (LARGE_ROWS, 10, 100, 1)[version - 1]
        require(changed == wanted, f"{what} changed {changed:,} rows.")
        bills.append(f"{run.bytes_billed / 1e6:,.0f} MB for {what}")
    stored = sandbox.services.warehouse.describe(f"ODS.{sandbox.name}")
    assert stored
    require(stored.rows == LARGE_ROWS - 1, f"the table's metadata counts {stored.rows:,} rows after the delete.")
    return f"a table of {stored.size / 1e6:,.0f} MB was billed {', '.join(bills)}. Its metadata was current."


STAGES: dict[str, Callable[[Sandbox], str]] = {
    "delta": delta,
    "hand_over": hand_over,
    "types": every_type,
    "key_ranges": key_ranges,
    "batch": small_jobs,
    "keyless": keyless,
    "history": history,
    "rejects": rejects,
    "mapping": mapping,
    "repair": repair,
    "together": together,
    "drift": drift,
    "late_mask": late_mask,
    "erasure": erasure,
    "row_access": row_access,
    "failure": failure,
    "cancel": cancel,
    "job_ids": job_ids,
    "byte_cap": byte_cap,
    "your_tables": own_tables,
    "billing": billing,
}
"""No stage's name may be a prefix of another's, because a stage's tables are found by that prefix."""
