"""What is particular to workbooks, JSON Lines and Parquet."""

import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oceanload.runtime.errors import ParameterError
from support.files import write_workbook


def test_a_workbooks_cells_become_exact_text(drop):
    cells = [7, 0.1 + 0.7, 1e-7, date(2024, 1, 31), datetime(2024, 1, 31, 8, 5), time(8, 5), timedelta(hours=30), True]
    path = write_workbook(drop.folder / "a.xlsx", {"s": [["Title"], [], list("abcdefgh"), [], cells], "empty": []})
    book = openpyxl.load_workbook(path)
    book["s"]["A5"].number_format = "00000"
    book.save(path)
    texts = ("00007", "0.8", "0.0000001", "2024-01-31", "2024-01-31 08:05:00", "08:05:00", "30:00:00", "true")
    assert (drop.rows(), drop.lines()) == ([texts], {5: None})


def test_several_sheets_need_a_choice(drop):
    write_workbook(drop.folder / "a.xlsx", {"Jan": [["a"], [1]], "Feb": [["a"], [2]]})
    with pytest.raises(ParameterError, match=r"Jan, Feb\. Set sheet"):
        drop.rows()
    assert drop.rows(sheet="feb") == [("2",)]


def test_a_formula_without_a_result_is_not_null(drop):
    write_workbook(drop.folder / "a.xlsx", {"s": [["a", "b"], [1, "=A2*2"], [2, None]]})
    assert drop.load() == ([("2", None)], ["has a formula with no saved result in B2 (open and save the workbook)"])


def test_a_sheet_that_understates_its_size_is_read_whole(drop, tmp_path):
    honest = write_workbook(tmp_path / "a.xlsx", {"s": [["a", "b"], [1, 2], [3, 4]]})
    with zipfile.ZipFile(honest) as source, zipfile.ZipFile(drop.folder / "a.xlsx", "w") as copy:
        assert b"A1:B3" in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"A1:B3", b"A1:A2"))
    assert drop.rows() == [("1", "2"), ("3", "4")]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.jsonl", "a.xls"])
def test_a_file_that_is_not_what_its_name_says(drop, name):
    drop.put(name, b"\xd0\xcf\x11\xe0 something else")
    with pytest.raises(ParameterError, match=name):
        drop.rows()


def test_json_keeps_digits_and_nesting(drop):
    drop.put("a.jsonl", '{"a": 0.10000000000000000001, "b": {"x": [1.50, "é", null]}}\n\n{"c": true, "a": ""}\n')
    assert drop.rows() == [("0.10000000000000000001", '{"x": [1.50, "é", null]}', None), ("", None, "true")]
    assert drop.lines() == {1: None, 3: None}


@pytest.mark.parametrize("bad", ['{"a": 1', "[1]", '{"a": 1, "a": 2}', '{"a": "\\ud800"}', '{"a":' + "[" * 9999])
@pytest.mark.usefixtures("deep_recursion")
def test_a_bad_json_line_is_rejected(drop, bad):
    drop.put("a.jsonl", f'{{"a": 1}}\n{bad}\n{{"a": 3}}\n')
    assert [reason is None for reason in drop.lines().values()] == [True, False, True]


def test_a_json_field_that_comes_late_is_not_dropped(drop):
    drop.put("a.jsonl", '{"a": 1}\n' * 10_000 + '{"a": 2, "b": 3}\n')
    assert "column_names" in drop.lines()[10_001]
    assert drop.rows(column_names=["b"])[-1] == ("2", "3")


def test_parquet_types_that_a_warehouse_lacks(drop):
    columns = {
        "big": pa.array([2**64 - 1, 0], pa.uint64()),
        "list": pa.array([[1, 2], None]),
        "code": pa.array(["a", "b"]).dictionary_encode(),
        "at": pa.array([1000, 1001], pa.timestamp("ns")),
    }
    pq.write_table(pa.table(columns), drop.folder / "a.parquet")
    at = datetime(1970, 1, 1, 0, 0, 0, 1)
    assert drop.rows() == [(Decimal(2**64 - 1), "[1, 2]", "a", at), (Decimal(0), None, "b", at)]


def test_parquet_files_of_different_types_are_widened(drop):
    pq.write_table(pa.table({"n": [1], "x": pa.nulls(1)}), drop.folder / "a.parquet")
    pq.write_table(pa.table({"n": [Decimal("2.5")], "x": [3]}), drop.folder / "b.parquet")
    assert drop.rows() == [(Decimal(1), None), (Decimal("2.5"), 3)]


@pytest.mark.parametrize("value", [pa.scalar(0), pa.scalar(0.5), pa.scalar(None, pa.int64())])
def test_parquet_numbers_count_towards_what_a_file_unpacks_to(drop, value):
    part = pa.table({"n": pa.repeat(value, 4_000_000)})
    with pq.ParquetWriter(drop.folder / "a.parquet", part.schema, compression="zstd") as writer:
        for _ in range(10):
            writer.write_table(part, row_group_size=len(part))
    with pytest.raises(ParameterError, match="unpacks to more than 256 MB"):
        drop.rows()
