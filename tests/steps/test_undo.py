"""An undo gives back the earlier state, cell for cell, whatever the run did and wherever the undo is cut short."""

import itertools
import json
import random
from datetime import timedelta

import pytest

from oceanload.control import retention
from oceanload.model.undo import KEPT
from oceanload.operate.retention import clear_old
from oceanload.steps.undo import preview
from oceanload.verification.run import verify_job
from oceanload.warehouse.base import Script
from support.analyzed import analyzed, cloud_world, forms_analyzed
from support.control import stored
from support.faults import before_effect, fall_silent
from support.ledger_table import OLD, Ledger

__all__ = ["analyzed", "cloud_world", "forms_analyzed"]
TABLES = ("ODS.t", "ODS.t_deleted", "ODS.t_rejects", "ODS.totals", "STG.incremental_loading")
STATE = ("accepted_schema", "open_rejects", "held_removals", "ods_rows", "reload_reason")


def table_state(world, name):
    """None for no table, or no watermark. A mapping's target is built again, so it names another run."""
    stored = world.services.warehouse.describe(name)
    if stored is None or (name.startswith("STG") and not stored.rows):
        return None
    columns = [c for c in stored.columns if (name, c.name) != ("ODS.totals", "meta_mapping_run_id")]
    listed = ", ".join(world.services.warehouse.sql.quote(c.name) for c in columns)
    return [(c.name, c.native) for c in columns], sorted(map(repr, world.query(f"SELECT {listed} FROM {name}")))


def state(world):
    found = {name: table_state(world, name) for name in TABLES}
    found |= {name: sorted(map(repr, stored(world, name))) for name in ("job_positions", "file_ledger")}
    cells = world.services.runs.state("t")
    return found | {name: cells.get(name) or None for name in STATE}


def copies(world):
    return [name for name in world.services.warehouse.tables("STG") if "__undo_" in name]


class Changes:
    """Each method changes the source or the job, and makes a run that changes ODS."""

    def __init__(self, ledger, seed):
        self.ledger, self.world, self.random = ledger, ledger.world, random.Random(seed)
        self.numbers = itertools.count(100)
        self.gone = []

    def some(self, count):
        ids = sorted({row[0] for row in self.ledger.sql("SELECT id FROM t WHERE typeof(amount) = 'integer'")})
        return ", ".join(map(str, self.random.sample(ids, count)))

    def touch(self):
        self.ledger.insert(next(self.numbers))
        self.ledger.sql(f"UPDATE t SET v = 'v{next(self.numbers)}' WHERE id IN ({self.some(2)})")

    def delta(self):
        self.touch()
        return self.world.load()

    def delete(self):
        self.gone = self.ledger.sql(f"SELECT id FROM t WHERE id IN ({self.some(2)})")
        self.ledger.sql(*(f"DELETE FROM t WHERE id = {n}" for (n,) in self.gone))
        return self.delta()

    def come_back(self):
        self.ledger.insert(*{n for (n,) in self.gone}, next(self.numbers))
        self.gone = []
        return self.world.load()

    def reject(self):
        self.ledger.sql("UPDATE t SET amount = 1 WHERE typeof(amount) = 'text'")
        self.ledger.sql(f"UPDATE t SET amount = 'many' WHERE id IN ({self.some(1)})")
        return self.delta()

    def add_column(self):
        self.ledger.sql(f"ALTER TABLE t ADD c{next(self.numbers)} TEXT DEFAULT 'new'")
        return self.world.load()

    def retype(self):
        self.world.job(column_types=f"amount:decimal(30,{self.random.randrange(1, 9)}); id:text")
        return self.delta()

    def policy(self):
        self.world.job(on_source_delete=self.random.choice(["move", "soft", "keep", "delete"]))
        return self.delete()

    def resync(self):
        self.touch()
        return self.world.load(kind="resync", allow_deletes=True)

    def backfill(self):
        self.touch()
        return self.world.load(kind="backfill")

    def repair(self):
        self.touch()
        self.ledger.sql(
            "UPDATE t SET amount = 1 WHERE typeof(amount) = 'text'", f"DELETE FROM t WHERE id = {self.some(1)}"
        )
        self.world.execute(f"UPDATE ODS.t SET v = 'by hand' WHERE CAST(id AS INT64) IN ({self.some(3)})")
        self.before = state(self.world) | {"ods_rows": None}
        run = verify_job(self.world.services, "t", repair=True, allow_deletes=True)
        assert run.error is None, run.error
        return run


KINDS = ("delta", "delete", "come_back", "reject", "add_column", "retype", "policy", "resync", "backfill")
JOBS = {
    "delta": ("PRIMARY KEY (id)", {}),
    "refresh": ("PRIMARY KEY (id)", {"additional_filter": None}),
    "history": ("PRIMARY KEY (id)", {"ods_mode": "history"}),
    "keyless delta": ("", {}),
    "keyless refresh": ("", {"additional_filter": None}),
}


def undo_all(world, job, kinds, seed):
    key, cells = JOBS[job]
    changes = Changes(Ledger(world, world.source_url).create(key=key, **cells), seed)
    if not key:
        changes.ledger.insert(3, 3, 4)
    if seed % 2:
        world.put("mappings", job_name="t", name="sums", kind="aggregator", expression="COUNT(*) AS n", group_by="v")
        world.put("mappings", job_name="t", name="out", kind="target", inputs="sums", target_table="totals")
    earlier = [(state(world), world.load())]
    for kind in kinds:
        changes.before = state(world)
        run = getattr(changes, kind)()
        earlier.append((changes.before, run))
    for before, run in reversed(earlier):
        assert world.load(kind="undo").result["undone"] == run.run_id
        assert state(world) == before, run.kind
    assert "nothing to undo" in world.run(kind="undo").error
    assert copies(world) == []


def drawn(seed):
    return random.Random(seed).sample(KINDS, KEPT - 1)


@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS)))
def test_every_kind_of_run_is_undone_in_turn(world, job, seed):
    """The first job meets every kind, and the others a few each."""
    undo_all(world, job, drawn(seed)[: 3 if seed else None], seed)


@pytest.mark.parametrize("job", ["delta", "keyless refresh"])
def test_a_repair_is_undone(world, job):
    undo_all(world, job, ["repair"], 0)


@pytest.mark.slow
def test_runs_are_undone_on_bigquery(cloud_world):
    undo_all(cloud_world, "delta", ["delete", "add_column"], 0)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(10, 14))
@pytest.mark.parametrize("job", JOBS)
def test_many_sequences_are_undone(any_world, job, seed):
    undo_all(any_world, job, drawn(seed) if seed % 4 else ["repair"], seed)


@pytest.fixture
def ledger(world):
    ledger = Ledger(world, world.source_url).create()
    world.load()
    return ledger


def test_only_what_changed_is_stored_and_the_next_run_loads_it_again(world, ledger):
    assert copies(world) == []
    before = ledger.ods()
    ledger.sql("UPDATE t SET v = 'b' WHERE id IN (1, 2)", "DELETE FROM t WHERE id = 3")
    ledger.insert(40, 41)
    changed = world.load()
    world.load()
    assert [world.rows(name, "id, meta_sign") for name in copies(world)] == [
        [(1, -1), (1, 1), (2, -1), (2, 1), (3, -1), (40, 1), (41, 1)]
    ]
    assert preview(world.services, changed.job).run.run_id == changed.run_id
    assert "not other" in world.run(kind="undo", options={"run_id": "other"}).error
    world.job(enabled="no")
    printed = world.cli("undo", "t")
    assert (printed.returncode, ledger.ods()) == (0, before) and changed.run_id in printed.stdout
    world.job(enabled="yes")
    assert world.load().in_step and ledger.ods() == ledger.expected()


def test_held_removals_are_held_again(world, ledger):
    ledger.sql("DELETE FROM t WHERE id < 20")
    assert world.load().rows_held == 19
    before, held = state(world), world.rows("STG.t__held")
    world.load(allow_deletes=True)
    world.load(kind="undo")
    assert (state(world), world.rows("STG.t__held")) == (before, held)
    assert world.load().rows_held == 19


@pytest.mark.parametrize("key", ["id", None])
def test_undone_files_are_loaded_again(world, key):
    (folder := world.folder / "drop").mkdir()
    world.use_source(folder.as_uri())
    properties = json.dumps({"settle_seconds": 0})
    world.job(source_table="*.csv", additional_filter="incremental", key_columns=key, custom_properties=properties)
    (folder / "a.csv").write_text("id,v\n1,a\n2,a\n")
    world.load()
    before = state(world)
    (folder / "a.csv").write_text("id,v\n1,a\n2,a\n3,a\n")
    (folder / "b.csv").write_text("id,v\n1,b\n2,a\n4,b\n")
    world.load()
    after = world.rows()
    world.load(kind="undo")
    assert state(world) == before
    world.load()
    assert world.rows() == after


def test_a_resync_that_finds_no_files_changes_nothing(world):
    (folder := world.folder / "drop").mkdir()
    world.use_source(folder.as_uri())
    properties = json.dumps({"settle_seconds": 0})
    world.job(source_table="*.csv", additional_filter="incremental", custom_properties=properties)
    (folder / "a.csv").write_text("id,v\n1,a\n2,a\n")
    world.load()
    before = state(world)
    (folder / "a.csv").unlink()
    assert "no file that matches" in world.run(kind="resync").error
    assert state(world) == before


def test_a_resync_asks_before_it_discards_archived_rows_and_says_what_it_discarded(world, ledger):
    world.job(on_source_delete="keep")
    ledger.sql("DELETE FROM t WHERE id < 5")
    world.load()
    assert "would discard 4 archived rows" in world.run(kind="resync").error and len(ledger.ids()) == 30
    (warning,) = world.load(kind="resync", allow_deletes=True).warnings
    assert "discarded 4 of 30 rows" in warning and "`oceanload undo t`" in warning
    world.load(kind="undo")
    assert ledger.ids() == list(range(1, 31))


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.soak)])
@pytest.mark.parametrize("then", ["undo", "load"])
def test_an_undo_that_is_killed_is_finished_by_the_next_run(world, ledger, then, stride):
    """With nothing compared, a watermark that stayed ahead of ODS would lose the new rows for good."""
    world.job(reconcile="off")
    for number in itertools.count(2 + (then == "load"), stride):
        before = state(world)
        ledger.insert(100 + number, 200 + number, at=OLD + timedelta(days=50 + 2 * number))
        ledger.insert(300 + number, at=OLD + timedelta(days=51 + 2 * number))
        changed = world.load()
        try:
            with before_effect(number, kill):
                world.load(kind="undo")
            break
        except Killed:
            fall_silent(world)
        if then == "undo":
            world.run(kind="undo", options={"run_id": changed.run_id})
            assert state(world) == before
        world.load()
        assert ledger.ods() == ledger.expected()
    assert number > 8


def test_a_resync_gives_up_an_undo_that_cannot_be_finished(world, ledger):
    ledger.sql("UPDATE t SET amount = 0 WHERE id = 1", "UPDATE t SET amount = 10 WHERE id = 2")
    world.load()
    world.execute("UPDATE ODS.t SET amount = 20 WHERE id = 3")
    world.execute("CREATE UNIQUE INDEX one ON ODS.t (amount)")
    assert world.run(kind="undo").error and world.run().error
    assert "is given up" in world.load(kind="resync").warnings[0]
    assert world.load().in_step and ledger.ods() == ledger.expected()


def test_undo_data_is_limited_and_expires_with_the_extracts(world, ledger):
    for number in range(KEPT + 1):
        ledger.sql(f"UPDATE t SET v = '{number}' WHERE id = 30")
        world.load()
    assert len(copies(world)) == KEPT
    world.configure(retain_files_days=0)
    assert retention.last_done(world.services.control) is None
    clear_old(world.services, 60)
    assert copies(world) == [] and "nothing to undo" in world.run(kind="undo").error


@pytest.mark.soak
def test_a_resync_to_other_partitions_that_stops_between_its_statements_is_undone(cloud_world, monkeypatch):
    w, warehouse = cloud_world, cloud_world.services.warehouse
    Ledger(w, w.source_url).create(rows=3)
    w.load()
    before, perform = state(w), warehouse.perform

    def without_the_rename(job_id, work, deadline=None):
        if job_id.endswith("_ods_1"):
            work = Script(tuple(each for each in work.statements if "RENAME" not in each))
        return perform(job_id, work, deadline)

    monkeypatch.setattr(warehouse, "perform", without_the_rename)
    w.job(partition_by="at")
    assert "oceanload undo t" in w.run(kind="resync").error and warehouse.describe("ODS.t") is None
    w.load(kind="undo")
    assert state(w) == before
