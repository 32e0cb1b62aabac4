"""The analyses of a study share the engine's messages, and each gives what it would alone."""

import json

import numpy as np
import pytest

from consortium import Consortium, finish, transport_for
from support import clinic, divided, saved, tables
from unpooled.listener import Listener
from unpooled.models.analyses import make_study_file
from unpooled.protocols import waves
from unpooled.runs.result import Failed
from unpooled.runs.simulation import StudySimulation
from unpooled.study.file import toml_lines

ANALYSES = {
    "baseline": {"model": "describe", "by": "y"},
    "crude": {"model": "logistic", "formula": "y ~ age", "positive": "ill"},
    "separated": {"model": "logistic", "formula": "y ~ copy", "positive": "ill"},
    "pulse": {"model": "linear", "formula": "pulse ~ age + ward"},
    "folds": {"model": "elastic-net", "label": "bmi", "cv": 2, "alpha": [0.01, 10.0]},
    "held": {"model": "logistic", "formula": "y ~ age + bmi", "positive": "ill", "holdout": 0.3},
}


def sites(count):
    frame = clinic(600)
    return divided(frame.assign(copy=(frame.y == "ill") * 30 + frame.pulse / 100), count)


def run(parties, *names):
    listed = [{"name": name, **ANALYSES[name]} for name in names]
    study = make_study_file({"version": 2, "analysis": listed})
    simulation = StudySimulation(tables(sites(parties)), study, Listener())
    return simulation.run_all()["a"].analyses, simulation


def assert_alike(found, expected):
    if isinstance(expected, Failed):
        assert found == expected
    elif hasattr(expected.model.predictor, "weights"):
        weights = (result.model.predictor.weights for result in (found, expected))
        np.testing.assert_allclose(*weights, atol=3e-3)
    else:
        assert found.model.predictor == expected.model.predictor


@pytest.mark.parametrize("parties", [2, 4])
def test_a_study_takes_little_more_than_its_longest_analysis(parties):
    together, simulation = run(parties, *ANALYSES)
    assert [*together] == [*ANALYSES]
    assert [k for k, result in together.items() if isinstance(result, Failed)] == ["separated"]
    turns = []
    for name, result in together.items():
        alone, own = run(parties, name)
        assert_alike(result, alone[name])
        turns.append(own.network.turns)
    assert simulation.network.turns < 1.5 * max(turns) < sum(turns)


def test_large_analyses_wait_for_each_other_and_the_log_names_those_that_did_not(monkeypatch):
    def titles():
        sent = run(3, "crude", "pulse")[1].logs["a"]
        return {entry.about.split(":")[0] for entry in sent if entry.tag == "stream"}

    assert titles() == {"crude", "pulse", "crude, pulse"}
    monkeypatch.setattr(waves, "_MOST_NUMBERS", 500)
    assert titles() == {"crude", "pulse"}


@pytest.mark.parametrize(("victim", "via"), [("a", "folder"), ("b", "hub")])
def test_a_role_that_is_killed_in_a_wave_gets_every_result(tmp_path, victim, via):
    names = ["crude", "pulse", "held"]
    values = {"version": 2, "analysis": [{"name": name, **ANALYSES[name]} for name in names]}
    lines = ['format = "unpooled-study"', *toml_lines(values)]
    (tmp_path / "study.toml").write_text("\n".join(lines))
    group = Consortium(tmp_path, saved(tmp_path, *sites(4)), "--study", tmp_path / "study.toml")

    def start(name):
        return group.start(name, "--out", tmp_path / name / "results")

    with transport_for(group, via):
        processes = {name: start(name) for name in group.members}
        sign = "SELECT 1 FROM outbox WHERE about LIKE 'crude, pulse, held:%' AND size > 100000"
        group.await_row("a", sign, processes["a"])
        processes[victim].kill()
        processes[victim].communicate()
        processes[victim] = start(victim)
        for process in processes.values():
            finish(process)
    for name, expected in run(4, *names)[0].items():
        (written,) = {(tmp_path / party / f"results/{name}.json").read_text() for party in "abcd"}
        weights = json.loads(written)["weights"]
        np.testing.assert_allclose(weights, expected.model.predictor.weights[:, :-1], atol=3e-3)
