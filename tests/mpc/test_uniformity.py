"""What one role of the built-in engine receives in a whole training is noise, whatever the table.

The role's own keys are held fixed, and the others' change from run to run. All keys are seeded.
"""

import hashlib
import itertools
import sys
import traceback
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import support
from unpooled.models.registry import make_study
from unpooled.mpc import ring, shares
from unpooled.mpc.builtin import dealer, holder
from unpooled.mpc.builtin.dealer import Dealer
from unpooled.mpc.builtin.groups import BITS, NUMBERS, WORDS, low_bytes
from unpooled.mpc.builtin.holder import Holder
from unpooled.mpc.builtin.role import Role
from unpooled.mpc.engine import Engine
from unpooled.mpc.local import run_locally
from unpooled.mpc.randomness import KEY_BYTES
from unpooled.mpc.roles import run_job
from unpooled.mpc.schedule import awaited
from unpooled.runs import simulation

LEADER, SECOND, DEALER = "abc"
RUNS, ALARM = 6, 1e-10
STUDIES = {
    "logistic": {"model": "logistic", "intervals": True},
    "svm": {"model": "svm", "max_rounds": 10},
}


def table(kind, rows=60):
    random = np.random.default_rng(0)
    if kind == "zeros and ones":
        values = (random.uniform(size=(rows, 2)) < 0.3).astype(float)
        return pd.DataFrame(values, columns=["u", "v"]).assign(y=np.arange(rows) % 4 == 0)
    values = random.lognormal(size=(rows, 2)) * [-1e9, 1e-6]
    return pd.DataFrame(values, columns=["u", "v"]).assign(y=np.arange(rows) % 4 > 0)


class View:
    """A role's channel, which notes all that comes in."""

    def __init__(self):
        self.keys, self.masked, self.joined, self.shown, self.decided = [], [], [], [], []
        self.showing, self.by_kind = False, defaultdict(list)

    def play(self, channel, job, progress):
        self.name, self.names, self._channel = channel.name, job.roles, channel
        self.send = channel.send
        self._keys_from = {LEADER: {DEALER}, SECOND: {DEALER, LEADER}, DEALER: set()}[self.name]
        for sender, own in zip("abc", job.shares, strict=True):
            if sender != self.name:
                self.keys += [own.key] if own.key else []
                self.masked += [own.remainder] if own.remainder else []
        return run_job(self, job, progress)

    def receive(self, sender):
        content = self._channel.receive(sender)
        if self.showing or self.name == DEALER:
            self.shown.append(content)
        elif sender in self._keys_from:
            self.keys.append(content)
            self._keys_from.remove(sender)
        elif sender == DEALER:
            self.masked.append(content)
        return content

    def exchanged(self, own, theirs):
        """A bare share looks random too. What gives it away is the role's own half beside it."""
        if own.dtype == np.uint8:  # the decided bits
            return
        self.masked.append(theirs.tobytes())
        halves = [np.frombuffer(half.tobytes(), np.uint8) for half in (own, theirs)]
        self.joined.append(np.bitwise_xor(*halves))
        self.by_kind[own.dtype, own.ndim].append(self.joined[-1])
        if own.dtype.kind == "V":  # numbers of the ring, or their low bytes
            whole = np.zeros((2, own.size), ring.ELEMENT)
            low_bytes(whole[0], own.itemsize)[:], low_bytes(whole[1], own.itemsize)[:] = own, theirs
            self.joined.append(low_bytes(ring.add(*whole), own.itemsize).copy())


def train(study, kind, fixed=None, run=0):
    """Each role's view. The keys that the role `fixed` knows are the same in every run."""
    views, dealt = {name: View() for name in "abc"}, itertools.count()
    record, open_, decide = simulation.MemoryLink.record, Engine.open, Role.decide
    exchange = Holder._exchange

    def key(known_to, *label):
        return hashlib.sha256(repr((label, fixed in known_to or run)).encode()).digest()

    def seeded_record(link, slot, kind, compute):
        own = key((link.name, LEADER), link.name, slot.round)
        return record(link, slot, kind, (lambda: own) if slot.tag == "key" else compute)

    def show(engine, figures):
        engine.channel.showing = True
        found = open_(engine, figures)
        engine.channel.showing = False
        return found

    def noted_decision(engine, *arguments):
        engine.channel.decided.append((found := decide(engine, *arguments)).ravel())
        return found

    def noted_exchange(engine, sent):
        for own, theirs in zip(sent, received := exchange(engine, sent), strict=True):
            engine.channel.exchanged(own, theirs)
        return received

    with pytest.MonkeyPatch.context() as patch:
        if fixed:
            patch.setattr(simulation.MemoryLink, "record", seeded_record)
            patch.setattr(dealer, "new_key", lambda: key("ab"[(n := next(dealt)) % 2], n))
            patch.setattr(holder, "new_key", lambda: key("ab", "common"))
        patch.setattr(simulation, "run_job", lambda own, *rest: views[own.name].play(own, *rest))
        patch.setattr(Engine, "open", show)
        patch.setattr(Role, "decide", noted_decision)
        patch.setattr(Holder, "_exchange", noted_exchange)
        options = make_study({"label": "y", "privacy": "mpc", **STUDIES[study]})
        tables = support.tables(support.divided(table(kind), 3))
        model = simulation.Simulation(tables, options).run(looks_locally=False)[LEADER].model
    assert model.training.rounds > 1
    return views


def failures(study, kind, role):
    """The names of the tests of uniformity that the role's view fails, as they are found."""
    views = []
    for run in range(RUNS):
        views.append(view := train(study, kind, role, run)[role])
        assert view.keys == views[0].keys
        for bits in (np.unpackbits(np.concatenate(kind)) for kind in view.by_kind.values()):
            if _unlikely(bits.sum(keepdims=True), len(bits)):
                yield "the ones in one kind of message"
        yield from _within_a_run(_bytes(view.masked))
        yield from _within_a_run(_bytes(view.joined))
    for part in ("masked", "joined"):
        runs = [_bytes(getattr(view, part)) for view in views]
        yield from _across_runs(np.array([own[: min(map(len, runs))] for own in runs]))


def _bytes(messages):
    content = np.concatenate([np.frombuffer(message, np.uint8) for message in messages])
    assert len(content) > 100_000
    return content[: len(content) // 8 * 8]


def _within_a_run(content):
    if stats.chisquare(np.bincount(content, minlength=256)).pvalue < ALARM:
        yield "byte frequencies"
    bits = np.unpackbits(content).reshape(-1, 64)
    if _unlikely(bits.sum(axis=0), len(bits)):
        yield "bit frequencies"


def _across_runs(runs):
    words = runs.view(np.uint16)
    if (words == words[0]).all(axis=0).any():
        yield "two bytes that never change"
    ones = sum(np.unpackbits(run) for run in runs)
    expected = stats.binom.pmf(range(RUNS + 1), RUNS, 0.5) * len(ones)
    if stats.chisquare(np.bincount(ones, minlength=RUNS + 1), expected).pvalue < ALARM:
        yield "each bit's frequency"
    changes = np.bitwise_count(runs[1:] ^ runs[0]).reshape(RUNS - 1, -1, 8).sum(axis=(0, 2))
    if _unlikely(changes, 64 * (RUNS - 1)):
        yield "a word that changes too little or too much"


def _unlikely(ones, tosses):
    fewest = min(ones.min(), tosses - ones.max())
    return 2 * len(ones) * stats.binom.cdf(fewest, tosses, 0.5) < ALARM


@pytest.mark.parametrize("role", [LEADER, SECOND])
@pytest.mark.parametrize("kind", ["zeros and ones", "huge and tiny"])
@pytest.mark.parametrize("study", STUDIES)
def test_a_holder_receives_only_noise(study, kind, role):
    assert list(failures(study, kind, role)) == []


@pytest.mark.parametrize("study", STUDIES)
def test_the_dealer_receives_only_the_decided_bits(study):
    view = train(study, "huge and tiny")[DEALER]
    assert view.keys == view.masked == []
    first, second = (np.frombuffer(b"".join(view.shown[k::2]), np.uint8) for k in (0, 1))
    assert (first ^ second).tolist() == np.concatenate(view.decided).tolist() != []
    assert len(np.unique(first)) > len(first) / 4 > 4  # bare halves would be zeros and ones


def test_every_key_is_new():
    runs = [train("svm", "zeros and ones") for _ in range(2)]
    keys = [key for views in runs for view in views.values() for key in view.keys]
    assert len(set(keys)) == len(keys) >= 10
    assert {len(key) for key in keys} == {KEY_BYTES}


def _without_masks(patch, protocol, axes=1):
    """At the holders and the dealer alike, so that the training still gives its result."""

    def taken_out(draw, zeros):
        def masks(engine, group, shape):
            callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
            chosen = protocol in callers and len(shape) == axes
            return zeros(np.zeros(shape, group.dtype)) if chosen else draw(engine, group, shape)

        return masks

    patch.setattr(Holder, "_mask", taken_out(Holder._mask, lambda zeros: zeros))
    patch.setattr(Dealer, "_masks", taken_out(Dealer._masks, lambda zeros: (zeros, zeros)))


def _without_dealt_shares(patch, group):
    dealt, deal = Holder._dealt, Dealer._second_share

    def nothing_for_the_leader(holder, own, shape):
        share = dealt(holder, own, shape)
        return np.zeros_like(share) if holder.leads and own is group else share

    def all_for_the_second(engine, own, values):
        bare = own._replace(subtract=lambda values, first: values)
        return deal(engine, bare if own is group else own, values)

    patch.setattr(Holder, "_dealt", nothing_for_the_leader)
    patch.setattr(Dealer, "_second_share", all_for_the_second)


def _without_hand_in(patch):
    class Zeros(shares.RandomStream):
        draw = staticmethod(np.zeros)

    patch.setattr(shares, "RandomStream", Zeros)


TAKEN_OUT = {
    "a factor's": (LEADER, _without_masks, "_opening"),
    "a masked truncation's": (LEADER, _without_masks, "_masked_truncation"),
    "a small truncation's": (LEADER, _without_masks, "_small_truncation"),
    "the comparison's digits'": (LEADER, _without_masks, "_sign", 2),
    "the comparison's carries'": (SECOND, _without_masks, "_sign", 3),
    "the bit conversion's": (LEADER, _without_masks, "_sign"),
    "a dealt number's": (SECOND, _without_dealt_shares, NUMBERS),
    "a dealt word's": (SECOND, _without_dealt_shares, WORDS),
    "a dealt bit's": (SECOND, _without_dealt_shares, BITS),
    "the hand-in's": (SECOND, _without_hand_in),
}


@pytest.mark.parametrize("mask", TAKEN_OUT)
def test_a_missing_mask_is_found(mask, monkeypatch):
    role, take_out, *arguments = TAKEN_OUT[mask]
    take_out(monkeypatch, *arguments)
    assert next(failures("logistic", "huge and tiny", role), None)


@pytest.mark.parametrize("is_masked", [True, False])
def test_a_long_truncation_sends_noise_only_under_its_mask(is_masked, monkeypatch):
    """It sends one bit of each share, which looks random if the share does. A constant's do not."""
    received, exchange = [], Holder._exchange

    def noted_exchange(engine, sent):
        received.extend(found := exchange(engine, sent))
        return found

    def play(channel):
        engine = Dealer(channel) if channel.name == DEALER else Holder(channel)
        awaited(engine.constant(np.arange(2.0**17)).rounded(0).share)
        engine.flush()

    monkeypatch.setattr(Holder, "_exchange", noted_exchange)
    if not is_masked:
        _without_masks(monkeypatch, "_truncation")
    run_locally(dict.fromkeys("abc", play))
    assert [not any(_within_a_run(part.view(np.uint8))) for part in received] == [is_masked] * 2
