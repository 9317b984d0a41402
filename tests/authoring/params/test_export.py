"""An export imports back exactly, runs no formula and shows no password."""

import csv

import openpyxl
import pytest

from oceanload.authoring.params.export import export
from oceanload.control.parameters import write_rows
from oceanload.runtime.errors import ParameterError

TEXTS = ["=1+1", "+1", "-A", "@x", "'+', '-'", "' =x", "007", "1e5", 'a,b;"c"', "a\r\nb\rc\nd\x01e", "_x000D_", "日本"]
URL = "postgresql://etl:s3cret word@db/erp?sslpassword=hush"


def store(control, table, rows):
    with control.database.writing() as connection:
        write_rows(connection, table, rows)


@pytest.fixture
def awkward(control):
    store(control, "job_groups", [{"name": f"g{n}", "owner": text} for n, text in enumerate(TEXTS)])
    return control


@pytest.mark.parametrize("name", ["out", "out.xlsx", "job_groups.csv"])
def test_round_trip(awkward, name):
    before = awkward.catalog()
    export(before, awkward.folder / name)
    assert awkward.load(name).changes == []
    with awkward.database.writing() as connection:
        connection.execute("DELETE FROM job_groups")
    awkward.load(name)
    assert awkward.catalog() == before


def test_no_cell_is_a_formula(awkward):
    (path,) = export(awkward.catalog(), awkward.folder / "job_groups.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))] == []
    (path,) = export(awkward.catalog(), awkward.folder / "out.xlsx")
    cells = [cell for row in openpyxl.load_workbook(path)["job_groups"].rows for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s"}
    assert "=1+1" in [cell.value for cell in cells]


def test_a_masked_password_stays_as_it_is_stored(control):
    store(control, "connections", [{"name": "PF1", "url": URL}])
    (path,) = export(control.catalog(), control.folder / "connections.csv")
    text = path.read_text(encoding="utf-8-sig")
    assert "postgresql://etl:***@db/erp?sslpassword=***\n" in text
    control.load("connections.csv", text.replace("url\n", "url,max_reads\n").replace("***\n", "***,2\n"))
    assert control.rows("connections") == [{"name": "PF1", "url": URL, "max_reads": "2"}]
    for edited in (text.replace("@db", "@other"), text.replace("PF1", "PF2")):
        assert "masked" in control.compare("connections.csv", edited).problems[0]
    (change,) = control.compare("connections.csv", "name,url\nPF1,postgresql://etl:newer@db/erp\n").changes
    assert not any(secret in f"{change} {change.shown}" for secret in ("s3cret", "hush", "newer"))


def test_a_cell_too_long_for_excel_is_not_cut(control):
    store(control, "job_groups", [{"name": "g", "owner": "x" * 40_000}])
    with pytest.raises(ParameterError, match="too long for Excel"):
        export(control.catalog(), control.folder / "out.xlsx")
