"""The one exit: what it costs, what it refuses, and that nothing goes round it."""

import ast
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import support
import unpooled
from mpc.clear import ENGINES, ClearEngine, run_program, run_roles
from mpc.studies import study
from unpooled.errors import InputError
from unpooled.models.registry import family_of, make_study
from unpooled.mpc.exit import Figure, Findings, OutOfRange, decide, release, release_in_clear
from unpooled.mpc.job import OUT_OF_RANGE, Job, Program
from unpooled.mpc.local import Traffic, run_locally
from unpooled.mpc.opened import REFUSAL, ROW_COUNTS, Opening, Rule
from unpooled.mpc.randomness import new_key
from unpooled.mpc.roles import run_job
from unpooled.mpc.shares import Input, split
from unpooled.protocols.secure import dismiss_helper, securely, securely_for
from unpooled.runs.simulation import Simulation
from unpooled.wire.codec import encode

SCORES = Opening("scores", "The values of a test.", Rule("They are made up."))
VALUES = np.array([[0.75, -3.0], [1000.1, 0.0]])


class Shows(Program, frozen=True):
    """Opens the first party's values, several times over, if they are under `most` in size."""

    __module__ = "mpc.test_exit"  # for SPU's process

    figures: int = 1
    most: float | None = None

    def compute(self, engine, inputs):
        x = inputs[0]["x"]
        x = x if self.most is None else x.checked(-self.most, self.most)
        figures = {str(k): Figure(SCORES, x[k % 2]) for k in range(self.figures)}
        return Findings(figures, lambda opened: [row.tolist() for row in opened.values()])


def messages_and_turns(program):
    """Count what the second holder sends the leader on the built-in engine, and the turns."""
    roles, sent, traffic = ("a", "b", "c"), [], Traffic()
    job = partial(Job, name="Shows", settings=encode(program), engine="builtin", roles=roles)

    def play(shares, channel):
        send = channel.send
        channel.send = lambda to, content: (sent.append((channel.name, to)), send(to, content))
        return run_job(
            channel, job(round=0, openings=("scores", "refusal"), shares=[shares]), print
        )

    hands = split({"x": Input(VALUES)}, new_key())
    run_locally({r: partial(play, hand) for r, hand in zip(roles, hands, strict=True)}, traffic)
    return sent.count(("b", "a")), traffic.turns


def test_all_figures_leave_in_one_message_and_no_test_costs_no_turn():
    """The first turn is the dealer's keys."""
    assert messages_and_turns(Shows(figures=1)) == messages_and_turns(Shows(figures=7)) == (1, 2)
    assert messages_and_turns(Shows(most=2000))[1] > 2


@pytest.mark.parametrize("engine", ENGINES)
def test_values_within_their_range_are_opened(engine):
    found = run_program(engine, Shows(2, 2000), [{"x": Input(VALUES)}], list[list[float]])
    np.testing.assert_allclose(found, VALUES, atol=1e-11)


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_every_role_refuses_a_value_that_has_left_its_range(engine):
    answers = run_roles(engine, Shows(most=1000), [{"x": Input(VALUES)}])
    assert set(answers.values()) == {OUT_OF_RANGE}


@pytest.mark.parametrize("figures", [0, 1])
def test_a_refusal_opens_one_bit_and_no_figure(figures):
    engine = ClearEngine()
    with pytest.raises(OutOfRange):
        Shows(figures, most=1000).run(engine, [{"x": engine.secret(VALUES)}])
    assert [(name, value.tolist()) for name, value in engine.shown] == [("refusal", 1)]


@pytest.mark.parametrize("parties", [2, 4])
@pytest.mark.parametrize("only_for", [None, "b"])
def test_the_refusal_reaches_every_party_and_leaves_no_helper_waiting(parties, only_for):
    async def part(party, table):
        party.openings = [SCORES, REFUSAL]
        work = Shows(most=1000), {"x": Input(VALUES)}, list[list[float]], "values"
        with pytest.raises(InputError, match="too large or too small") as refusal:
            await (securely_for(party, only_for, *work) if only_for else securely(party, *work))
        dismiss_helper(party)
        return refusal.type

    tables = support.tables(support.divided(support.clinic(), parties))
    raised = Simulation(tables, make_study({"label": "y"})).play(part)
    assert list(raised.values()) == [OutOfRange] * parties


def test_secrets_and_floats_are_rounded_alike():
    engine, expected = ClearEngine(), [[0.75, -3.0], [992.0, 0.0]]
    secret, clear = (Findings.of(Figure(SCORES, x, 5)) for x in (engine.secret(VALUES), VALUES))
    assert release(engine, secret).tolist() == release_in_clear(clear).tolist() == expected
    assert all((value == np.rint(value)).all() for _, value in engine.shown)


def test_an_opening_must_declare_a_rule():
    for rule in (None, "", Rule("")):
        with pytest.raises(TypeError, match="declares no rule"):
            Opening("scores", "The values of a test.", rule)


@pytest.mark.parametrize(
    ("rule", "lack"), [({"hides": True}, "disclosure check"), ({"rounds": True}, "rounded")]
)
def test_a_figure_that_lacks_what_its_rule_asks_for_is_not_opened(rule, lack):
    engine, opening = ClearEngine(), Opening("scores", "Values.", Rule("A test's.", **rule))
    with pytest.raises(AssertionError, match=lack):
        release(engine, Findings.of(Figure(opening, engine.secret(VALUES))))
    with pytest.raises(AssertionError, match="that a helper sees"):
        decide(opening, engine.secret([1.0], 0))
    assert not engine.shown


def test_hidden_numbers_are_never_sent_and_the_others_are_rounded_to_their_steps():
    engine, hidden = ClearEngine(), np.array([[False, True], [False, False]])
    squares, expected = np.array([0.3**2, 100.0]), [[0.75, np.nan], [1000.0, 0.0]]
    secret = Figure(SCORES, engine.secret(VALUES), None, hidden, engine.secret(squares))
    np.testing.assert_array_equal(release(engine, Findings.of(secret)), expected)
    clear = Figure(SCORES, VALUES, None, hidden, squares)
    np.testing.assert_array_equal(release_in_clear(Findings.of(clear)), expected)
    assert [value.tolist() for _, value in engine.shown] == [[[3, 4000, 0], [-2, -2, 3]]]


def test_a_run_cannot_open_what_its_study_has_not_declared(monkeypatch):
    options = {"model": "describe", "label": None}
    family = family_of(make_study(options))
    monkeypatch.setattr(type(family), "openings", lambda self, study: [ROW_COUNTS])
    for clear in (True, False):
        with pytest.raises(AssertionError, match="'suppression' is not among this study's"):
            study(support.clinic(), clear=clear, **options)


def has_an_engine_show_something(path):
    return any(
        isinstance(node, ast.Attribute)
        and node.attr in ("open", "decide")
        and "engine" in ast.unparse(node.value).lower()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    )


def test_only_the_exit_has_an_engine_show_anything():
    root = Path(unpooled.__file__).parent
    paths = filter(has_an_engine_show_something, root.rglob("*.py"))
    assert [path.relative_to(root).as_posix() for path in paths] == ["mpc/exit.py"]
