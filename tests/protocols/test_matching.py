"""Matching ids: what is found, and that with a helper no role's view shows which ids those are."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import support
from unpooled.listener import Listener
from unpooled.models.registry import make_study
from unpooled.mpc import ring
from unpooled.mpc.builtin.dealer import Dealer
from unpooled.mpc.builtin.holder import Holder
from unpooled.mpc.randomness import RandomStream
from unpooled.mpc.selection import POSITION
from unpooled.protocols.matching import hidden
from unpooled.protocols.matching.revealed import shared_ids
from unpooled.protocols.party import Party
from unpooled.runs.simulation import Network, Simulation
from unpooled.wire import codec

ROWS, SHARED, RUNS = 60, 30, 25


@pytest.mark.parametrize("parties", [2, 3, 5])
def test_diffie_hellman_finds_the_shared_ids_and_sends_no_other(parties):
    random, names = np.random.default_rng(parties), "abcde"[:parties]
    held = {k: [b"id-%d" % n for n in random.permutation(60)[:50]] for k in names}
    network, study = Network(names, keeps=True), make_study({"label": "y"})
    found = network.drive(
        {k: shared_ids(Party(names, study, network.links[k], Listener()), held[k]) for k in names}
    )
    expected = sorted(set.intersection(*map(set, held.values())))
    assert expected and all(own == expected for own in found.values())
    for link in network.links.values():
        assert not any(b"id-" in sent for slot, sent in link.inbox.items() if slot.tag != "shared")


class _Seen(Exception):
    """Ends a run once the holders have their shares of the joined rows."""


def views(first_shared):
    """Match tables that share a run of ids, and return the numbers that each role has seen."""
    ids = np.arange(ROWS)
    is_shared = (ids >= first_shared) & (ids < first_shared + SHARED)
    frames = [
        pd.DataFrame({"id": ids, "u": ids / 7, "y": ids % 2}),
        pd.DataFrame({"id": np.where(is_shared, ids, ids + 1000), "v": ids**2}),
    ]
    study = make_study({"label": "y", "vertical": True, "id": "id"})
    simulation, seen = Simulation(support.tables(frames), study, keeps=True), {}

    def play(channel, step, progress):
        engine = (Dealer if channel.name == "helper" else Holder)(channel)
        shares = [own.secrets(engine)["rows"].share for own in step.job.selections]
        engine.flush()
        seen[channel.name] = step.job.selections, shares
        return b""

    def compute(steps, compute=simulation.network._compute):
        compute(steps)
        raise _Seen

    simulation.network.play_role, simulation.network._compute = play, compute
    with contextlib.suppress(_Seen):
        simulation.run()
    inbox = simulation.network.links["helper"].inbox
    # Each party's by themselves, since a shared id has the same tag in both lists.
    found = {
        f"tags from {slot.sender}": np.frombuffer(codec.decode(sent, hidden._Tags).tags, np.uint8)
        for slot, sent in inbox.items()
        if slot.tag == "id-tags"
    }
    for role, (selections, shares) in seen.items():
        places = [np.frombuffer(own.positions, POSITION) for own in selections]
        found[f"{role}'s positions"] = np.concatenate(places)
        if role != "helper":
            masked = b"".join(own.shares.remainder for own in selections)
            found[f"{role}'s masked rows"] = np.frombuffer(masked, np.uint8)
            found[f"{role}'s shares"] = np.frombuffer(np.hstack(shares).tobytes(), np.uint8)
    sizes = {k: [(s.recipient, s.tag, s.size) for s in log] for k, log in simulation.logs.items()}
    return found, sizes, seen


def telling(runs):
    """Name what is not uniform, or differs between the first ids being shared and the last."""
    first, last = ([views(start)[0] for _ in range(runs)] for start in (0, ROWS - SHARED))
    found = set()
    for name in first[0]:
        top = ROWS if "positions" in name else 256
        counts = [
            np.bincount(np.concatenate([own[name] for own in side]), minlength=top)
            for side in (first, last)
        ]
        if min(stats.chisquare(own).pvalue for own in counts) < 1e-9:
            found.add(name)
    return found


def test_no_role_can_tell_which_ids_match():
    assert not telling(RUNS)
    assert views(0)[1] == views(ROWS - SHARED)[1]


def test_an_owner_never_sees_the_positions_in_its_own_table():
    seen = views(0)[2]
    assert [bool(own.positions) for own in seen["a"][0]] == [False, True]
    assert [bool(own.positions) for own in seen["b"][0]] == [True, False]
    assert not any(own.shares.remainder for own in seen["helper"][0])
    assert not any(own.shares.key for role in "ab" for own in seen[role][0])
    v = ring.decode(ring.add(seen["a"][1][1], seen["b"][1][1]), 48)[:, 0]
    assert len(np.unique(v)) == SHARED and not (np.diff(v) > 0).all()


def test_without_the_shuffle_the_positions_tell(monkeypatch):
    monkeypatch.setattr(hidden, "shuffled", lambda key, count: np.arange(count))
    assert {"a's positions", "b's positions"} <= telling(RUNS)


def test_without_the_masks_the_rows_tell(monkeypatch):
    draw = RandomStream.draw

    def no_mask(stream, shape, dtype):
        return np.zeros(shape, dtype) if dtype == ring.ELEMENT else draw(stream, shape, dtype)

    monkeypatch.setattr(RandomStream, "draw", no_mask)
    assert {"a's masked rows", "b's masked rows", "a's shares", "b's shares"} <= telling(2)
