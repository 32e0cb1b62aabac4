"""Killed processes, dropped links and full disks."""

import os
import random
import resource
import signal
import sqlite3
import sys
import time
from contextlib import ExitStack, closing

import pytest

from consortium import Consortium, Hub, Link, finish
from support import GUARDED, clinic, divided, sample, saved, slow

KILLS = 100 if os.environ.get("UNPOOLED_SLOW_TESTS") else 2

# The real command, with a pause in each pass over the rows.
SLOW_PARTY = """
import time
from unpooled.cli.main import main
from unpooled.models.relays.online import OnlineLearner
turn = OnlineLearner.turn
OnlineLearner.turn = lambda *given, **named: (time.sleep(3), turn(*given, **named))[1]
main()
"""


def sent_so_far(consortium, name):
    for path in consortium.state(name).glob("*.journal"):
        try:
            with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as journal:
                return journal.execute("SELECT count(*) FROM outbox").fetchone()[0]
        except sqlite3.OperationalError:
            pass
    return 0


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_killed_process_carries_on_to_the_same_result(tmp_path, seed):
    chance = random.Random(seed)
    solver, victim = (
        chance.choice(["lbfgs", "pegasos", "pegasos-dual"]),
        ["hub", *"abcba"][seed % 6],
    )
    study = ["--label", "y", "--solver", solver, "--max-rounds", 12, "--tol", 0, *GUARDED]
    three = Consortium(tmp_path, saved(tmp_path, *divided(clinic(3000), 3)), *study)
    written = {}
    with ExitStack() as stack:
        hub = stack.enter_context(Hub(three)) if seed % 2 == 0 else None
        processes = {name: three.start(name) for name in "abc"}
        watched = "a" if victim == "hub" else victim
        point = chance.randrange(36 if watched == "a" else 20)
        while sent_so_far(three, watched) < point and processes[watched].poll() is None:
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.003 if point else 1))
        if victim == "hub":
            hub.kill()
            hub.start()
        else:
            processes[victim].kill()
            processes[victim].communicate()
            written = {path: path.read_bytes() for path in tmp_path.glob("mail/*.envelope")}
            processes[victim] = three.start(victim)
        for process in processes.values():
            finish(process)  # a hub refuses a second value for a slot, which would end the party
    three.assert_equals_simulation()
    assert all(path.read_bytes() == content for path, content in written.items())


@slow
def test_a_slow_party_behind_a_link_that_drops_counts_once(tmp_path):
    study = ["--label", "y", "--solver", "pegasos", "--max-rounds", 2, *GUARDED]
    three = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 3)), *study)
    with Hub(three) as hub, Link(hub.port, silence=1.0) as link:
        three.via = f"https://127.0.0.1:{link.port}"
        slow = three.start("b", program=[sys.executable, "-c", SLOW_PARTY])
        for process in [slow, three.start("a"), three.start("c")]:
            finish(process)
    assert link.dropped >= 6
    three.assert_equals_simulation()


@pytest.mark.parametrize("room", sample([0, 20_000, 70_000, 150_000, 300_000], 0, 150_000))
def test_a_full_disk_loses_nothing(tmp_path, room):
    study = ["--label", "y", "--max-rounds", 30, "--tol", 0, "--privacy", "basic"]
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *study)

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    other = two.start("a")
    assert "Nothing is lost" in finish(two.start("b", preexec_fn=limit_files), 3)
    finish(two.start("b"))
    finish(other)
    two.assert_equals_simulation()


def test_a_hub_that_loses_its_store_is_sent_the_last_envelopes_again(tmp_path):
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), "--label", "y", *GUARDED)
    with Hub(two, tls=False) as hub:
        for name in "ababababab":
            two.step(name)
        hub.kill()
        for path in hub.folder.glob("envelopes.*"):
            path.unlink()
        hub.start()
        two.run()
    two.assert_equals_simulation()
