"""Secure computation when a process is killed or stays away, and the keys of each attempt."""

import random
import shutil
import signal
import time
from contextlib import closing

import numpy as np
import pytest

import unpooled
from consortium import Consortium, Hub, finish, transport_for
from support import clinic, command, divided, sample, saved, slow
from unpooled.models.plan_file import load_plan
from unpooled.runs.journal import Journal
from unpooled.runs.mailbox import Mailbox
from unpooled.runs.sessions import Offers

STUDY = ["--label", "y", "--privacy", "mpc", "--model", "logistic", "--holdout", 0.2]
VICTIMS = ["a", "b", "c", "d", "h"]  # leader, second holder, dealer, no role, helper
MOMENTS = ["agreement", "hand-in", "training", "before the result", "after it", "validation"]
MID_STREAM = "SELECT 1 FROM outbox WHERE tag = 'stream' AND size > 300000"


def consortium(folder, helper=False):
    files = saved(folder, *divided(clinic(1200), 2 if helper else 4))
    return Consortium(folder, files, *STUDY, helper=helper)


def sign_of(moment, victim, chance):
    """Whose journal shows that the moment has come, and by which query."""
    job, sent = chance.choice([2, 3]), "SELECT 1 FROM outbox WHERE "
    opened = {2: "weights", 3: "holdout metrics"}[job]
    return {
        "agreement": (victim, f"{sent} id > {chance.randrange(2 if victim == 'h' else 6)}"),
        "hand-in": (victim.replace("h", "b"), f"{sent} tag = 'shares' AND round = {job}"),
        "training": ("a", f"{sent} tag = 'stream' AND size > {chance.randrange(4_000_000)}"),
        "before the result": ("a", f"{sent} about LIKE '%{opened}%' AND tag = 'stream'"),
        "after it": ("a", f"{sent} tag = 'result' AND round = {job}"),
        "validation": ("a", f"{sent} tag = 'stream' AND round = 3"),
    }[moment]


def assert_equals_simulation(group):
    group.model()
    command("simulate", *group.files.values(), *STUDY, "--out", group.folder / "simulated.json")
    joined, simulated = (
        unpooled.load(group.folder / p) for p in ("a/model.json", "simulated.json")
    )
    np.testing.assert_allclose(joined.coef_, simulated.coef_, atol=1e-3)


@pytest.mark.parametrize("seed", sample(range(30), 15))
def test_the_same_command_at_a_killed_role_alone_gives_the_result(tmp_path, seed):
    chance, victim, moment = random.Random(seed), VICTIMS[seed % 5], MOMENTS[seed // 5]
    group = consortium(tmp_path, helper=victim == "h")
    with transport_for(group, via := ["hub", "folder"][(seed + seed // 20) % 2]):
        processes = {name: group.start(name) for name in group.members}
        watched, sign = sign_of(moment, victim, chance)
        group.await_row(watched, sign, processes[watched])
        processes[victim].kill()
        processes[victim].communicate()
        print(victim, moment, via, processes[victim].returncode)
        processes[victim] = group.start(victim)
        for process in processes.values():
            finish(process)
    assert_equals_simulation(group)
    assert all(path.suffix in (".envelope", ".part") for path in tmp_path.glob("mail/*"))


@slow
@pytest.mark.parametrize("via", ["folder", "hub"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_role_that_stays_away_is_named_and_nothing_is_lost(tmp_path, via, how):
    four = consortium(tmp_path)
    with transport_for(four, via):
        processes = {name: four.start(name, "--timeout", 20) for name in four.members}
        four.await_row("b", MID_STREAM, lost := processes.pop("b"))
        lost.send_signal(how)
        try:
            for process in processes.values():
                assert "Nothing came from b for 20 s. Nothing is lost" in finish(process, 3)
        finally:
            lost.kill()
            lost.communicate()
        four.run()
    assert_equals_simulation(four)
    assert len(list(four.state("a").glob("*.journal"))) == 1


@slow
def test_a_hub_that_restarts_in_mid_stream_costs_one_attempt(tmp_path):
    four = consortium(tmp_path)
    with Hub(four) as hub:
        processes = [four.start(name) for name in four.members]
        four.await_row("a", MID_STREAM, processes[0])
        hub.kill()
        time.sleep(1)
        hub.start()
        said = [finish(process) for process in processes]
    assert "connection to the hub was lost" in said[0]
    assert_equals_simulation(four)


def test_no_key_comes_twice_even_from_a_copy_of_a_journal(tmp_path):
    group, seen = consortium(tmp_path, helper=True), []
    plan = load_plan(group.plan)

    def mailbox(name, file):
        journal = Journal(tmp_path / file)
        journal.note(run="1" * 24, nonce=name * 24)
        return Mailbox(journal, plan, group.identity(name))

    def deliver():
        for sender in mailboxes:
            sender.seal_held()
            for entry in sender.journal.outgoing(0):
                recipient = mailboxes["abh".index(entry.recipient)]
                if not recipient.journal.has_received(entry.name):
                    recipient.accept(entry.name, entry.envelope)

    def meet(*offers):
        deliver()
        sessions = {(session := each.session()).name: session for each in offers}
        assert len({session.id for session in sessions.values()}) == 1
        for name, session in sessions.items():
            for peer, (out, _) in session.keys.items():
                assert sessions[peer].keys[name][1] == out
                seen.append(out)

    mailboxes = [mailbox(name, f"{name}.journal") for name in "abh"]
    a, b, h = (Offers(each, 1, "abh") for each in mailboxes)
    assert (a.session(), a.missing) == (None, ["b", "h"])
    assert not any(each.journal.outgoing(0) for each in mailboxes)  # no offer without a run key
    for each in mailboxes:
        each.send(each.others, 0, "hello", b"", "")
    deliver()
    meet(a, b, h)
    b.renew()
    meet(a, b, h)
    mailboxes[0].journal.commit()
    mailboxes[0].journal.close()
    for copy in ("first", "second"):
        shutil.copy(tmp_path / "a.journal", tmp_path / copy)
        shutil.copy(tmp_path / "a.secret", tmp_path / f"{copy}.secret")
        mailboxes[0] = mailbox("a", copy)
        with closing(mailboxes[0].journal):
            meet(Offers(mailboxes[0], 1, "abh"), b, h)
    for each in mailboxes[1:]:
        each.journal.close()
    assert len(set(seen)) == len(seen) == 24
