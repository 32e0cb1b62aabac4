"""What agreement names under the disclosure check, and which columns it takes for identifiers."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from mpc.studies import Run, study
from support import clinic, command, divided, error_of, result_of, saved
from unpooled.errors import InputError
from unpooled.models.registry import make_study
from unpooled.protocols.agreement import agree
from unpooled.runs.simulation import Simulation
from unpooled.tables.frames import from_frame

PLAIN = {"model": "logistic", "features": ["age", "bmi"]}


def heard(run):
    """All that the first party has received in agreement."""
    inbox = run.simulation.network.links["p0"].inbox
    return b"".join(content for slot, content in inbox.items() if slot.tag in ("header", "names"))


def logged(run):
    return " ".join(sent.about for log in run.simulation.logs.values() for sent in log)


def failing(sites, match, **options):
    run = Run(sites, options)
    with pytest.raises(InputError, match=match):
        run()
    return run


def with_events(values, *counts):
    """Three sites, with so many rows of the second value."""
    sites = divided(clinic(), 3)
    return [
        site.assign(y=[values[1]] * count + [values[0]] * (len(site) - count))
        for site, count in zip(sites, counts, strict=True)
    ]


def test_record_numbers_as_the_label_are_named_only_without_the_check():
    frame = clinic().assign(y=[f"R{7000 + row}" for row in range(240)])
    options = {**PLAIN, "where": "age >= 82", "max_rounds": 1}
    theirs = frame[80:].query("age >= 82").y
    unchecked = heard(study(frame, **options, min_count=1))
    assert len(theirs) > 10 and all(number.encode() in unchecked for number in theirs)
    run = failing(divided(frame, 3), "no party holds this class in 5 rows", **options)
    assert b"R7" not in heard(run) and "R7" not in logged(run)


def test_beside_the_positive_value_no_other_is_named():
    frame = clinic().assign(y=np.where(clinic().y == "ill", 0, 4321))
    frame.loc[200:204, "y"] = 8765
    frame.loc[:159, "y"] = frame.y.mask((frame.y > 0) & (frame.index % 2 == 0), 8765)
    frame.loc[205:209, "y"] = 4321
    exact, checked = (study(frame, **PLAIN, positive=["0"], min_count=k) for k in (1, 5))
    for value in ("4321", "8765"):
        assert value.encode() in heard(exact)
        assert value.encode() not in heard(checked) and value not in logged(checked)
    assert checked.model.schema.label.classes == ("not 0", "0")
    slopes = [run.model.predictor.coefficients()[0] for run in (exact, checked)]
    np.testing.assert_allclose(*slopes, rtol=0.02)


def test_an_outcome_of_two_common_values_keeps_both_names_under_positive():
    frame = clinic().assign(y=np.where(clinic().y == "ill", 0, 4321))
    frame.loc[200, "y"] = 8765
    run = study(frame, **PLAIN, positive=["0"])
    assert run.model.schema.label.classes == ("4321", "0")
    assert b"8765" not in heard(run)
    rare = study(None, with_events(("alive", "dead"), 4, 4, 3), **PLAIN, positive=["dead"])
    assert rare.model.schema.label.classes == ("alive", "dead")


def test_a_site_in_another_language_keeps_its_events():
    sites = with_events((0, 1), 9, 9, 2)
    exact = study(None, sites, **PLAIN, positive=["1"]).model.predictor.weights
    sites[2] = sites[2].assign(y=sites[2].y.map({0: "nein", 1: "ja"}))
    found = study(None, sites, **PLAIN, positive=["1"]).model.predictor.weights
    np.testing.assert_allclose(found, exact, rtol=0.01)


def test_two_letters_that_both_spell_yes_are_not_taken_for_one():
    frame = clinic().assign(y=np.resize(["Y", "T", "X"], 240))
    failing(divided(frame, 3), "takes for one answer", **PLAIN, positive=["Y"])
    label = study(frame, **PLAIN, positive=["Y"], levels={"y": ["Y", "T", "X"]}).model.schema.label
    assert label.classes == ("T|X", "Y")


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        (("alive", "dead"), (9, 6, 2)),
        ((0, 1), (4, 4, 3)),
        (("No", "Yes"), (4, 4, 3)),
        ((False, True), (4, 4, 3)),
    ],
)
def test_rare_outcomes_need_no_option(values, counts):
    sites = with_events(values, *counts)
    exact, checked = (study(None, sites, **PLAIN, min_count=k).model for k in (1, 5))
    assert checked.training.rows == 240
    assert checked.schema.label.classes == exact.schema.label.classes
    np.testing.assert_allclose(checked.predictor.weights, exact.predictor.weights, atol=0.02)


def test_a_rare_word_that_nobody_names_must_be_declared():
    sites = with_events(("alive", "dead"), 4, 4, 3)
    assert b"dead" not in heard(failing(sites, "declare the classes with --levels", **PLAIN))
    assert study(None, sites, **PLAIN, levels={"y": ["alive", "dead"]}).model.training.rows == 240


def test_a_rare_third_value_is_not_taken_for_one_of_two():
    sites = with_events((0, 1), 9, 9, 9)
    sites[1].iloc[20, -1] = 9
    failing(sites, r"p1, row 21.*--levels \S?y=0,1,9", **PLAIN)
    assert study(None, sites, **PLAIN, where="y != 9").model.training.rows == 239


def test_of_many_classes_an_unnamed_one_is_left_out_and_counted():
    frame = clinic().assign(y=np.resize(["a", "b", "c"], 240))
    frame.loc[::20, "y"] = "rare"
    run = study(frame, **PLAIN)
    assert run.model.schema.label.classes == ("a", "b", "c")
    assert (run.model.training.rows, run.model.training.left_out.label) == (228, 12)
    assert sum("Such rows are left out, 4 here" in text for text in run.warnings) == 3


@pytest.mark.parametrize("probe", ["age == {age}", "age == {age} or (ward == 'east' and age < 26)"])
def test_no_name_depends_on_whom_a_filter_finds(probe):
    tables = {f"p{k}": from_frame(site, f"p{k}") for k, site in enumerate(divided(clinic(), 3))}
    options = {"model": "logistic", "label": "y", "features": ["ward", "bmi"]}

    def messages(min_count):
        found = set()
        for age in range(26, 40):
            chosen = make_study({**options, "where": probe.format(age=age), "min_count": min_count})
            run = Run([], {})
            run.simulation = Simulation(tables, chosen, keeps=True)
            with suppress(InputError):
                run.simulation.play(agree)
            found.add(heard(run))
        return found

    assert len(messages(1)) > 1 and len(messages(5)) == 1


def test_a_level_that_the_filter_rules_out_is_not_named():
    run = study(clinic(), **{**PLAIN, "features": ["ward", "age"]}, where="ward != 'north'")
    assert run.model.schema.features[0].levels == ("east", "west")
    assert b"north" not in heard(run)


def test_a_class_that_no_row_of_the_analysis_has_does_no_harm():
    frame = clinic().assign(y=lambda own: own.y.where(own.age < 75, "frail"))
    kept = frame[frame.age < 75]
    exact, checked = (study(frame, **PLAIN, where="age < 75", min_count=k).model for k in (1, 5))
    table = from_frame(kept, "kept")
    scores = checked.predictor.scores(table, checked.study, print)
    chosen = np.array(checked.schema.label.classes)[scores.argmax(axis=1)]
    is_well = exact.predictor.scores(table, exact.study, print).ravel() > 0
    assert np.mean(chosen == np.where(is_well, "well", "ill")) > 0.97


@pytest.fixture
def keys(tmp_path):
    for name in "abc":
        command("keygen", name, "--dir", tmp_path)
    return ["plan", *sorted(tmp_path.glob("*.pub")), "--out", tmp_path / "plan.toml"]


@pytest.mark.parametrize(
    "use",
    [
        ["--formula", "y ~ bs(id, knots=[1, 2, 3], degree=1)"],
        ["--formula", "y ~ C(patientId)"],
        ["--formula", "y ~ age", "--where", "record_no != 17"],
        ["--formula", "y ~ age", "--offset", "log(MRN)"],
        ["--formula", "y ~ age", "--weights", "subject_id"],
    ],
)
def test_a_plan_refuses_an_identifier_by_its_name(keys, use):
    assert "is named like an identifier" in error_of(*keys, "--model", "poisson", *use)
    command(*keys, "--model", "poisson", *use, "--min-count", 1)


def test_a_plan_takes_honest_columns_and_an_identifier_as_the_cluster(keys):
    formula = "y ~ C(site_id) + grid + record_count + phone + patient_weight"
    plan = result_of(*keys, "--model", "linear", "--formula", formula, "--cluster", "id")
    assert list(plan["parties"]) == ["a", "b", "c"]


def test_a_study_file_refuses_what_it_declares_an_identifier(keys, tmp_path):
    (path := tmp_path / "study.toml").write_text(
        'format = "unpooled-study"\nversion = 2\n[columns]\ncode = { kind = "identifier" }\n'
        '[[analysis]]\nname = "first"\nmodel = "describe"\nwhere = "code != 17"\n'
    )
    assert 'declares "code" an identifier' in error_of(*keys, "--study", path)


@pytest.mark.parametrize(
    ("name", "cells", "condition", "cure"),
    [
        ("visit_id", range(240), "visit_id != 17", "rename the column"),
        ("patient", range(240), "patient != 17", "rename the column"),
        ("code", [f"K{row}" for row in range(240)], "code != 'K17'", "declare its --levels"),
    ],
)
def test_a_party_refuses_an_identifier_by_its_cells(tmp_path, name, cells, condition, cure):
    files = saved(tmp_path, *divided(clinic().assign(**{name: cells}), 3))
    options = ["--model", "linear", "--formula", "pulse ~ age", "--where", condition]
    for said in (error_of("simulate", *files, *options), error_of("check", files[0], *options)):
        assert f'"{name}" looks like an identifier' in said and cure in said
    command("check", files[0], *options, "--min-count", 1)


def test_a_party_takes_honest_columns(tmp_path):
    rows = np.arange(240)
    frame = pd.DataFrame({"site_id": rows % 30, "grid": rows, "record_count": rows[::-1] * 3})
    (file,) = saved(tmp_path, frame.assign(y=clinic().pulse, id=rows // 2))
    options = ["--formula", "y ~ C(site_id) + grid", "--weights", "record_count", "--cluster", "id"]
    found = result_of("check", file, "--model", "linear", *options, "--where", "site_id != 3")
    assert found["refusals"] == []
