"""`check` tells a party which of its rows an analysis would single out."""

import numpy as np
import pytest
import statsmodels.api as sm

from consortium import Consortium
from support import clinic, command, divided, result_of, saved

LINEAR = ["--model", "linear", "--formula"]
STUDY = """
format = "unpooled-study"
version = 2

[[analysis]]
name = "all"
model = "describe"
features = ["age"]

[[analysis]]
name = "measured"
model = "describe"
features = ["age"]
where = "bmi > 0"
"""


def found_in(folder, frame, *options):
    """Each finding's rows, by their places in the frame, with its cause."""
    findings = result_of("check", *saved(folder, frame), *options)["singled_out"]
    return [
        ([int(row.removeprefix("line ")) - 2 for row in one["rows"]], one["cause"], one["refuses"])
        for one in findings
    ]


def changed(column, rows, value, rest=None):
    frame = clinic() if rest is None else clinic().assign(**{column: rest})
    frame.loc[rows, column] = value
    return frame


def test_an_ordinary_table_has_none(tmp_path):
    assert found_in(tmp_path, clinic(), *LINEAR, "pulse ~ age * ward + bmi") == []
    assert "stand out" not in command("check", tmp_path / "a.csv", *LINEAR, "pulse ~ age").stdout


@pytest.mark.parametrize(
    ("frame", "formula", "rows", "cause", "refuses"),
    [
        (changed("ward", [3, 9], "attic"), "pulse ~ ward", [3, 9], '"ward" is "attic"', False),
        (changed("flag", [7], 1, 0), "pulse ~ flag + age", [7], '"flag" is not 0', False),
        (changed("bmi", [11], 2600), "pulse ~ bmi", [11], 'dominates "bmi"', False),
        (changed("pulse", [12], 7200), "pulse ~ bmi", [12], 'the outcome "pulse"', True),
        (changed("bmi", [5], 26.001), "pulse ~ I(1 / (bmi - 26.0011))", [5], "leverage", False),
    ],
)
def test_each_cause_is_found_on_its_line(tmp_path, frame, formula, rows, cause, refuses):
    frame = frame.assign(bmi=frame.bmi.replace(26.0, 26.1))
    (finding,) = found_in(tmp_path, frame, *LINEAR, formula)
    assert (finding[0], finding[2]) == (rows, refuses) and cause in finding[1]
    assert found_in(tmp_path, frame, *LINEAR, formula, "--min-count", 1) == []


def test_a_column_that_few_rows_fill(tmp_path):
    frame = changed("lab", [1, 2], [3.5, 4.5], np.nan)
    assert [rows for rows, *_ in found_in(tmp_path, frame, "--label", "y")] == [[1, 2]]


@pytest.mark.parametrize(
    "options", [[*LINEAR, "pulse ~ ward * y"], ["--model", "describe", "--by", "y"]]
)
def test_a_thin_cell_of_two_common_levels(tmp_path, options):
    frame = clinic()
    cell = frame.index[(frame.ward == "east") & (frame.y == "well")]
    frame.loc[cell[2:], "y"] = "ill"
    ((rows, cause, _),) = found_in(tmp_path, frame, *options)
    assert rows == list(cell[:2]) and "combination" in cause


def test_leverage_counts_the_offset_as_a_column(tmp_path):
    frame = clinic().assign(years=lambda own: own.age / 10)
    frame.loc[30, "years"] += 1
    columns = sm.add_constant(frame[["age", "years"]])
    leverage = sm.OLS(frame.pulse, columns).fit().get_influence().hat_matrix_diag
    ((rows, _, refuses),) = found_in(tmp_path, frame, *LINEAR, "pulse ~ age", "--offset", "years")
    assert rows == list(np.flatnonzero(leverage > 0.9)) == [30] and refuses


@pytest.mark.parametrize("rows", [3, 11])
def test_a_tiny_site_gets_one_item(tmp_path, rows):
    ((listed, *_),) = found_in(tmp_path, clinic(rows), *LINEAR, "pulse ~ age * ward + y * bmi")
    assert listed == []


def test_the_rows_between_two_filters_with_a_study_or_a_plan(tmp_path):
    files = saved(tmp_path, *divided(changed("bmi", [4, 6], np.nan), 3))
    (study := tmp_path / "study.toml").write_text(STUDY)
    for options in (
        ["--study", study],
        ["--plan", Consortium(tmp_path, files, "--study", study).plan],
    ):
        analyses = result_of("check", files[0], *options)["analyses"]
        (finding,) = analyses["measured"]["singled_out"]
        assert finding["rows"] == ["line 6", "line 8"] and not analyses["all"]["singled_out"]
    said = " ".join(command("check", files[0], "--study", study).stdout.split())
    assert "measured: Lines 6 and 8:" in said and "Other parties' rows may cover these" in said
