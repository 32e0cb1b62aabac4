"""A site with its own names, codes and units gives the result of the clean table."""

import random

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from consortium import Consortium
from regression_oracles import pooled_glm
from support import (
    DECLARED,
    DP,
    HEART,
    SAMPLES,
    clinic,
    command,
    divided,
    error_of,
    heart_files,
    result_of,
    saved,
)
from unpooled.models.plan_file import load_plan
from unpooled.runs.source import Source
from unpooled.schema.party_table import read_for_study
from unpooled.study.base import Study
from unpooled.study.mapping import MappedColumn, SiteMapping, read_mapping, write_mapping
from unpooled.supernode.config import joining_of
from unpooled.tables.options import ReadOptions

HEAD = 'format = "unpooled-mapping"\nversion = 1\n[columns]\n'
CLINIC = """
age = { from = "Monate", times = 0.08333333333333333 }
ward = { from = "Station", levels = { O = "east", N = "north", W = "west" } }
y = { from = "Befund", levels = { 1 = "well", 2 = "ill" } }
"""
ODDS = ["--model", "logistic", "--formula", "y ~ age + bmi + ward", "--positive", "ill"]
BASIC = ["--privacy", "basic"]


def mapping(folder, lines=CLINIC):
    (path := folder / "site.toml").write_text(HEAD + lines, "utf-8")
    return path


def in_german(frame):
    own = {"age": frame.age * 12, "ward": frame.ward.map({"east": "o", "north": "N", "west": "W"})}
    own["y"] = frame.y.map({"well": 1, "ill": 2})
    return frame.assign(**own).rename(columns={"age": "Monate", "ward": "Station", "y": "Befund"})


def estimates(result):
    return pd.DataFrame(result["intervals"]).set_index("name").estimate


def assert_pooled(result, frame):
    expected = pooled_glm(frame.assign(y=1 * (frame.y == "ill")), "logistic", ODDS[3])
    gaps = (estimates(result)[expected.index] - expected.estimate).abs()
    assert (gaps < 0.01 * expected.error).all()


def test_heart_with_one_hospital_renamed_recoded_and_in_other_units(data_dir, tmp_path):
    files = heart_files(data_dir)
    frames = [pd.read_csv(path, names=HEART.split(","), na_values="?") for path in files]
    own = frames[1]
    pd.DataFrame(
        {
            "Befund": own.num.map({0: "gesund", 1: "krank"}),
            "Geschlecht": own.sex.map({0: "w", 1: "M"}),
            "Alter (Monate)": own.age * 12,
            "Schmerz": own.cp.map({1: "typisch", 2: "atypisch", 3: "anderer", 4: "keiner"}),
            "Blutdruck kPa": (own.trestbps / 7.50062).fillna(-9),
            "thalach": own.thalach,
        }
    ).to_csv(tmp_path / "budapest.csv", index=False, sep=";", decimal=",")
    site = mapping(
        tmp_path,
        """
        num = { from = "Befund", levels = { gesund = 0, krank = 1 } }
        sex = { from = "Geschlecht", levels = { w = 0, m = 1 } }
        age = { from = "Alter (Monate)", times = 0.08333333333333333 }
        cp = { from = "Schmerz", levels = { typisch = 1, atypisch = 2, anderer = 3, keiner = 4 } }
        trestbps = { from = "Blutdruck kPa", times = 7.50062, missing = [-9] }
        """,
    )
    formula = "num ~ age + sex + C(cp) + trestbps + thalach"
    study = ["--model", "logistic", "--formula", formula, "--positive", "1,2,3,4"]
    files[1] = tmp_path / "budapest.csv"
    found = result_of("simulate", *files, *study, "--columns", HEART, f"--mapping=budapest={site}")
    pooled = pd.concat(frames).assign(num=lambda f: 1 * (f.num > 0), cp=lambda f: f.cp.map(int))
    pooled = pooled.dropna(subset=["age", "sex", "trestbps", "thalach"])
    expected = pooled_glm(pooled, "logistic", formula)
    assert (found["privacy"], found["rows"]) == ("mpc", len(pooled))
    gaps = (estimates(found)[expected.index] - expected.estimate).abs()
    assert (gaps < 0.01 * expected.error).all()


@pytest.mark.parametrize("form", ["csv", "xlsx", "sav by codes", "sav by labels", "on disk"])
def test_a_mapped_file_gives_the_pooled_fit_and_predicts(tmp_path, form):
    frame = clinic()
    clean, other = saved(tmp_path, *divided(frame, 2))
    own, lines = in_german(divided(frame, 2)[0]), CLINIC
    path = tmp_path / f"bern.{form.split()[0].replace('on', 'csv')}"
    if path.suffix == ".sav":
        labels = {"Befund": {1: "gesund", 2: "krank"}}
        pyreadstat.write_sav(own, path, variable_value_labels=labels)
        if "labels" in form:
            lines = lines.replace("1 =", "Gesund =").replace("2 =", "krank =")
    else:
        (own.to_excel if form == "xlsx" else own.to_csv)(path, index=False)
    site, model = mapping(tmp_path, lines), tmp_path / "model.json"
    more = ["--memory", "1GB"] * (form == "on disk") + ["--mapping", f"bern={site}"]
    assert_pooled(result_of("simulate", path, other, *ODDS, *BASIC, *more, "--out", model), frame)
    for use in ("predict", "score"):
        assert result_of(use, model, path, "--mapping", site) == result_of(use, model, clean)


def test_predict_needs_no_source_of_the_label(tmp_path):
    clean, own = saved(tmp_path, clinic(), in_german(clinic()).drop(columns="Befund"))
    command("simulate", clean, *ODDS, "--out", model := tmp_path / "model.json")
    found = result_of("predict", model, own, "--mapping", mapping(tmp_path))
    assert found == result_of("predict", model, clean)


def test_one_party_of_a_split_file_is_mapped_and_keeps_its_lines(tmp_path):
    frame = clinic().assign(site=["a", "b"] * 120)
    own = frame.assign(age=frame.age * np.where(frame.site == "b", 10, 1))
    site = mapping(tmp_path, "age = { times = 0.1 }")
    options = [*ODDS, *BASIC, "--split-by", "site", "--mapping", f"b={site}"]
    assert_pooled(result_of("simulate", *saved(tmp_path, own), *options), frame)
    own.loc[7, "age"] = -10
    options[3] = "y ~ log(age)"
    assert "a.csv (b), line 9: " in error_of("simulate", *saved(tmp_path, own), *options)


def test_under_dp_each_mapped_cell_is_read_by_itself(tmp_path):
    own = in_german(clinic()).astype({"Monate": str})
    options = [*DP, *DECLARED, "--mapping", mapping(tmp_path)]
    assert result_of("check", *saved(tmp_path, own), *options)["refusals"] == []
    own.loc[3, "Monate"] = "600,5"  # with the other cells, this would prove a decimal comma
    said = error_of("check", *saved(tmp_path, own), *options)
    assert 'line 5, column "Monate": "600,5" has a decimal comma' in said


@pytest.mark.parametrize(
    ("column", "cell", "said"),
    [
        ("Station", "Süd", 'line 5, column "Station": SITE has no level for "Süd", in 1 row'),
        ("Monate", "4O", '"Monate": "4O" is not a number. Correct it, or list it under missing in'),
        ("Monate", "9000", 'column "Monate" (mapped to "age"), in 1 row: the cell is outside'),
        ("Monate", "999", 'line 5, column "Monate": the study reads 999 as a missing cell'),
    ],
)
def test_a_fault_is_found_in_the_sites_own_file_and_the_cure_works(tmp_path, column, cell, said):
    (study := tmp_path / "study.toml").write_text(
        """format = "unpooled-study"\nversion = 2\n[columns]
        age = { kind = "number", range = [0, 110], missing = ["999"] }
        ward = { kind = "category", levels = ["east", "north", "west"] }
        [[analysis]]\nname = "all"\nmodel = "describe"\nfeatures = ["age", "ward"]"""
    )
    own = in_german(clinic()).astype(str)
    own.loc[3, column] = cell
    arguments = ["check", *saved(tmp_path, own), "--study", study, "--mapping"]
    site = mapping(tmp_path)
    assert said.replace("SITE", str(site)) in error_of(*arguments, site)
    cured = CLINIC.replace(f'"{column}",', f'"{column}", missing = ["{cell}"],')
    columns = result_of(*arguments, mapping(tmp_path, cured))["columns"]
    assert sum(own["missing"] or 0 for own in columns) == 1


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("", "maps no column"),
        ('age = { from = "Monat" }', 'has no such column. If it is "Monate", give that under from'),
        ('age = { from = "x" }', 'Give it one of "Monate", "bmi"'),
        ('Monate = { from = "age" }', "Are they swapped?"),
        ('age = "Monate"', 'as in age = { from = "Alter" }'),
        ('age = { form = "Monate" }', 'Did you mean "from"?'),
        ('a.ge = { from = "Monate" }', "A name with a full stop goes in quotes"),
        ('bmi = { times = "2" }', "times must be a number"),
        ("bmi = { times = nan }", "times must be a number"),
        ("bmi = { times = 0 }", "would erase the column"),
        ('bmi = { times = 2, levels = { a = "b" } }', "Keep one kind"),
        ('bmi = { levels = ["a"] }', "levels gives the study's level for each"),
        ('bmi = { levels = { a = "" } }', "is empty"),
        ('bmi = { levels = { a = "x", A = "y" } }', '"a" and "A" are one code'),
        ('bmi = {}\nBMI = { from = "pulse" }', "which name one column"),
        ("bmi = {}\n[more]", 'has "more" outside [columns]'),
        ("bmi = {", "is not valid TOML"),
    ],
)
def test_a_faulty_mapping_is_told_its_fault(tmp_path, lines, said):
    (file,) = saved(tmp_path, in_german(clinic(3)))
    assert said in error_of("check", file, "--mapping", mapping(tmp_path, lines))


def test_simulate_wants_a_known_party_for_each_mapping(tmp_path):
    arguments = ["simulate", *saved(tmp_path, *divided(clinic(), 2)), *ODDS, "--mapping"]
    assert "takes PARTY=FILE" in error_of(*arguments, mapping(tmp_path))
    assert 'the parties are "a" and "b"' in error_of(*arguments, f"c={mapping(tmp_path)}")


def test_a_restart_refuses_a_changed_mapping(tmp_path):
    first, second = divided(clinic(), 2)
    run = Consortium(tmp_path, saved(tmp_path, in_german(first), second), *ODDS, *BASIC)
    site = ["--mapping", mapping(tmp_path)]
    run.step("a", *site)
    mapping(tmp_path, CLINIC.replace("0.08333333333333333", "0.08"))
    for given in (site, []):
        assert "The mapping of a.csv has changed" in run.step("a", *given, code=2).stderr
    mapping(tmp_path, f"# Only a comment is new.{CLINIC}")
    while run.step("b", code=(0, 75)).exit_code + run.step("a", *site, code=(0, 75)).exit_code:
        pass
    assert_pooled(result_of("show", tmp_path / "a/model.json"), clinic())


def test_a_flower_node_has_the_setting(tmp_path):
    run = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *ODDS, *BASIC)
    files = {"plan": run.plan, "key": "a.key", "data": "a.csv", "mapping": mapping(tmp_path)}
    joining, _ = joining_of({k: str(path) for k, path in files.items()}, load_plan(run.plan))
    assert joining.source.mapping == read_mapping(files["mapping"])


def test_a_mapping_does_not_make_a_table_a_new_one_for_the_ledger(tmp_path):
    (file,), site = saved(tmp_path, in_german(clinic())), read_mapping(mapping(tmp_path))
    assert Source(file, ReadOptions(), mapping=site).digest == Source(file, ReadOptions()).digest


def test_the_mapping_of_version_1(tmp_path):
    (file,) = saved(tmp_path, "Alter,Geschlecht,Monate,Fahrenheit\n40,W,2,98.6\n50,m,,999\n")
    site = read_mapping(SAMPLES / "mapping/v1.toml")
    table = read_for_study(file, Study(), ReadOptions(), mapping=site)
    assert {column.name: column.texts() for column in table.columns} == {
        "age": ["40", "50"],
        "sex": ["female", "male"],
        "days": ["60.875", ""],
        "celsius": ["37", ""],
    }


def test_any_mapping_that_is_written_reads_back(tmp_path):
    choose = random.Random(0)

    def text():
        return "x" + "".join(choose.choices("aÄ.= \"'\\\n#[{\u202e😀", k=choose.randrange(6)))

    for _ in range(100):
        missing = choose.choice([None, (), (text(), text())])
        recoded = MappedColumn(text(), {text(): text() for _ in range(3)}, missing=missing)
        scaled = MappedColumn(text(), times=10 ** choose.uniform(-20, 20), plus=choose.random())
        site = SiteMapping({text(): recoded, text(): scaled, text(): MappedColumn(text())})
        write_mapping(site, tmp_path / "site.toml")
        assert read_mapping(tmp_path / "site.toml") == site
