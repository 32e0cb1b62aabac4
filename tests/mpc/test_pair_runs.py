"""Two parties alone on the built-in engine: whole runs, the forecast, and the limit on traffic."""

import re

import numpy as np
import pandas as pd
import pytest

import oracles
from consortium import Consortium, finish, transport_for
from pairs import STUDIES, distance_from_helper, public_pair, sent_by
from support import clinic, command, divided, error_of, result_of, saved, slow
from unpooled.protocols import traffic

LOGISTIC = ["--label", "y", "--model", "logistic"]
MID_STREAM = "SELECT 1 FROM outbox WHERE tag = 'stream' AND size > 8000000"


def small_table():
    return clinic(120)[["age", "bmi", "y"]]


@pytest.mark.parametrize(("victim", "via"), [("b", "folder"), pytest.param("a", "hub", marks=slow)])
def test_the_same_command_at_a_killed_party_gives_the_pooled_model(tmp_path, victim, via):
    frame = small_table()
    pair = Consortium(tmp_path, saved(tmp_path, *divided(frame, 2)), *LOGISTIC)
    with transport_for(pair, via):
        processes = {name: pair.start(name) for name in "ab"}
        pair.await_row(victim, MID_STREAM, processes[victim])
        processes[victim].kill()
        processes[victim].communicate()
        assert not (tmp_path / victim / "model.json").exists()
        processes[victim] = pair.start(victim)
        said = [" ".join(finish(process).split()) for process in processes.values()]
    assert any("Two sites compute alone" in own for own in said)
    path = tmp_path / "a/model.json"
    assert pair.model()
    assert oracles.true_gap(path, "logistic", frame.drop(columns="y"), frame.y) < 1e-3


@slow
@pytest.mark.parametrize("model", STUDIES)
def test_two_processes_get_the_helpers_result_on_public_tables(tmp_path, data_dir, model):
    pair = public_pair(tmp_path, data_dir, model)
    pair.run()
    assert distance_from_helper(pair) < 0.01
    assert model != "logistic" or max(sent_by(pair, name) for name in "ab") < 600e6


@slow
def test_the_forecast_is_near_what_is_sent_and_the_report_names_no_helper(tmp_path):
    files, report = saved(tmp_path, *divided(small_table(), 2)), tmp_path / "report.html"
    run = command("simulate", *files, *LOGISTIC, "--no-helper", "--report", report, "--json")
    expected = int(re.search(r"and\s+(\d+)\s+MB\s+sent", run.stderr)[1]) * 1e6
    pair = Consortium(tmp_path, files, *LOGISTIC)
    pair.run()
    assert 1 / 3 < expected / sent_by(pair, "a") < 3
    assert "by the two parties alone" in report.read_text()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in "abh":
        command("keygen", name, "--dir", folder)
    return [folder / f"{name}.pub" for name in "abh"]


def planned(keys, *study):
    return result_of("plan", *keys[:2], *study, "--out", keys[0].with_name("plan.toml"))


@pytest.mark.parametrize(
    "study",
    [
        *(["--model", model, *options] for model, options in STUDIES.items()),
        ["--label", "y", "--model", "boosted-regressor"],
        ["--label", "y", "--model", "negative-binomial"],
        ["--label", "y", "--model", "elastic-net", "--cv", 5],
        ["--label", "y", "--vertical", "--id", "id", "--reveal-matches"],
        ["--model", "one-class"],
        ["--label", "y", "--model", "perceptron"],
    ],
)
def test_plan_forecasts_the_traffic_of_every_model(keys, study):
    result = planned(keys, *study)
    assert result["traffic"]["bytes"] > 1e6
    assert any("20 GB" in text and "--helper" in text for text in result["warnings"])


def test_the_forecast_follows_the_columns_and_a_helper_needs_none(keys):
    narrow, wide = (
        planned(keys, *LOGISTIC, "--features", ",".join(f"x{k}" for k in range(width)))["traffic"]
        for width in (3, 30)
    )
    assert (narrow["columns"], wide["columns"]) == (3, 30)
    assert narrow["bytes"] < wide["bytes"] and narrow["most_rows"] > wide["most_rows"] > 1000
    assert planned(keys, *LOGISTIC, "--helper", keys[2])["traffic"] is None


def test_both_parties_refuse_a_run_past_the_limit_before_it_computes(tmp_path):
    values = np.random.default_rng(0).normal(size=(400, 110))
    frame = pd.DataFrame(values).add_prefix("x").assign(y=(values[:, 0] > 0) * 1)
    pair = Consortium(tmp_path, saved(tmp_path, *divided(frame, 2)), *LOGISTIC)
    for process in [pair.start(name) for name in "ab"]:
        said = " ".join(finish(process, 2).split())
        assert all(words in said for words in ("limit is 20 GB", "--helper", "--engine spu"))
    assert all(sent_by(pair, name) < 10e6 for name in "ab")


@pytest.mark.parametrize("model", ["describe", "tree"])
def test_models_that_hand_in_sums_keep_to_the_limit_too(tmp_path, monkeypatch, model):
    monkeypatch.setattr(traffic, "MOST_BYTES", 1e7)
    files = saved(tmp_path, *divided(small_table(), 2))
    study = ["--model", model, *STUDIES[model]]
    assert "limit is 10 MB" in error_of("simulate", *files, *study, "--no-helper")
