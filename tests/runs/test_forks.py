"""A party that goes back in time, or runs twice, never leads to a wrong model."""

import os
import random
import shutil
import sqlite3
from contextlib import ExitStack, closing

import numpy as np
import pytest

import unpooled
from consortium import Consortium, Hub, finish
from support import DECLARED, GUARDED, clinic, command, divided, result_of, sample, saved
from unpooled.privacy import masks
from unpooled.runs.run_secret import RunSecret
from unpooled.wire import codec

LOGISTIC = ["--label", "y", "--model", "logistic", "--max-rounds", 3, *GUARDED]
STUDIES = {
    "guarded": LOGISTIC,
    "dp": [*LOGISTIC, "--privacy", "dp", "--dp-epsilon", 100, *DECLARED],
}
FAULTS = ["restored", "restored with its ledger", "cloned", "second state", "lost"]
FORKED = "has lost its state folder, gone back to an earlier copy of it, or been started twice"
LEFT_OPEN = "left its last run of the plan unfinished, in a state folder that is lost"
POINTS = range(100) if os.environ.get("UNPOOLED_SLOW_TESTS") else [0, 3, 7, 14, 21, 29]


class Run:
    """Calls with --no-wait, noting every value that was ever made for each slot."""

    def __init__(self, consortium, by_hand):
        self.consortium, self.by_hand = consortium, by_hand
        self.ends, self.made, self.stored = {}, {}, {}

    def call(self, name, state=None):
        """One call by the party, or by its second process."""
        who, home = (name, state), self.consortium.folder / name
        if who in self.ends:
            return
        extra = ["--state", state, "--out", home / "second.json"] if state else []
        if self.by_hand:
            extra += ["--via", home / "post"]
        result = self.consortium.step(name, *extra, "--json", code=(0, 3, 75))
        finished = all(
            (self.consortium.folder / n / "model.json").exists() for n in "abc" if n != name
        )
        if result.exit_code != 75 or (finished and LEFT_OPEN in result.stderr):
            self.ends[who] = result
        for journal in (state or self.consortium.state(name)).glob("*.journal"):
            with closing(sqlite3.connect(journal)) as db:
                for slot, sent in db.execute("SELECT name, sent FROM outbox"):
                    self.made.setdefault(slot, set()).add(sent)
        folder = home / "post" if self.by_hand else self.consortium.folder / "mail"
        for path in folder.glob(f"*.from-{name}.*"):
            self.stored.setdefault(path.name, set()).add(path.read_bytes())
            if self.by_hand:
                (post := self.consortium.folder / path.name[3] / "post").mkdir(exist_ok=True)
                path.replace(post / path.name)

    def turns(self, count, *second):
        for _ in range(count):
            for name in "abc":
                self.call(name)
                if second and second[0] == name:
                    self.call(*second)


def replace(target, source):
    shutil.rmtree(target) if target.is_dir() else target.unlink(missing_ok=True)
    if source.exists():
        (shutil.copytree if source.is_dir() else shutil.copy)(source, target)


@pytest.mark.parametrize("point", POINTS)
def test_a_run_ends_with_the_uninterrupted_model_or_all_are_told_why_not(tmp_path, point):
    chance = random.Random(point)
    via, level = ["folder", "by hand", "hub"][point % 3], ["guarded", "dp"][point % 2]
    fault, victim = FAULTS[point % 5], chance.choice("aabc")
    three = Consortium(tmp_path, saved(tmp_path, *divided(clinic(900), 3)), *STUDIES[level])
    run, state, ledger = Run(three, via == "by hand"), three.state(victim), f"{victim}.ledger"
    with ExitStack() as stack:
        if via == "hub":
            stack.enter_context(Hub(three, tls=False))
        run.turns(chance.randint(1, 5))
        replace(tmp_path / "copy", state)
        replace(tmp_path / "ledger", tmp_path / victim / ledger)
        run.turns(chance.randint(0 if fault == "cloned" else 1, 2))
        second = ()
        if fault in ("cloned", "second state"):
            second = (victim, tmp_path / ("copy" if fault == "cloned" else "new"))
        elif (victim, None) not in run.ends:
            replace(state, tmp_path / ("nothing" if fault == "lost" else "copy"))
            if fault == "restored with its ledger":
                replace(tmp_path / victim / ledger, tmp_path / "ledger")
        run.turns(20, *second)

        finished = [name for name in "abc" if run.ends[name, None].exit_code == 0]
        for (name, _), end in run.ends.items():
            told = {0: "", 3: f"Party {victim} {FORKED}", 75: LEFT_OPEN}
            assert told[end.exit_code] in end.stderr
            assert name in finished or not (tmp_path / name / "model.json").exists()
        assert len(finished) in (0, 3) or set("abc") - set(finished) == {victim}
        assert len({path.read_bytes() for path in tmp_path.glob("[abc]/*.json")}) <= 1
        assert all(len(values) == 1 for values in run.stored.values())
        if fault != "restored with its ledger":  # then the transport is the first to notice
            assert all(len(values) == 1 for values in run.made.values())

        if not finished:  # the advice works
            for _ in range(2):
                for name in "abc":
                    run.ends.pop((name, None))
                run.turns(20)
                if all(run.ends[name, None].exit_code == 0 for name in "abc"):
                    break
            three.model()
    model = tmp_path / (finished or "a")[0] / "model.json"
    study = ["--privacy", "guarded", *three.study]
    command("simulate", *three.files.values(), *study, "--out", tmp_path / "simulated.json")
    np.testing.assert_allclose(
        unpooled.load(model).predict_proba(clinic()),
        unpooled.load(tmp_path / "simulated.json").predict_proba(clinic()),
        atol=0.1 if level == "dp" else 1e-9,
    )


@pytest.fixture
def three(tmp_path):
    return Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 3)), *LOGISTIC)


@pytest.mark.parametrize("victim", sample("ab", "b"))
def test_live_parties_on_a_hub_name_the_one_that_was_started_twice(three, victim):
    with Hub(three, tls=False):
        for name in "abc" * 4:
            three.step(name)
        second = three.start(victim, "--state", three.folder / "second")
        others = [three.start(name) for name in "abc" if name != victim]
        for process in [*others, second]:
            said = finish(process, 3)
            assert f"Party {victim} {FORKED}" in said
            assert "new run" in said
            assert "Nothing is lost" not in said
        assert f"Party {victim} {FORKED}" in three.step(victim, code=3).stderr
        three.step_all()
    three.assert_equals_simulation()


def test_a_restored_journal_says_that_its_log_is_incomplete(three):
    for name in "abc" * 2:
        three.step(name)
    replace(three.folder / "copy", three.state("b"))
    for name in "abc" * 2:
        three.step(name)
    replace(three.state("b"), three.folder / "copy")
    before = set(three.via.iterdir())
    three.step("b", code=3)
    assert all(".failed-" in path.name for path in set(three.via.iterdir()) - before)
    assert "may be incomplete" in command("log", three.state("b")).stdout
    assert not result_of("log", three.state("b"))["runs"][0]["complete"]


def rewrite_record(consortium, name, tag, change):
    secret = RunSecret.load(*consortium.state(name).glob("*.secret"))
    with closing(sqlite3.connect(*consortium.state(name).glob("*.journal"))) as db, db:
        (content,) = db.execute("SELECT content FROM records WHERE tag = ?", (tag,)).fetchone()
        changed = secret.encrypt(change(secret.decrypt(content)))
        db.execute("UPDATE records SET content = ? WHERE tag = ?", (changed, tag))


def last_words(consortium):
    run = Run(consortium, by_hand=False)
    run.turns(20)
    assert not list(consortium.folder.glob("*/model.json"))
    return [run.ends[name, None].stderr for name in "abc"]


def test_masks_that_do_not_cancel_end_the_run_for_all(three):
    for name in "abc" * 2:
        three.step(name)
    rewrite_record(three, "b", "secret", lambda content: content[:-32] + masks.new_secret())
    assert all("the masks in a sum did not cancel" in said for said in last_words(three))


def test_no_party_saves_a_model_that_the_others_do_not_hold(three):
    while not list(three.via.glob("*.0001.*")):
        for name in "bca":
            three.step(name)
    rewrite_record(  # which the first party has already announced
        three, "a", "spreads-sum", lambda old: codec.encode(codec.decode(old, np.ndarray) * 1.001)
    )
    assert all("the parties' models differ" in said for said in last_words(three))


@pytest.mark.parametrize("seed", range(20))
def test_any_wrong_mask_is_noticed(seed):
    chance = random.Random(seed)
    count, values = chance.randint(2, 6), np.zeros(chance.randint(1, 5))
    secrets = [masks.new_secret() for _ in range(count)]
    keys, slots = list(map(masks.public_key, secrets)), ["1/gradient"] * count

    def total():
        own = zip(secrets, slots, range(count), strict=True)
        return masks.add_terms([masks.Masks(s, keys, k).hide(values, slot) for s, slot, k in own])

    assert not total().any()
    if seed % 2:
        secrets[chance.randrange(count)] = masks.new_secret()
    else:
        slots[chance.randrange(count)] = "2/gradient"
    assert total() is None
