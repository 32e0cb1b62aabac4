"""Runs on Flower: the router with the nodes' handlers in one process, then on real servers."""

import json
import sys
import tomllib
from collections import Counter

import msgspec
import pytest

import support
from consortium import Consortium
from federation import Federation, settings_of
from support import (
    DECLARED,
    DP,
    GUARDED,
    HEART_STUDY,
    clinic,
    command,
    divided,
    error_of,
    result_of,
    saved,
    slow,
)
from unpooled.backends.flower.app import Settings, read_settings
from unpooled.backends.flower.calls import Answer, Call
from unpooled.backends.flower.router import Router
from unpooled.errors import PeerError
from unpooled.models.plan_file import load_plan
from unpooled.supernode.log import NodeLog
from unpooled.supernode.node import respond
from unpooled.wire import codec

MARKER = "zq7marker"


def clinics(folder, parties=3, rounds=3, *study):
    files = saved(folder, *divided(clinic(300), parties))
    study = study or ("--label", "y", "--model", "logistic", *GUARDED)
    return Consortium(folder, files, *study, "--max-rounds", rounds)


def spoil(path):
    """Put a cell that is no number in a table. Gives what was there."""
    lines = (whole := path.read_text()).splitlines()
    lines[5] = ",".join([MARKER, *lines[5].split(",")[1:]])
    path.write_text("\n".join(lines))
    return whole


class Switchboard:
    """Hands the router's calls straight to the nodes' handlers. A step takes one second."""

    def __init__(self, consortium):
        self.consortium, self.nodes, self.logs, self.slots = consortium, {}, {}, {}
        for node, name in enumerate(consortium.files):
            self.connect(node, name)
        self.restart()

    def connect(self, node, name, **more):
        settings = settings_of(self.consortium, name, **more)
        self.nodes[node] = {f"unpooled.{key}": value for key, value in settings.items()}

    def restart(self):
        plan = load_plan(self.consortium.plan)
        self.said, self.traffic, self.now = [], [], 0
        self.router = Router(Settings(plan.digest, plan.members, 100), self.said.append, 0)

    def answer(self, node, call):
        log = self.logs[node] = NodeLog(self.logs[node].said if node in self.logs else ())
        answer = respond(call, node, self.nodes[node], log)
        self.traffic.append((node, call, answer))
        for name, envelope in (codec.decode(answer, Answer).envelopes if answer else {}).items():
            assert envelope is None or self.slots.setdefault(name, envelope) == envelope
        return answer

    def calls(self):
        self.now += 1
        return self.router.calls(self.nodes, self.now)

    def step(self):
        for node, call in self.calls().items():
            self.router.hear(node, self.answer(node, call), self.now)

    def run(self, until=None):
        while not (self.router.finished or until in self.said):
            self.step()


def test_the_app_has_no_code_no_dependencies_and_no_study(tmp_path):
    three = clinics(tmp_path, 3, 3, "--label", MARKER, *GUARDED)
    for timeout in (5, 60):
        said = command("flower", three.plan, "--out", tmp_path / "app", "--timeout", timeout).stdout
    assert "FLWR_TELEMETRY_ENABLED=0" in said
    (path,) = (tmp_path / "app").iterdir()
    project, plan = tomllib.loads(path.read_text()), load_plan(three.plan)
    assert project["project"]["dependencies"] == []
    assert MARKER not in path.read_text()
    config = project["tool"]["flwr"]["app"]["config"]
    config |= {f"party.{name}": key for name, key in config.pop("party").items()}
    assert read_settings(config) == (plan.digest, list(plan.members), 60)


def test_the_command_refuses_what_cannot_work(tmp_path, monkeypatch):
    two, app = clinics(tmp_path, 2), tmp_path / "app"
    assert "holds other files" in error_of("flower", two.plan, "--out", tmp_path)
    assert "as a folder" in error_of("flower", two.plan, "--out", two.plan)
    assert "above 0" in error_of("flower", two.plan, "--out", app, "--timeout", "nan")
    two.write_plan("--label", "y", "--privacy", "mpc")
    assert "cannot run on Flower" in error_of("flower", two.plan, "--out", app)
    assert not app.exists()
    monkeypatch.setitem(sys.modules, "flwr", None)
    assert 'pip install ".[flower]"' in error_of("flower", two.plan, "--out", app)


def test_a_round_calls_each_party_once_and_no_envelope_travels_twice(tmp_path):
    three = clinics(tmp_path, 3, 4)
    board = Switchboard(three)
    board.run(until="Round 2.")
    before = len(board.traffic)
    board.run(until="Round 3.")
    assert sorted(node for node, *_ in board.traffic[before:]) == [0, 1, 2]
    board.run()
    three.assert_equals_simulation()
    answers = [codec.decode(answer, Answer) for *_, answer in board.traffic]
    sent = Counter(name for answer in answers for name, new in answer.envelopes.items() if new)
    assert set(sent.values()) == {1}


def test_the_operator_sees_the_terms_warnings_and_result_once(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("FLWR_TELEMETRY_ENABLED", raising=False)
    two = clinics(tmp_path, 2, 1)
    Switchboard(two).run()
    shown = "".join(capsys.readouterr())
    for text in ("This will leave", "With two parties, each can", "telemetry", "Saved"):
        assert shown.count(text) == 2
    assert "gradient" in json.dumps(result_of("log", two.state("b")))


def test_lost_answers_new_nodes_and_new_servers_change_nothing(tmp_path):
    three = clinics(tmp_path, 3, 4)
    board = Switchboard(three)
    board.step()
    board.restart()
    board.run(until="Round 1.")
    for node, call in board.calls().items():
        board.answer(node, call)
    board.connect(11, "b")  # b's old node is still listed, and never answers
    board.router.hear(2, b"", board.now)
    board.run(until="Round 3.")
    assert "SuperNode 11 is b." in board.said
    del board.nodes[1]
    board.restart()
    board.run()
    three.assert_equals_simulation()
    model = three.model()
    board.restart()
    board.run()
    assert (len(board.traffic), three.model()) == (3, model)


def test_other_nodes_get_no_envelope_and_a_missing_party_is_named(tmp_path, capsys):
    three = clinics(tmp_path)
    board = Switchboard(three)
    other = tmp_path / "other.toml"
    other.write_text(three.plan.read_text().replace("max_rounds = 3", "max_rounds = 4"))
    command("keygen", "c", "--dir", tmp_path)
    board.connect(2, "c", plan=str(other))
    board.connect(3, "c", key=str(tmp_path / "c.key"))
    board.nodes[4] = {"partition-id": 0}
    with pytest.raises(PeerError, match="Nothing came from c for 100 s"):
        board.run()
    assert "Still waiting for c." in board.said
    heard = {(codec.decode(c, Call).envelopes == {}, a) for n, c, a in board.traffic if n > 1}
    assert heard == {(True, b"")}
    assert not three.state("c").exists()
    shown = capsys.readouterr().err
    for text in ("compare the plans", "is not in the plan", "has no plan, key, data"):
        assert shown.count(text) == 1


def test_an_answer_counts_only_for_the_party_and_node_that_signed_it(tmp_path):
    board = Switchboard(clinics(tmp_path))
    answers = {node: board.answer(node, call) for node, call in board.calls().items()}
    renamed = msgspec.structs.replace(codec.decode(answers[1], Answer), party="c")
    for node, answer in enumerate([answers[0], codec.encode(renamed), answers[1]]):
        board.router.hear(node, answer, board.now)
    assert [line for line in board.said if " is " in line] == ["SuperNode 0 is a."]


def test_a_bad_cell_stays_at_its_node_and_the_next_run_carries_on(tmp_path, capsys):
    three = clinics(tmp_path, 3, 1)
    board, whole = Switchboard(three), spoil(three.files["b"])
    with pytest.raises(PeerError, match=r"^b could not go on") as raised:
        board.run()
    assert MARKER in capsys.readouterr().err
    assert MARKER not in repr((board.traffic, board.said, raised.value))
    assert {"a has stopped.", "b has failed.", "c has stopped."} <= set(board.said)
    three.files["b"].write_text(whole)
    board.restart()
    board.run()
    three.assert_equals_simulation()


def test_a_lost_journal_ends_the_run_at_once(tmp_path, capsys):
    board = Switchboard(clinics(tmp_path, 2))
    board.run(until="Round 1.")
    board.connect(1, "b", state=str(tmp_path / "empty"))
    board.restart()
    with pytest.raises(PeerError, match="could not go on"):
        board.run()
    assert "Party b has lost its state folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("study", "settings", "cause"),
    [
        ([], {"dp_cap": 1}, "where the settings are"),
        ([], {"decimal": "dot"}, "'dot' is not one of"),
        ([], {"out": "no/such/model.json"}, "its folder does not exist"),
        ([], {"data": "absent.csv"}, "Cannot read absent.csv"),
        ([*DP, *DECLARED], {"dp-cap": 0.5}, "cap"),
        (["--label", "y", "--privacy", "mpc"], {}, "cannot run on Flower"),
    ],
)
def test_a_node_refuses_and_tells_only_its_operator_why(tmp_path, capsys, study, settings, cause):
    board = Switchboard(clinics(tmp_path, 2, 3, *study))
    board.connect(1, "b", **settings)
    answer = codec.decode(board.answer(1, board.calls()[1]), Answer)
    assert answer.status == "failed"
    assert all(".knock-" in name for name in answer.envelopes)
    assert cause in capsys.readouterr().err.partition("Error: ")[2]


def test_a_node_reads_and_writes_as_its_config_says(tmp_path):
    two = clinics(tmp_path, 2, 1)
    two.files["b"].write_text(two.files["b"].read_text() + "-999,-999,-999,-999,-999\n")
    places = {name: str(tmp_path / f"own.{name}") for name in ("state", "ledger", "report")}
    board = Switchboard(two)
    board.connect(1, "b", **places, **{"missing-values": -999})
    board.run()
    assert json.loads(two.model())["training"]["rows"] == 300
    assert len(list(tmp_path.glob("own.*"))) == 3


@slow
def test_two_supernodes_get_simulates_model(tmp_path):
    two = clinics(tmp_path, 2, 1)
    (tmp_path / "b/b.key").chmod(0o644)  # every message finds this again
    with Federation(two) as flower:
        said = flower.run()
    assert "Every party has the model." in said
    two.assert_equals_simulation()
    assert "Saved" in flower.log("b")
    assert flower.log("b").count("Others can read") == 1
    assert "telemetry" not in said + flower.log("b")


@slow
def test_the_heart_hospitals_get_simulates_model(data_dir, tmp_path):
    four = Consortium(
        tmp_path, support.heart_files(data_dir), *HEART_STUDY, "--model", "logistic", *GUARDED
    )
    with Federation(four) as flower:
        assert "Every party has the model." in flower.run()
    four.assert_equals_simulation()
    assert json.loads(four.model())["training"]["stopped"] == "converged"


@slow
def test_a_run_outlasts_a_missing_node_a_bad_cell_and_killed_servers(tmp_path):
    two = clinics(tmp_path, 2, 4, "--label", "y", "--solver", "pegasos", "--privacy", "basic")
    whole = spoil(two.files["b"])
    with Federation(two) as flower:
        flower.start_node("a")
        flower.start_node("stranger")
        flower.wait_for("stranger", "SuperNode ID")
        flower.start_run("--run-config", "timeout=10")
        said = flower.finish_run()
        assert "b for 10 s" in said
        assert "Traceback" not in said

        flower.start_node("b")
        flower.start_run()
        said = flower.finish_run()
        assert "b could not go on" in said
        assert "did not answer as a party" in said
        assert MARKER in flower.log("b")
        assert MARKER not in said + flower.log("link") + flower.log("a")

        two.files["b"].write_text(whole)
        flower.start_run()
        flower.wait_for("run", "Round 1.")
        flower.kill("b")
        flower.start_node("b")
        flower.wait_for("run", "Round 3.")
        assert flower.log("run").count(" is b.") == 2
        for name in list(flower.processes):
            flower.kill(name)
    with flower:
        assert "Every party has the model." in flower.run()
    two.assert_equals_simulation()
