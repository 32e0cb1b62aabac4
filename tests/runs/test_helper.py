"""Two parties and a helper: the plan, what each is told, and what the helper never gets."""

import json
import logging

import pytest

import oracles
import unpooled
from consortium import Consortium, finish, transport_for
from support import GUARDED, SAMPLES, clinic, command, divided, error_of, result_of, saved, slow
from unpooled.models.plan_file import load_plan
from unpooled.runs import journal

MPC = ["--label", "y", "--privacy", "mpc", "--model", "logistic"]


@pytest.fixture
def helped(tmp_path):
    return Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *MPC, helper=True)


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("via", ["folder", pytest.param("hub", marks=slow)])
def test_the_parties_get_the_pooled_model_and_the_helper_nothing(
    helped, tmp_path, via, caplog, monkeypatch
):
    with transport_for(helped, via), caplog.at_level(logging.WARNING):
        parties = [helped.start(name) for name in "ab"]
        monkeypatch.setattr(journal, "erase_file", lambda path: helped.keep_run_keys())
        own = {"key": tmp_path / "h/h.key", "ca": tmp_path / "ca.pem" if via == "hub" else None}
        assert unpooled.join(helped.plan, via=helped.via, timeout=200, **own) is None
        said = [flat(finish(process)) for process in parties]
        again = command(*helped.arguments("h", "--json"))
    assert "You are the helper" in caplog.text and "work is done" in caplog.text
    assert all("a, b and h compute" in text and "h, the helper," in text for text in said)
    assert json.loads(again.stdout)["helper"] == "h"
    assert helped.model() and not (tmp_path / "h/model.json").exists()
    frame = clinic()
    gap = oracles.true_gap(tmp_path / "a/model.json", "logistic", frame.drop(columns="y"), frame.y)
    assert gap < 1e-3
    log = flat(command("log", helped.state("h")).stdout)
    assert "h, as the helper" in log and "random masks for the secure engine (opened:" in log

    sent = [e for n in "ab" for e in result_of("log", helped.state(n))["runs"][0]["envelopes"]]
    sent = [entry for entry in sent if entry["recipient"] == "h"]
    kinds = {entry["tag"].split("-")[0] for entry in sent}
    assert kinds - {"waiting", "hello"} == {"knock", "welcome", "job", "attempt", "stream"}
    assert sum(entry["size"] for entry in sent if entry["tag"] == "stream") < 4000
    for path in tmp_path.glob("mail/to-h.*"):
        _, content = helped.opened(path)
        assert not any(word in content for word in (b"pulse", b"ward", b"north", b"well"))


def test_a_party_needs_a_table_and_a_helper_may_have_none(helped):
    without = [word for word in helped.arguments("a") if word not in ("--data", helped.files["a"])]
    assert "Pass --data" in error_of(*without)
    assert "Leave --data out" in error_of(*helped.arguments("h", "--data", helped.files["a"]))
    assert "Leave --dp-cap out" in error_of(*helped.arguments("h", "--dp-cap", 1))
    for name in "ah":
        assert "Leave --no-wait out" in helped.step(name, code=2).stderr
    declined = command(*(word for word in helped.arguments("h") if word != "--yes"), code=2)
    assert "(helper, you)" in declined.stderr
    assert not list(helped.via.iterdir())


def test_a_plan_settles_its_engine_and_refuses_a_helper_that_cannot_serve(helped, tmp_path):
    command("keygen", "c", "--dir", tmp_path / "c")
    a, b, c, h = (tmp_path / name / f"{name}.pub" for name in "abch")
    out = ["--out", tmp_path / "other.toml"]
    for arguments, message in [
        ([a, b, c, "--helper", h, *MPC], "exactly two parties, not 3"),
        ([a, "--helper", h, *MPC], "exactly two parties, not 1"),
        ([a, b, "--helper", h, "--label", "y", *GUARDED], "--helper serves secure computation"),
        ([a, b, "--helper", h, *MPC, "--engine", "spu"], "not SPU"),
        ([a, b, c, *MPC, "--engine", "spu"], "serves two parties, and there are 3"),
        ([a, b, "--helper", a, *MPC], "share a name or a key"),
    ]:
        assert message in error_of("plan", *arguments, *out)
    for keys in ([a, b], [a, b, c]):
        warnings = result_of("plan", *keys, *MPC, *out)["warnings"]
        assert any("--helper" in text for text in warnings) == (len(keys) == 2)
        assert 'engine = "builtin"' in out[1].read_text()


@pytest.mark.parametrize(
    ("sample", "engine", "roles", "helper"),
    [
        ("v1-two", "spu", "ab", None),
        ("v1-four", "builtin", "abc", None),
        ("v3-three-spu", "builtin", "abc", None),
        ("v2-helper", "builtin", "abh", "h"),
    ],
)
def test_stored_plans_under_mpc_keep_opening(sample, engine, roles, helper):
    plan = load_plan(SAMPLES / "mpc-plans" / f"{sample}.toml")
    assert (plan.study.engine, plan.roles, plan.helper) == (engine, tuple(roles), helper)
