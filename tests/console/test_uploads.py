"""A workbook goes down and up, while others edit too."""

import io

import openpyxl
import pytest

from oceanload.control.audit import acting_as
from support.console import edited_workbook, upload


def jobs(world):
    return {row["job_name"]: row for row in world.services.catalog().tables["job_parameters"]}


def download(visitor):
    return visitor.client.get("/parameters.xlsx").data


def test_a_workbook_goes_down_and_up_with_its_differences_shown_first(world, visitor):
    world.job("orders", owner="=HYPERLINK(1)")
    world.put("connections", name="chat", url="https://chat.example/hooks/T0KEN")
    book = openpyxl.load_workbook(io.BytesIO(download(visitor)))
    assert "connections" not in book.sheetnames
    assert [cell.data_type for cell in book["job_parameters"][2] if cell.value == "=HYPERLINK(1)"] == ["s"]
    world.job("orders", owner="ana")
    shown = upload(visitor, edited_workbook(download(visitor), "orders", lookback="3d"), "mine.xlsx")
    assert "0 to add, 1 to update" in shown.text and "lookback" not in jobs(world)["orders"]
    world.job("orders", lookback="1d")
    again = shown.press("Apply these changes")
    assert (again.status, jobs(world)["orders"]["lookback"]) == (409, "1d") and "lookback became 1d" in again.text
    again.press("Apply these changes", take=again.boxes)
    assert jobs(world)["orders"]["lookback"] == "3d"


def test_only_the_uploaders_own_changes_are_applied(world, visitor):
    for name in ("orders", "gone", "wanted"):
        world.job(name, source_table="orders", filter="id > 0\r\nAND id < 9")
    content = edited_workbook(download(visitor), "orders", lookback="3d", owner="ana")
    content = edited_workbook(content, "wanted", owner="ana")
    with acting_as("bo@example.com"):
        world.job("orders", masks="iban:drop", owner="bo")
        world.job("new", source_table="orders")
    with world.services.control.writing() as connection:
        connection.execute("DELETE FROM job_parameters WHERE job_name IN ('gone', 'wanted')")
    before = jobs(world)
    shown = upload(visitor, content, "mine.xlsx")
    clashes = shown.text[shown.text.index("Someone else changed") : shown.text.index("Your changes")]
    assert "owner became boby bo@example.com on 20" in clashes and "wanted job_parameters Deletedin SQL" in clashes
    assert "masks" not in clashes and "gone" not in clashes
    shown.press("Apply these changes")
    assert jobs(world) == before | {"orders": before["orders"] | {"lookback": "3d"}}
    again = upload(visitor, content, "mine.xlsx")
    again.press("Apply these changes", take=again.boxes[:2])
    owners = {name: row.get("owner") for name, row in jobs(world).items()}
    assert owners == {"new": None, "orders": "ana", "wanted": "ana"} and jobs(world)["orders"]["masks"] == "iban:drop"


def test_another_file_says_whose_work_it_overwrites_and_is_tested_against_the_source(world, visitor):
    with acting_as("bo@example.com"):
        world.job("orders", masks="iban:drop")
    shown = upload(visitor, "job_name,masks,key_columns\norders,,idd\n")
    assert "not a workbook that was downloaded here" in shown.text and "Last changed by bo@example.com" in shown.text
    assert "orders: key column idd is not in orders" in shown.text and list(shown.buttons) == [
        "Apply despite the problems"
    ]
    shown.press("Apply despite the problems", do="")
    assert "key_columns" not in jobs(world)["orders"]
    shown.press("Apply despite the problems")
    assert jobs(world)["orders"]["key_columns"] == "idd"


def test_another_encoding_is_chosen_with_a_control(world, visitor):
    world.job("orders")
    refused = upload(visitor, "job_name,owner\norders,Łódź\n".encode("cp1250"))
    assert refused.status == 422 and "--" not in refused.text
    refused.press("Read it again", encoding="cp1250").press("Apply these changes")
    assert jobs(world)["orders"]["owner"] == "Łódź"


@pytest.mark.parametrize(
    ("content", "name", "status"),
    [("job_name,lookback\norders,soon\n", "a.csv", 422), (b"PK\x03\x04", "a.xlsx", 422), ("", "a.csv", 400)],
)
def test_a_bad_upload_cannot_be_applied(visitor, content, name, status):
    shown = upload(visitor, content, name)
    assert shown.status == status and "Apply these changes" not in shown.buttons


def test_a_workbook_can_be_edited_and_uploaded_again(world, visitor):
    world.job("orders", owner="first")
    content = download(visitor)
    visitor.edit("orders").press("Save", lookback="3d")
    for owner in ("second", "third", "first"):
        shown = upload(visitor, edited_workbook(content, "orders", owner=owner), "mine.xlsx")
        assert "Someone else changed" not in shown.text
        assert "The file is applied" in shown.press("Apply these changes").text
        assert (jobs(world)["orders"]["owner"], jobs(world)["orders"]["lookback"]) == (owner, "3d")
    world.job("orders", owner="theirs")
    clash = upload(visitor, edited_workbook(content, "orders", owner="mine"), "mine.xlsx")
    assert "Nothing was changed" in clash.press("Apply these changes").text
    assert jobs(world)["orders"]["owner"] == "theirs"
