"""Study files and plans that were written under other defaults give the results that they gave.

The samples, and the results beside them, were written by the two earlier releases.
"""

import shutil

import pandas as pd
import pytest

import unpooled
from support import SAMPLES, command, error_of, result_of
from unpooled.listener import Listener
from unpooled.models.plan_file import load_plan
from unpooled.runs.simulation import Simulation, StudySimulation
from unpooled.tables.frames import from_frame

STORED = SAMPLES / "meanings"
FILES = [STORED / f"{name}.csv" for name in "abc"]
ANALYSES = ["penalised", "odds", "rates", "weighted", "survival"]


def tables():
    return {path.stem: from_frame(pd.read_csv(path), path.stem) for path in FILES}


def assert_same_model(model, stored):
    expected = unpooled.load(stored)._model
    assert model.schema.label.classes == expected.schema.label.classes
    assert model.predictor.weights == pytest.approx(expected.predictor.weights, abs=1e-7)
    for found, wanted in zip(
        model.evidence.intervals or (), expected.evidence.intervals or (), strict=True
    ):
        assert (found.name, found.reference) == (wanted.name, wanted.reference)
        assert (found.low, found.high) == pytest.approx((wanted.low, wanted.high), abs=1e-7)


@pytest.mark.parametrize("name", ANALYSES)
def test_a_study_file_of_version_1(name):
    fitted = unpooled.simulate({p.stem: p for p in FILES}, study=STORED / "study-v1.toml")
    assert_same_model(fitted[name]._model, STORED / "results-v2" / f"{name}.json")


@pytest.mark.parametrize("written", ["then", "now"])
def test_a_plan_that_holds_one(tmp_path, written):
    plan = STORED / "plan-v2-study.toml"
    if written == "now":
        for name in "abc":
            command("keygen", name, "--dir", tmp_path)
        keys, plan = sorted(tmp_path.glob("*.pub")), tmp_path / "plan.toml"
        command("plan", *keys, "--study", STORED / "study-v1.toml", "--out", plan)
    results = StudySimulation(tables(), load_plan(plan).study_file, Listener()).run_all()["a"]
    for name in ANALYSES:
        assert_same_model(results.results[name].model, STORED / "results-v2" / f"{name}.json")


def test_a_plan_of_one_study():
    result = Simulation(tables(), load_plan(STORED / "plan-v1-odds.toml").study).run()["a"]
    assert_same_model(result.model, STORED / "plan-v1-odds.json")


def test_the_same_text_as_version_2_asks_for_the_event(tmp_path):
    study = shutil.copy(STORED / "study-v1.toml", tmp_path / "study.toml")
    study.write_text(study.read_text().replace("version = 1", "version = 2"))
    assert "positive" in error_of("simulate", *FILES, "--study", study)


def test_an_older_result_says_which_event_it_took():
    shown = result_of("show", STORED / "results-v2/odds.json")
    assert shown["event"] == {"column": "state", "value": "Control"}


@pytest.mark.parametrize(("name", "unfinished"), [("settled", False), ("unsettled", True)])
def test_a_secure_model_of_fixed_rounds_is_as_finished_as_it_was(name, unfinished):
    shown = result_of("show", STORED / f"{name}-v1.json")
    assert (shown["unfinished"], shown["engine"]) == (unfinished, "spu")
    assert "residual" not in shown


def test_a_model_of_three_clusters_opens_with_its_warning():
    shown = result_of("show", STORED / "three-clusters-v2.json")
    assert shown["clusters"] == 3
    assert "only 3 clusters" in " ".join(shown["warnings"])
