"""`--out X.xlsx` writes a workbook in which text stays text. calamine reads it back."""

import csv
import zipfile

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from support import command, result_of, saved
from unpooled import InputError
from unpooled.evaluation.predictions import save_table

BANDS = ["5-9", "10-14", "=1+1"]


def cells_of(path):
    return CalamineWorkbook.from_path(str(path)).get_sheet_by_index(0).to_python()


@pytest.fixture
def described(tmp_path):
    frame = pd.DataFrame({"band": np.random.default_rng(0).permutation(np.repeat(BANDS, 40))})
    files = saved(tmp_path, frame[:60], frame[60:])
    study = ["--model", "describe", "--privacy", "basic"]
    command("simulate", *files, *study, "--out", tmp_path / "model.json")
    return tmp_path / "model.json"


def test_levels_stay_text_and_counts_stay_numbers(described, tmp_path):
    assert not result_of("show", described, "--out", tmp_path / "table.XLSX")["warnings"]
    rows = cells_of(tmp_path / "table.XLSX")
    for band in BANDS:
        (row,) = (row for row in rows if band in row)
        assert 40 in row
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "table.XLSX").read("xl/worksheets/sheet1.xml")


def test_csv_runs_no_formula_and_warns_of_bands(described, tmp_path):
    (warning,) = result_of("show", described, "--out", tmp_path / "table.csv")["warnings"]
    assert "for a date" in warning and ".xlsx" in warning
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"5-9", "10-14", "'=1+1"} <= cells and "=1+1" not in cells


def test_odd_text_comes_back_as_it_was(tmp_path):
    texts = ["007", "#N/A", "_x0041_", "<b> & é 表", " padded ", "TRUE", "@SUM(A1)", "a\uffffb"]
    save_table(tmp_path / "t.xlsx", {"=name": [*texts, "\x07"], "n": [0.1] * 7 + [np.inf, None]})
    head, *rows = cells_of(tmp_path / "t.xlsx")
    assert head == ["=name", "n"]
    assert [row[0] for row in rows[:7]] == texts[:7] and rows[8][0] == "\\x07"
    assert [row[1] for row in rows] == [0.1] * 7 + ["inf", ""]


def test_predictions_can_be_a_workbook_too(tmp_path):
    frame = pd.DataFrame({"code": [f"{k:03}-1" for k in range(40)], "x": np.arange(40) % 7})
    files = saved(tmp_path, (frame := frame.assign(y=2 * frame.x + np.arange(40) % 2))[:20], frame)
    study = ["--model", "linear", "--formula", "y ~ x", "--privacy", "basic"]
    command("simulate", *files, *study, "--out", model := tmp_path / "model.json")
    command("predict", model, files[1], "--keep", "code", "--out", tmp_path / "p.xlsx")
    _, *rows = cells_of(tmp_path / "p.xlsx")
    assert [row[0] for row in rows] == frame.code.tolist()
    expected = result_of("predict", model, files[1])["prediction"]
    np.testing.assert_allclose([row[1] for row in rows], expected, 1e-12)


def test_a_table_that_no_sheet_holds_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"ends in \.csv"):
        save_table(tmp_path / "t.xlsx", {"n": [0] * 2**20})
    assert not list(tmp_path.iterdir())
