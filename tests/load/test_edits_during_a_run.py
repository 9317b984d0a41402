"""An edit of ODS that is made while a run is going is found by the next run."""

import itertools
from unittest import mock

import pytest

from oceanload.load import comparison, rejects, transaction
from oceanload.load.jobs import Jobs
from oceanload.operate.erase.erasure import erase
from oceanload.steps import source_to_gcs
from support.files import Drop
from support.ledger_table import Ledger, ledger_in
from support.marks import bigquery_in_soak
from support.purchasing import Purchasing
from support.redelivery import file_job, load_each

MOMENTS = {
    "in the extraction": (source_to_gcs, "_write_manifest"),
    "before the write": (comparison, "_parse_statistics"),
    "after the write": (rejects, "record"),
}


def edit_at(world, patch, moment, edit):
    original = getattr(*MOMENTS[moment])

    def edit_first(*arguments, **options):
        world.execute(edit)
        return original(*arguments, **options)

    patch.setattr(*MOMENTS[moment], edit_first)


@bigquery_in_soak
@pytest.mark.parametrize(
    ("moment", "change"),
    [
        ("before the write", "UPDATE t SET v = 'b' WHERE id = 30"),
        ("after the write", "UPDATE t SET v = 'b' WHERE id = 30"),
        ("after the write", "SELECT 1"),
        ("in the extraction", "SELECT 1"),
    ],
)
def test_the_next_run_mends_it(any_world, monkeypatch, moment, change):
    source = Ledger(any_world, any_world.source_url).create()
    any_world.load()
    source.sql(change)
    with monkeypatch.context() as patch:
        edit_at(any_world, patch, moment, "UPDATE ODS.t SET v = 'by hand' WHERE id = 5")
        any_world.load()
    assert source.ids(where="v = 'by hand'") == [5]
    assert (any_world.load().in_step, source.ods()) == (True, source.expected())


@pytest.mark.parametrize(
    ("kind", "moment"),
    [
        ("first load", "after the write"),
        ("resync with a new column", "after the write"),
        *(("new column", moment) for moment in ("before the write", "after the write")),
        *(("renamed column", moment) for moment in ("before the write", "after the write")),
        *(("after a failed write", moment) for moment in ("before the write", "after the write")),
    ],
)
def test_a_run_that_cannot_build_on_the_last_checksum_hides_no_edit(world, monkeypatch, request, kind, moment):
    # Only PostgreSQL shows that a column was renamed.
    source = ledger_in("postgres" if "renamed" in kind else "sqlite", world, request).create()
    if kind != "first load":
        world.load()
    if "column" in kind:
        source.sql("ALTER TABLE t RENAME amount TO total" if "renamed" in kind else "ALTER TABLE t ADD more INTEGER")
    if kind == "after a failed write":
        source.sql("UPDATE t SET v = 'b' WHERE id = 30")
        with monkeypatch.context() as patch:
            patch.setattr(rejects, "record", None)
            assert world.run().error
    with monkeypatch.context() as patch:
        edit_at(world, patch, moment, "UPDATE ODS.t SET v = 'by hand' WHERE id = 5")
        world.load(**{"kind": "resync"} if "resync" in kind else {})
    assert source.ids(where="v = 'by hand'") == [5]
    assert (world.load().in_step, source.ids(where="v = 'by hand'")) == (True, [])


@pytest.mark.parametrize("moment", ["in the extraction", "before the write"])
def test_a_row_added_by_hand_is_found_although_a_file_brings_a_new_column(world, monkeypatch, moment):
    drop = Drop(world.folder / "drop")
    load_each(file_job(world, drop, key_columns="id"), drop, a="id,v\n1,x\n")
    with monkeypatch.context() as patch:
        edit_at(world, patch, moment, "UPDATE ODS.t SET id = 'by hand', meta_file = NULL WHERE id = '1'")
        load_each(world, drop, b="id,v,more\n2,y,z\n")
    world.job(max_delete_share="100%")
    assert (world.load().in_step, world.rows(columns="id, v")) == (True, [("1", "x"), ("2", "y")])


def edited_at_each_job(world, prepare, act, edit):
    """Repeats `prepare` and `act`, with the edit before or after another of the warehouse jobs of `act` each time."""
    for place in itertools.count():
        prepare(place)
        passed, original = itertools.count(), Jobs._attempt

        def attempt(*arguments, place=place, passed=passed, original=original):
            if next(passed) == place:
                world.execute(edit)
            outcome = original(*arguments)
            if next(passed) == place:
                world.execute(edit)
            return outcome

        with mock.patch.object(Jobs, "_attempt", attempt):
            act(place)
        if next(passed) <= place:
            assert place, "there was no warehouse job"
            return
        yield place


@pytest.mark.parametrize("kind", ["load", "undo", "erasure"])
def test_no_warehouse_job_hides_an_edit(world, kind):
    source = Ledger(world, world.source_url).create(60)
    world.load()

    def prepare(place):
        source.sql(f"DELETE FROM t WHERE id = {10 + place}")
        if kind != "load":
            world.load()

    def act(place):
        if kind == "erasure":
            erase(world.services, ["t"], [f"id={10 + place}"], agreed=True)
        else:
            world.load(kind=kind)

    for place in edited_at_each_job(world, prepare, act, "UPDATE ODS.t SET v = 'by hand' WHERE id = 5"):
        was_left, run = source.ids(where="v = 'by hand'"), world.load()
        assert not was_left or "not as the last run left it" in " ".join(run.warnings), place
        assert (run.in_step, source.ods()) == (True, source.expected()), place


@pytest.mark.parametrize("kind", ["load", "undo"])
def test_a_group_hides_no_edit(world, kind):
    po = Purchasing(world)
    # One table is enough, and each of the others would add its own jobs to the places to try.
    for table in ("eket", "ekko"):
        world.job(table, enabled="false")
    po.load()

    def prepare(place):
        po.change(edit=[2])
        if kind == "undo":
            po.load()

    edit = "UPDATE ODS.ekpo SET price = -1 WHERE ebeln = 1"
    for place in edited_at_each_job(world, prepare, lambda _: po.load(kind=kind), edit):
        was_left = po.ods()["ekpo"][0][-1] == -1
        reply = po.load()["ekpo"]
        assert not was_left or "not as the last run left it" in " ".join(reply["warnings"]), place
        assert (reply["in_step"], po.ods()["ekpo"]) == (True, po.source["ekpo"]), place


def test_the_first_load_of_a_group_hides_no_edit(world):
    po, original = Purchasing(world), transaction.commit_together

    def then_edited(waiting):
        versions = original(waiting)
        world.execute("UPDATE ODS.ekpo SET price = -1 WHERE ebeln = 1")
        return versions

    with mock.patch.object(transaction, "commit_together", then_edited):
        po.load()
    assert po.ods()["ekpo"] != po.source["ekpo"]
    reply = po.load()["ekpo"]
    assert "not as the last run left it" in " ".join(reply["warnings"])
    assert (reply["in_step"], po.ods()["ekpo"]) == (True, po.source["ekpo"])
