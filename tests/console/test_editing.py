"""The form, the upload and the audit."""

import json
from datetime import date

import pytest

from oceanload.console import create_app
from oceanload.control.audit import entries
from oceanload.control.tables import PARAMETER_TABLES
from oceanload.operate.flows import local
from oceanload.operate.flows.start import Start
from support.console import Visitor, upload


def row(world, name="orders"):
    return world.services.catalog().find("job_parameters", name)


def test_a_picked_table_is_proposed_previewed_with_masks_and_saved(world, visitor):
    form = visitor.get("/add").follow("orders")
    assert (form.fields["cell.key_columns"], form.fields["cell.delta_columns"]) == ("id", "changed_at")
    checked = form.press("Check and preview", masks="iban:drop", filter="amount > 100")
    assert "SELECT" in checked.text and "> 100" in checked.text and "Acme" in checked.text
    assert "BE6853" not in checked.html and "Bolt" not in checked.html
    assert row(world, "src_orders") is None
    assert "Saved" in checked.press("Save").text
    assert row(world, "src_orders")["masks"] == "iban:drop"
    assert "has a job already" in visitor.get("/add").follow("orders").text


def test_a_preview_shows_hashes_and_rows_from_before_the_watermark(orders):
    orders.configure(mask_key="a key for hashing")
    orders.delta_job("orders", delta_columns="changed_at", masks="iban:hash")
    orders.load("orders")
    checked = Visitor(create_app(orders.services).test_client()).edit("orders").press("Check and preview")
    assert "WHERE" in checked.text and "BE6853" not in checked.html
    assert all(hashed in checked.text for (hashed,) in orders.rows("ODS.orders", "iban"))


def test_files_are_previewed_too(world, visitor):
    (world.folder / "drop").mkdir()
    (world.folder / "drop" / "prices_1.csv").write_text("item,price\nbolt,3\nnut,4\n")
    world.put("connections", name="drop", url=(world.folder / "drop").as_uri())
    form = visitor.get("/add", connection="drop", table="prices_*.csv")
    checked = form.press("Check and preview", filter="item = 'nut'")
    assert "written as SQL" in checked.text and "nut 4" in checked.text and "bolt" not in checked.text


@pytest.mark.parametrize(
    ("column", "text", "said", "overruled"),
    [
        ("key_columns", "idd", "did you mean id?", True),
        ("source_table", "order", "did you mean orders?", True),
        ("filter", "1=1; DROP TABLE orders", "one SQL condition", True),
        ("filter", "id IN (SELECT id FROM absent)", "refused the query", True),
        ("key_columns", "plant", "share the key plant = 1000", True),
        ("follow_up", "nothing", "there is no job, group or flow nothing", True),
        ("schedule", "weeky", "did you mean weekly?", True),
        ("lookback", "soon", "Fix lookback", False),
        ("source_table", "", "is blank", False),
    ],
)
def test_a_mistake_is_explained_at_its_field(world, visitor, column, text, said, overruled):
    world.source("ALTER TABLE orders ADD plant TEXT DEFAULT '1000'")
    world.job("orders")
    before = row(world)
    refused = visitor.edit("orders").press("Save", **{column: text})
    assert (refused.status, refused.fields[f"cell.{column}"], row(world)) == (422, text, before)
    assert said in refused.text and refused.invalid == [column] and refused.links[f"Go to {column}"] == f"#{column}"
    assert ("Save despite the problems" in refused.buttons) == overruled
    refused.press("Save", do="force")
    assert (row(world) != before) == overruled


def test_two_editors_do_not_overwrite_each_other(world, visitor):
    world.job("orders", filter="id > 0\r\nAND id < 9")
    first, second, third = (visitor.edit("orders") for _ in range(3))
    first.press("Save", owner="ana")
    second.press("Save", lookback="3d")
    assert [row(world)[c] for c in ("owner", "lookback", "filter")] == ["ana", "3d", "id > 0\r\nAND id < 9"]
    clash = third.press("Save", owner="bo", do="force")
    assert "owner was changed to ana by " in clash.text and row(world)["owner"] == "ana"
    clash.press("Save")
    assert (row(world)["owner"], row(world)["lookback"]) == ("bo", "3d")


def test_a_new_row_never_replaces_one_and_a_deleted_one_is_noticed(world, visitor):
    world.job("orders", owner="ana")
    assert "exists already" in visitor.edit().press("Save", job_name="ORDERS", connection="src", source_table="x").text
    form, asked = visitor.edit("orders"), visitor.edit("orders").follow("Delete…")
    world.job("orders", lookback="1d")
    assert asked.press("Delete").status == 409
    form.follow("Delete…").press("Delete")
    noticed = form.press("Save", owner="bo")
    assert "orders was deleted by " in noticed.text and row(world) is None
    noticed.press("Save")
    assert row(world)["owner"] == "bo"


def test_of_two_rows_that_differ_in_letter_case_the_chosen_one_is_deleted(world, visitor):
    world.job("orders")
    with world.services.control.writing() as connection:
        connection.execute("INSERT INTO job_parameters (job_name) VALUES ('ORDERS')")
    assert "Delete one of them" in visitor.edit("ORDERS").press("Save", owner="ana").text
    visitor.edit("ORDERS").follow("Delete…").press("Delete")
    assert world.services.catalog().names("job_parameters") == ["orders"]


def test_a_schedule_shows_its_firings_before_and_after_it_is_saved(visitor):
    form = visitor.get("/schedules").follow("Add a schedule")
    assert "Fix cron" in form.press("Save", name="nightly", cron="61 2 * * *").text
    checked = form.press("Check and preview", name="nightly", cron="30 11 * * *", timezone="Asia/Tokyo")
    assert checked.text.count(" 02:30 ") == 5
    assert checked.press("Save").text.count(" 02:30 ") == 3


def test_a_row_with_a_key_of_two_columns(world, visitor):
    world.job("orders")
    form = visitor.edit(table="job_checks")
    assert "no job order" in form.press("Save", job_name="order", name="c", kind="not_null", columns="id").text
    listed = form.press("Save", job_name="orders", name="filled", kind="not_null", columns="vendor")
    form = listed.follow("filled")
    misspelt = form.press("Save", columns="amoun")
    assert "did you mean amount" in misspelt.text and misspelt.invalid == ["columns"]
    for condition in ("amoun > 0", "vendor + 1 > 0"):
        assert form.press("Save", kind="condition", argument=condition).invalid == ["argument"]
    world.put("job_checks", job_name="orders", name="filled", columns="amoun")
    of_the_job = visitor.edit("orders").press("Check and preview")
    assert "did you mean amount" in of_the_job.text and of_the_job.invalid == []


def test_save_shows_the_warnings_once_before_it_saves(world, visitor):
    world.job("orders")
    warned = visitor.edit("orders").press("Save", delta_columns="changed_at")
    assert "not used by a full refresh" in warned.text and "delta_columns" not in row(world)
    assert "Saved" in warned.press("Save").text and row(world)["delta_columns"] == "changed_at"
    assert "Saved" in visitor.edit("orders").press("Save", additional_filter="incremental").text


def test_the_form_lists_the_sources_columns_and_opens_while_the_source_is_down(world, visitor):
    world.job("orders")
    form = visitor.edit("orders")
    assert "5 columns in the source id integer key" in form.text.replace("key", " key").replace("  ", " ")
    assert "property.delimiter" not in form.fields
    (world.folder / "source.db").unlink()
    assert "columns cannot be shown" in visitor.edit("orders").text


def test_a_files_layout_has_fields_and_an_ambiguous_date_is_marked_there(world, visitor):
    (world.folder / "drop").mkdir()
    (world.folder / "drop" / "days.csv").write_text("id;day\n1;01/02/2026\n")
    world.put("connections", name="drop", url=(world.folder / "drop").as_uri())
    world.job("days", connection="drop", source_table="days.csv", custom_properties='{"quote": "", "delimiter": ";"}')
    form = visitor.edit("days")
    assert form.fields["property.delimiter"] == ";"
    doubted = form.press("Save", column_types="day:date")
    assert "two ways" in doubted.text and doubted.invalid == ["custom_properties"]
    doubted.press("Save", **{"property.date_format": "%d/%m/%Y"})
    assert json.loads(row(world, "days")["custom_properties"]) == {
        "quote": "",
        "delimiter": ";",
        "date_format": "%d/%m/%Y",
    }
    world.load("days")
    assert world.rows("ODS.days", "day") == [(date(2026, 2, 1),)]


def test_sending_a_form_twice_succeeds_twice_and_changes_once(world, visitor):
    def twice(page, button, **typed):
        count = len(entries(world.services.control, "", 100))
        assert all('class="notice good"' in page.press(button, **typed).html for _ in range(2))
        assert len(entries(world.services.control, "", 100)) == count + 1

    twice(visitor.get("/add").follow("orders"), "Save")
    twice(visitor.edit("src_orders"), "Save", owner="ana")
    twice(visitor.get("/audit").follow("Undo…"), "Undo")
    twice(upload(visitor, "job_name,owner\nsrc_orders,bo\n"), "Apply these changes")
    twice(visitor.edit("src_orders").follow("Delete…"), "Delete")


def test_a_schedule_or_group_in_use_is_not_deleted_and_no_group_contains_itself(world, visitor):
    world.put("schedules", name="nightly", cron="0 2 * * *")
    undo = visitor.get("/audit").follow("Undo…")
    deletion = visitor.edit("nightly", table="schedules").follow("Delete…")
    world.put("job_groups", name="outer", schedule="nightly")
    world.put("job_groups", name="inner", parent_group="outer")
    world.job("orders", parent_group="inner")
    world.job("plain", source_table="orders")
    before = world.services.catalog().tables
    for refused in (deletion.press("Delete"), undo.press("Undo")):
        assert refused.status == 409 and "used by orders, the group outer" in refused.text
    assert "used by plain" in visitor.edit("weekly", table="schedules").follow("Delete…").text
    asked = visitor.edit("inner", table="job_groups").follow("Delete…")
    assert "used by orders" in asked.text and "Delete" not in asked.buttons
    circle = visitor.edit("outer", table="job_groups").press("Save", parent_group="inner", do="force")
    assert "orders could not run" in circle.text and circle.invalid == ["parent_group"]
    assert visitor.edit("outer", table="job_groups").press("Save", schedule="nighly").invalid == ["schedule"]
    assert "nothing starts orders" in visitor.edit("nightly", table="schedules").press("Save", enabled="false").text
    assert world.services.catalog().tables == before


def test_deleting_a_job_says_what_stays_and_takes_its_checks_along(world, visitor):
    world.job("orders")
    world.put("job_checks", job_name="orders", name="filled", kind="not_null", columns="id")
    world.put("flow_steps", flow_name="f", step_no=1, action="job", target="orders")
    world.load("orders")
    asked = visitor.edit("orders").follow("Delete…")
    assert all(words in asked.text for words in ("ODS.orders", "deleted with it: filled", "f: step 1"))
    asked.press("Delete")
    assert row(world) is None and world.services.catalog().tables["job_checks"] == []
    assert len(world.rows("ODS.orders")) == 2


def test_a_pattern_adds_the_jobs_that_were_listed_and_a_query_has_a_form(world, visitor):
    listed = visitor.get("/add/many", connection="src", tables="ord*", follow="erp")
    assert "1 job to add" in listed.text and world.services.catalog().names("job_parameters") == []
    world.source("CREATE TABLE order_lines (id INTEGER PRIMARY KEY)")
    again = listed.press("Add these jobs")
    assert again.status == 409 and "2 jobs to add" in again.text
    again.press("Add these jobs")
    assert [job["parent_group"] for job in world.services.catalog().tables["job_parameters"]] == ["erp", "erp"]
    form = visitor.get("/add").follow("Write a query")
    checked = form.press("Check and preview", job_name="big", source_query="SELECT id, vendor FROM orders WHERE id = 1")
    assert "cannot be shown" not in form.text and form.fields["cell.source_query"] == ""
    assert "1 Acme" in checked.text and "Saved" in checked.press("Save").text


def test_operators_tables_are_closed_to_the_form_the_upload_and_undo(world, visitor):
    world.put("connections", name="src", max_reads=2)
    before, token = world.services.catalog().tables, visitor.edit().fields["token"]
    for name in (name for name, table in PARAMETER_TABLES.items() if not table.analysts_may_edit):
        for page in ("edit", "delete?key=src"):
            assert visitor.post(f"/parameters/{name}/{page}", {"token": token, "was": "null"}).status == 403
    shown = upload(visitor, "name,url\nnew,sqlite:///other.db\n", "connections.csv")
    assert shown.status == 422 and "Only an operator changes connections" in shown.text
    (change,) = entries(world.services.control, "", 1)
    assert visitor.post(f"/audit/{change.id}/undo", {"token": token}).status == 403
    assert world.services.catalog().tables == before


def test_the_audit_names_the_editor_and_undoes_an_edit_made_in_sql(world, visitor):
    world.job("orders")
    visitor.edit("orders").press("Save", owner="ana")
    with world.services.control.writing() as connection:
        connection.execute("UPDATE job_parameters SET owner = 'bo'")
    in_sql, in_form = entries(world.services.control, "orders", 2)
    assert in_sql.person is None and in_form.person not in (None, "command line")
    asked = visitor.get("/audit", q="orders").follow("Undo…")
    assert "ana → bo" in asked.text and row(world)["owner"] == "bo"
    assert "bo → ana" in asked.press("Undo").text and row(world)["owner"] == "ana"
    world.job("orders", owner="cy")
    assert asked.press("Undo").status == 409


@pytest.mark.parametrize(
    ("field", "text"),
    [("date_format", "DD/MM/YYYY"), ("delimiter", "semicolon"), ("encoding", "ansi-x"), ("decimal_mark", "comma")],
)
def test_a_mistake_in_a_files_layout_is_marked_at_its_own_field(world, visitor, field, text):
    (world.folder / "drop").mkdir()
    (world.folder / "drop" / "days.csv").write_text("id;day\n1;2026-01-02\n")
    world.put("connections", name="drop", url=(world.folder / "drop").as_uri())
    world.job("days", connection="drop", source_table="days.csv", custom_properties='{"header_row": 1}')
    refused = visitor.edit("days").press("Save", **{f"property.{field}": text})
    assert refused.invalid == [field] and refused.fields[f"property.{field}"] == text
    assert f"property.{field}" in refused.press("Save", masks="day", connection="dorp").fields
    refused.press("Save despite the problems")
    assert visitor.edit("days").fields[f"property.{field}"] == text


def test_a_new_mistake_is_shown_before_it_can_be_overruled(world, visitor):
    world.job("orders")
    refused = visitor.edit("orders").press("Save", key_columns="idd")
    again = refused.press("Save despite the problems", schedule="weeky")
    assert "did you mean weekly?" in again.text and "key_columns" not in row(world)
    again.press("Save despite the problems")
    assert (row(world)["key_columns"], row(world)["schedule"]) == ("idd", "weeky")


def test_a_deleted_job_stays_away_and_comes_back_whole(world, visitor):
    visitor.get("/add/many", connection="src", tables="*", follow="erp").press("Add these jobs")
    world.put("job_checks", job_name="src_orders", name="filled", kind="not_null", columns="id")
    before = world.services.catalog().tables
    asked = visitor.edit("src_orders").follow("Delete…")
    assert "added to its exclude_tables" in asked.text
    asked.press("Delete")
    local.run(world.services, Start(("erp",)))
    assert world.services.catalog().names("job_parameters") == []
    undo = visitor.get("/audit", q="job_parameters").follow("Undo…")
    assert "Its check filled comes back" in undo.text
    assert all("Undone." in undo.press("Undo").text for _ in range(2))
    assert world.services.catalog().tables == before

    visitor.get("/audit", q="job_parameters").follow("Undo…").press("Undo")
    local.run(world.services, Start(("erp",)))
    assert world.services.catalog().tables["job_parameters"] == world.services.catalog().tables["job_checks"] == []


def test_a_job_and_a_group_cannot_share_a_name(world, visitor):
    world.put("job_groups", name="erp")
    world.job("orders")
    job = visitor.edit().press("Save", job_name="ERP", connection="src", source_table="orders", do="force")
    group = visitor.edit(table="job_groups").press("Save", name="orders")
    assert (job.invalid, group.invalid) == (["job_name"], ["name"]) and "only the job could be run" in job.text
    assert upload(visitor, "job_name,connection,source_table\nerp,src,orders\n").status == 422
