"""A file job after the warehouse or the control database alone was restored, while its files moved on."""

import pytest

from support.files import Drop
from support.redelivery import file_job


@pytest.fixture
def drop(world):
    drop = Drop(world.folder / "drop")
    file_job(world, drop, max_delete_share="100%")
    return drop


def deliver(world, drop, name, *rows):
    drop.put(name, "\n".join(["id,v", *rows, ""]))
    return world.load()


def rename(drop, old, new):
    (drop.folder / old).rename(drop.folder / new)


def in_step_with(world):
    assert world.load().in_step
    return [",".join(row) for row in world.rows()]


def test_a_resent_file_keeps_its_place_although_the_control_database_never_knew_it(world, drop):
    world.job(key_columns="id", on_file_change="append")
    deliver(world, drop, "a.csv", "1,first")
    backup = world.back_up()
    deliver(world, drop, "b.csv", "1,second")
    deliver(world, drop, "c.csv", "1,third")
    drop.put("b.csv", "id,v\n1,second\n")
    world.restore_control(backup)
    assert in_step_with(world) == ["1,third"]


@pytest.mark.parametrize("key", ["id", None])
def test_rows_of_a_replaced_version_do_not_come_back_with_the_warehouse(world, drop, key):
    world.job(key_columns=key, on_file_change="replace")
    deliver(world, drop, "a.csv", "1,x", "2,withdrawn")
    backup = world.back_up()
    deliver(world, drop, "a.csv", "1,x", "3,x")
    rename(drop, "a.csv", "b.csv")
    world.load()
    world.restore_warehouse(backup)
    assert in_step_with(world) == ["1,x", "3,x"]


@pytest.mark.parametrize("key", ["id", None])
def test_rows_of_an_overwritten_version_stay_under_append(world, drop, key):
    world.job(key_columns=key, on_file_change="append")
    deliver(world, drop, "a.csv", "1,x")
    backup = world.back_up()
    deliver(world, drop, "a.csv", "2,x")
    world.restore_warehouse(backup)
    assert not world.load().in_step
    assert world.rows() == [("1", "x"), ("2", "x")]


def test_files_that_had_one_name_in_turn_get_their_own_rows_back(world, drop):
    deliver(world, drop, "now.csv", "1,x")
    backup = world.back_up()
    for week in (1, 2):
        rename(drop, "now.csv", f"week{week}.csv")
        deliver(world, drop, "now.csv", f"{week + 1},x")
    world.restore_warehouse(backup)
    assert in_step_with(world) == ["1,x", "2,x", "3,x"]
    assert world.rows(columns="id, meta_file") == [("1", "week1.csv"), ("2", "week2.csv"), ("3", "now.csv")]
    assert not world.services.warehouse.describe("ODS.t_deleted")


def test_a_rename_is_remembered_through_a_resync(world, drop):
    deliver(world, drop, "a.csv", "1,x")
    backup = world.back_up()
    deliver(world, drop, "a.csv", "1,x")
    rename(drop, "a.csv", "b.csv")
    deliver(world, drop, "0.csv", "2,x")
    rename(drop, "b.csv", "c.csv")
    world.load(kind="resync")
    world.restore_warehouse(backup)
    assert in_step_with(world) == ["1,x", "2,x"]


def test_renames_that_the_control_database_lost_double_no_row(world, drop):
    deliver(world, drop, "a.csv", "1,x")
    backup = world.back_up()
    deliver(world, drop, "b.csv", "2,x")
    drop.put("b.csv", "id,v\n2,x\n")
    rename(drop, "b.csv", "c.csv")
    world.restore_control(backup)
    assert in_step_with(world) == ["1,x", "2,x"]


def test_both_restored_together_forget_the_files_since(world, drop):
    deliver(world, drop, "a.csv", "1,x")
    backup = world.back_up()
    deliver(world, drop, "bad.csv", "2,x")
    (drop.folder / "bad.csv").unlink()
    world.restore_control(backup)
    world.restore_warehouse(backup)
    assert in_step_with(world) == ["1,x"]


def test_a_backfill_doubles_no_row_of_a_file_that_is_renamed_before_or_after_it(world, drop):
    deliver(world, drop, "a.csv", "1,x")
    rename(drop, "a.csv", "b.csv")
    drop.put("c.csv", "id,v\n2,x\n")
    world.load(kind="backfill")
    assert world.rows() == [("1", "x")]
    rename(drop, "c.csv", "d.csv")
    assert in_step_with(world) == ["1,x", "2,x"]


def test_a_reject_stays_with_its_file_when_another_file_has_had_the_name_since(world, drop):
    world.job(column_types="id:integer", max_reject_share="100%")
    deliver(world, drop, "now.csv", "1,x", "one,x")
    backup = world.back_up()
    rename(drop, "now.csv", "week1.csv")
    deliver(world, drop, "now.csv", "2,x")
    rename(drop, "now.csv", "week2.csv")
    (drop.folder / "week1.csv").unlink()
    world.restore_warehouse(backup)
    world.load()
    assert world.rows(columns="id, meta_file") == [(1, "week1.csv"), (2, "week2.csv")]
    assert world.rows("ODS.t_rejects", "id, meta_file") == [("one", "week1.csv")]
