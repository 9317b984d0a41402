"""Two editors and a viewer at work, in a real browser."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from oceanload.control.database import now
from oceanload.model.runs import RunRequest
from oceanload.steps.opening import open_run
from support.browser import chromium, signing_in
from support.console import edited_workbook

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def sign_in(browser, orders):
    with signing_in(browser, orders.services) as sign_in:
        yield sign_in


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def test_add_a_table_correct_mistakes_run_it_and_see_the_rows(world, sign_in):
    page = sign_in("ana")
    page.goto("/")
    page.keyboard.press("Tab")
    expect(link(page, "Skip to the content")).to_be_focused()
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    link(page, "orders").click()
    expect(page.get_by_role("region", name="The source's columns")).to_contain_text("changed_at")
    expect(page.get_by_label("reconcile")).to_be_hidden()

    delta = page.get_by_label("delta_columns")
    delta.fill("change_at")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("change_at is not in orders (did you mean changed_at?)")
    expect(delta).to_have_attribute("aria-invalid", "true")
    delta.fill("changed_at")
    page.get_by_label("Full:").check()
    button(page, "Save").click()
    expect(page.get_by_role("status")).to_contain_text("not used by a full refresh")
    assert world.services.catalog().names("job_parameters") == []

    page.get_by_label("Delta:").check()
    page.get_by_label("filter", exact=True).fill("amount > 0")
    delta.press("Enter")
    expect(page.get_by_role("cell", name="<b>Bolt</b>")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("filter", exact=True)).to_have_value("amount > 0")
    expect(page.get_by_label("Delta:")).to_be_checked()
    button(page, "Save").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Saved.")

    button(page, "Run now").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Up to date")
    expect(page.get_by_role("region", name="Rows", exact=True)).to_contain_text("<b>Bolt</b>")
    assert world.rows("ODS.src_orders", "id, vendor") == [(1, "Acme"), (2, "<b>Bolt</b>")]
    viewer = sign_in("vic")
    viewer.goto("/job?name=src_orders")
    expect(viewer.get_by_role("main")).to_contain_text("In step 100% compared")
    assert "ODS.src_orders" in viewer.content() and "Acme" not in viewer.content()
    expect(viewer.get_by_role("button")).to_have_count(0)


def test_an_open_page_follows_a_run_keeps_the_focus_and_says_when_the_server_is_lost(world, sign_in):
    world.job("orders")
    open_run(world.services, world.services.catalog(), "orders", RunRequest(kind="resync"))
    page = sign_in("vic")
    page.goto("/job?name=orders")
    # The notice above links to the same run.
    in_table = page.get_by_role("region", name="Runs").get_by_role("link")
    in_table.focus()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Running")
    with world.services.control.writing() as connection:
        connection.execute("UPDATE job_state SET lease_expires_at = :past", past=now() - timedelta(hours=1))
    page.context.set_offline(False)
    expect(page.get_by_role("heading", level=1)).to_contain_text("Stalled")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_role("status")).to_contain_text("The resync of")
    expect(in_table).to_be_focused()


def test_an_action_applies_to_what_its_person_saw(world, sign_in):
    world.job("orders")
    for number in (1, 2):
        world.put("flow_steps", flow_name="f", step_no=number, action="sql", target="SELECT 1", tracking="external")
    ana, bo = sign_in("ana"), sign_in("bo")
    ana.goto("/flow?name=f")
    button(ana, "Run now").click()
    link(ana, "Set the status…").click()
    bo.goto(ana.url)
    for page, status in ((ana, "Completed"), (bo, "Failed")):
        page.get_by_label(status).check()
        button(page, "Set the status").click()
        expect(page.get_by_role("main")).to_contain_text("Awaits a status" if page is ana else "nothing left to do")
    expect(ana.get_by_role("region", name="The path it took").get_by_role("row").nth(2)).to_contain_text("Awaits")

    content = ana.request.get("/parameters.xlsx").body()
    bo.goto("/parameters/job_parameters/edit?key=orders")
    bo.get_by_text("Columns, types and masks").click()
    bo.get_by_label("masks").fill("iban:drop")
    bo.get_by_label("schedule").fill("manual")
    button(bo, "Save").click()
    expect(bo.get_by_role("status")).to_contain_text("Saved.")
    ana.goto("/parameters")
    file = {
        "name": "p.xlsx",
        "mimeType": "",
        "buffer": edited_workbook(content, "orders", owner="ana", schedule="weekly"),
    }
    ana.get_by_label("An xlsx or CSV file").set_input_files(file)
    button(ana, "Show the differences").click()
    expect(ana.get_by_role("region", name="Clashes")).to_contain_text("by bo@example.com on")
    button(ana, "Apply these changes").dblclick()
    expect(ana.get_by_role("status")).to_contain_text("The file is applied")
    row = world.services.catalog().find("job_parameters", "orders")
    assert (row["owner"], row["masks"], row["schedule"]) == ("ana", "iban:drop", "manual")


def fits(page):
    """A page's text can be found before its style sheet has arrived, so this waits for the whole page."""
    page.wait_for_load_state()
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_a_group_is_run_by_keyboard_on_a_phone_and_its_failures_have_one_cause(world, sign_in):
    world.put("job_groups", name="purchasing")
    for name in ("orders", "vendors", "invoices"):
        world.job(name, parent_group="purchasing")
    page = sign_in("ana", width=390)
    page.goto("/runs")
    page.get_by_label("The group to run").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("region", name="What it runs")).to_contain_text("vendors")
    world.job("invoices", enabled="false")
    world.job("items", parent_group="purchasing")
    button(page, "Run").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("nothing was started")
    button(page, "Run").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("purchasing Failed")
    expect(page.locator(".notice.bad")).to_have_count(1)
    expect(page.locator(".notice.bad")).to_contain_text("2 jobs: items, vendors")
    assert fits(page) and world.rows("ODS.orders", "id") == [(1,), (2,)]

    viewer = sign_in("vic", width=390)
    viewer.goto("/runs")
    expect(viewer.get_by_role("region", name="Runs")).to_contain_text("2 jobs, such as items")
    expect(viewer.get_by_role("button")).to_have_count(0)
    assert fits(viewer) and viewer.goto("/start?group=purchasing").status == 403


def test_on_a_phone_a_bad_load_is_seen_traced_and_undone_by_keyboard(world, sign_in):
    world.job("orders")
    world.load("orders")
    world.source("UPDATE orders SET amount = 0")
    page = sign_in("ana", width=390)
    page.goto(f"/runs/{world.load('orders').run_id}")
    changes = page.get_by_role("region", name="What changed")
    expect(changes.locator(".changed")).to_have_text(["120 → 0", "80 → 0"])
    assert fits(page)
    changes.focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("region", name="Its past")).to_contain_text("120 → 0")
    page.get_by_label("id", exact=True).fill("one")
    page.get_by_label("id", exact=True).press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot be read as integer")
    expect(page.get_by_label("id", exact=True)).to_be_focused()

    page.goto("/actions/undo?job=orders")
    world.source("UPDATE orders SET amount = 7 WHERE id = 1")
    world.load("orders")
    button(page, "Undo").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was undone")
    expect(page.locator(".changed")).to_have_text(["7 → 0"])
    assert fits(page)
    button(page, "Undo").press("Enter")
    expect(page.get_by_role("region", name="Runs")).to_contain_text("Undone")
    assert world.rows("ODS.orders", "amount") == [(0,), (0,)]


def test_a_phone_shows_whole_words_and_the_focused_control(world, sign_in):
    world.job("orders", owner="purchasing")
    world.put("flow_steps", flow_name="f", step_no=1, action="sql", target="SELECT * FROM a_table_that_is_not_there")
    world.job("orders", owner="the accounts payable team")
    page = sign_in("ana", width=390)

    def assert_fits(text):
        expect(page.locator(text).first).to_be_visible()
        assert fits(page)
        assert page.locator(text).first.bounding_box()["width"] > 250

    page.goto("/flow?name=f")
    button(page, "Run now").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Failed")
    for address, text in (("/flows", ".remark.bad"), ("/audit", ".cells dd"), ("/job?name=orders", ".cells dd")):
        page.goto(address)
        assert_fits(text)
    page.goto("/parameters")
    file = {"name": "p.csv", "mimeType": "", "buffer": b"job_name,owner\norders,somebody else entirely\n"}
    page.get_by_label("An xlsx or CSV file").set_input_files(file)
    button(page, "Show the differences").click()
    assert_fits(".cells dd")

    page.goto("/parameters/job_parameters/edit?key=orders")
    on_top = """() => {
        const box = document.activeElement.getClientRects()[0];
        return document.activeElement.contains(document.elementFromPoint(box.x + box.width / 2, box.bottom - 3));
    }"""
    page.get_by_label("connection", exact=True).focus()
    for _ in range(20):
        page.keyboard.press("Tab")
        assert page.evaluate(on_top), page.evaluate("document.activeElement.outerHTML")
