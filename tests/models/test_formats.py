"""What users stored with a release keeps opening. Samples are added to, never rewritten."""

import json
import shutil
from contextlib import closing

import pytest

import unpooled
from support import SAMPLES, clinic, command, result_of
from unpooled.hub.store import Store
from unpooled.models.plan_file import load_plan
from unpooled.privacy.dp.ledger import Ledger
from unpooled.runs.run_secret import RunSecret
from unpooled.schema.matching import ColumnList
from unpooled.wire import codec
from unpooled.wire.envelope import unseal
from unpooled.wire.keys import load_identity, load_member


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(SAMPLES / "v1", tmp_path / "v1")


@pytest.mark.parametrize("name", ["logistic.json", "rbf.json", "dp.json", "libsvm.json"])
def test_models_predict_as_they_did(v1, name):
    found = result_of("predict", v1 / name, v1 / ("rows.libsvm" if "libsvm" in name else "a.csv"))
    for column, values in json.loads((v1 / "predictions.json").read_text())[name].items():
        assert found[column][:4] == (
            values if isinstance(values[0], str) else pytest.approx(values)
        )
    assert unpooled.load(v1 / name).n_rounds_ == result_of("show", v1 / name)["rounds"] > 0


def test_a_model_keeps_its_evidence(v1):
    shown = result_of("show", v1 / "logistic.json")
    assert (shown["holdout"]["rows"], shown["intervals"][2]["reference"]) == (30, "east")
    assert len(result_of("show", v1 / "rbf.json")["cv"]["scores"]) == 4
    assert result_of("show", v1 / "dp.json")["dp"]["epsilon"] == 20


def test_keys_a_plan_and_an_envelope(v1):
    plan, identity = load_plan(v1 / "plan.toml"), load_identity(v1 / "a.key")
    assert plan.members[0] == identity.member == load_member(v1 / "a.pub")
    assert plan.study.bounds == {"age": (25, 85)}
    _, message = unseal((v1 / "header.envelope").read_bytes(), identity, plan)
    assert codec.decode(message, ColumnList).names == ("age", "bmi", "ward", "pulse")


def test_journals_give_their_log_and_their_result(v1):
    assert "the Hessian added over all parties" in " ".join(
        command("log", v1 / "a.state").stdout.split()
    )
    assert "not finished" in command("log", v1 / "open.state").stdout
    own = ["--key", v1 / "a.key", "--data", v1 / "a.csv", "--via", v1 / "mail"]
    command("join", v1 / "plan.toml", *own, "--out", v1 / "again.json")
    assert result_of("show", v1 / "again.json") == result_of("show", v1 / "logistic.json")


def test_a_ledger_and_a_hubs_store(v1):
    plan = load_plan(v1 / "plan.toml")
    assert Ledger(v1 / "a.ledger", "a.csv", "").admit("new", plan.study, charge=False).runs == 1
    with closing(Store(v1 / "hub", 10**9, float("inf"))) as store:
        assert any(
            ".key." in listed.name for listed in store.listing(plan.digest, "b", 0).envelopes
        )


def test_what_a_run_with_envelopes_of_version_2_left(tmp_path):
    v2 = shutil.copytree(SAMPLES / "v2", tmp_path / "v2")
    plan, identity = load_plan(v2 / "plan.toml"), load_identity(v2 / "a.key")
    _, message = unseal((v2 / "header.envelope").read_bytes(), identity, plan)
    assert codec.decode(message, ColumnList).names == ("age", "bmi", "ward", "pulse")
    assert "a hash of the final model" in command("log", v2 / "a.state").stdout
    own = ["--key", v2 / "a.key", "--data", v2 / "a.csv", "--via", v2 / "mail"]
    command("join", v2 / "plan.toml", *own, "--out", v2 / "again.json")
    assert result_of("show", v2 / "again.json") == result_of("show", v2 / "model.json")
    assert result_of("show", v2 / "model.json")["unfinished"]


@pytest.mark.parametrize("name", ["formula", "cox", "tree", "boosted", "describe"])
def test_models_of_version_2_show_and_predict_as_they_did(name):
    path = SAMPLES / "models-v2" / f"{name}.json"
    assert json.loads(path.read_text(encoding="utf-8"))["version"] == 2
    shown = result_of("show", path)
    assert (shown["rows"], shown["privacy"]) == (240, "mpc")
    if name == "describe":
        assert str(round(clinic().age.mean(), 1)) in command("show", path).stdout
        return
    expected = json.loads(path.with_name("predictions.json").read_text())[name]
    found = result_of("predict", path, path.with_name("rows.csv"))
    for column, values in expected.items():
        assert found[column] == (values if isinstance(values[0], str) else pytest.approx(values))


def test_a_ledger_and_a_key_of_the_second_release(tmp_path):
    v2 = shutil.copytree(SAMPLES / "v2", tmp_path / "v2")
    plan = load_plan(v2 / "plan.toml")
    assert plan.members[0] == load_identity(v2 / "a.key").member
    assert Ledger(v2 / "a.ledger", "a.csv", "").admit("new", plan.study, charge=False).runs == 1


def test_an_envelope_of_version_4_and_the_journal_of_its_run(tmp_path):
    v4 = shutil.copytree(SAMPLES / "v4", tmp_path / "v4")
    plan, identity = load_plan(v4 / "plan.toml"), load_identity(v4 / "a.key")
    run_key = RunSecret.load(v4 / "a.secret").opening
    address, _ = unseal((v4 / "header.envelope").read_bytes(), identity, plan, run_key)
    assert (address.tag, address.sealed_to) == ("header", run_key.public_key().public_bytes_raw())
    assert "a hash of the final model" in command("log", v4 / "a.state").stdout


def test_a_plan_an_envelope_and_a_model_of_version_3_and_a_study_file_of_version_2():
    v3, files = SAMPLES / "v3", sorted((SAMPLES / "meanings").glob("?.csv"))
    plan = load_plan(v3 / "plan.toml")
    address, _ = unseal((v3 / "header.envelope").read_bytes(), load_identity(v3 / "a.key"), plan)
    assert (address.sender, address.tag) == ("b", "header")
    odds, rates = plan.study_file.analyses.values()
    assert (odds.privacy, odds.alpha, odds.intervals, rates.errors) == ("mpc", 0, True, "robust")
    stored = result_of("show", v3 / "odds.json")
    again = result_of("simulate", *files, "--study", SAMPLES / "study/v2.toml")["analyses"]["odds"]
    assert stored["event"] == again["event"] == {"column": "state", "value": "Case"}
    for ours, theirs in zip(stored["intervals"], again["intervals"], strict=True):
        assert (ours["name"], ours.get("at")) == (theirs["name"], theirs.get("at"))
        assert ours["high"] == pytest.approx(theirs["high"], abs=0.01 * ours["standard_error"])
