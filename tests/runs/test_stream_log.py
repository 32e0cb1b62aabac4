"""What the log says of the live stream, in attempts that finish and that do not."""

import time
from contextlib import closing

import numpy as np
import pytest

from consortium import Consortium, Hub, finish
from proxies import Relay
from support import clinic, divided, saved
from unpooled.runs.journal import Journal
from unpooled.runs.stream_log import StreamLog


def entries(journal_path):
    with closing(Journal(journal_path)) as journal:
        return {entry[0]: entry for entry in journal.log()}


def test_at_every_moment_the_disk_holds_a_close_upper_bound(tmp_path):
    random, sent = np.random.default_rng(0), {"b": 0, "c": 0}
    with closing(Journal(path := tmp_path / "journal")) as journal:
        log = StreamLog(journal, "session", ["b", "c"], 3, "shares")
        for size in (2 ** random.uniform(0, 18, 150)).astype(int).tolist():
            log.leaving(peer := "bc"[random.integers(2)], size)
            sent[peer] += size
            for name, entry in entries(path).items():
                assert sent[name] <= entry.size <= max(sent[name] * 1.1, sent[name] + 2**14)
        assert "opened: nothing" in entries(path)["b"].about
        log.opening("weights")
        assert "opened: weights" in entries(path)["b"].about
        log.end(finished=True)
    assert {name: entry.size for name, entry in entries(path).items()} == sent
    assert entries(path)["b"].about == "shares (opened: weights)"


def training(parties, name):
    """The log's entries for the second job. The first compares units."""
    return [entry for entry in parties.streamed(name) if entry["round"] == 2]


def test_a_killed_role_and_its_peers_log_every_attempt(tmp_path):
    study = ["--label", "y", "--privacy", "mpc", "--model", "logistic"]
    three = Consortium(tmp_path, saved(tmp_path, *divided(clinic(3000), 3)), *study)
    with Hub(three, tls=False) as hub, Relay(hub.port) as link:
        others = [three.start(name) for name in "ac"]
        lost = three.start("b", "--via", f"http://127.0.0.1:{link.port}")
        while link.uploaded < 4_000_000:
            assert lost.poll() is None
            time.sleep(0.005)
        lost.kill()
        lost.communicate()
        three.await_row("a", "SELECT 1 FROM outbox WHERE about LIKE '%cut off%'", others[0])
        first = link.uploaded
        assert sum(entry["size"] for entry in three.streamed("b")) >= 0.9 * first
        finish(three.start("b", "--via", f"http://127.0.0.1:{link.port}"))
        for process in others:
            assert "was cut off" in finish(process)
    # The link also carried the envelopes, and 26 bytes or so around each frame.
    again = sum(entry["size"] for entry in training(three, "b")[2:])
    assert again == pytest.approx(link.uploaded - first, rel=0.05)
    for name, how in (("a", "cut off"), ("b", "not finished, and at most this size")):
        entries = training(three, name)
        assert [entry["recipient"] for entry in entries] == sorted(set("abc") - {name}) * 2
        assert all(f"({how}; opened, or being opened: row c" in e["about"] for e in entries[:2])
        assert all("(opened: row c" in e["about"] and "weights" in e["about"] for e in entries[2:])
