"""The built-in engine takes as many turns as a program's longest chain of operations."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mpc.clear import ROLES
from unpooled.models.linear.openings import MEANS
from unpooled.mpc import schedule
from unpooled.mpc.builtin.dealer import Dealer
from unpooled.mpc.builtin.holder import Holder
from unpooled.mpc.exit import OutOfRange, decide
from unpooled.mpc.functions import departures
from unpooled.mpc.local import Traffic, run_locally
from unpooled.mpc.opened import FINISHED
from unpooled.mpc.randomness import new_key
from unpooled.mpc.shares import Input, split

VALUES = np.linspace(-1, 1, 12)


def run(program, values=VALUES):
    """Return a program's result, and its turns without those of the keys and of the opening."""
    roles, traffic = ROLES["builtin"], Traffic()
    hands = dict(zip(roles, split({"x": Input(values)}, new_key()), strict=True))

    def play(channel):
        engine = Dealer(channel) if channel.name == roles[2] else Holder(channel)
        return engine.open([(MEANS, program(hands[channel.name].secrets(engine)["x"]))])[0]

    return run_locally(dict.fromkeys(roles, play), traffic)[roles[0]], traffic.turns - 2


def eighth_power(x):
    return ((x**2) ** 2) ** 2


@pytest.mark.parametrize(
    ("program", "turns"),
    [
        (lambda x: x * x, 1),
        (eighth_power, 3),
        (lambda x: x < 0.5, 4),
        (lambda x: np.where(x < 0.5, x, x * x), 4),
        (lambda x: np.stack([eighth_power(x + k) * (x[k] < 0) for k in range(5)]), 4),
    ],
)
def test_turns(program, turns):
    found, taken = run(program)
    assert_allclose(found, program(VALUES), rtol=1e-9, atol=1e-9)
    assert taken == turns


def test_other_work_goes_on_in_the_turns_of_a_decision():
    def program(x):
        power = eighth_power(eighth_power(x))
        assert decide(FINISHED, x < 0).tolist() == (VALUES < 0).tolist()
        return power

    found, turns = run(program)
    assert_allclose(found, VALUES**64, atol=1e-9)
    assert turns == 6


def test_an_index_may_be_changed_before_the_shares_have_come():
    def program(x):
        places = np.arange(3)
        chosen = (x * x)[places]
        places += 5
        return chosen

    assert_allclose(run(program)[0], VALUES[:3] ** 2, atol=1e-9)


def test_work_is_not_put_off_without_end(monkeypatch):
    def program(x):
        return np.stack([(x + k) * (x + k) for k in range(20)])

    monkeypatch.setattr(schedule, "_MOST_BACKLOG", 2**12)
    found, turns = run(program)
    assert_allclose(found, program(VALUES), atol=1e-9)
    assert 3 <= turns < 20


def halved_until_small(x):
    while not decide(FINISHED, x < 0.1):
        x = x * 0.5
    return x


@pytest.mark.parametrize(("at_once", "turns"), [(1, 5 * (4 + 5 + 5)), (2, 5 * (4 + 5)), (3, 5 * 5)])
def test_parts_that_decide_run_side_by_side(at_once, turns):
    def program(x):
        parts = [partial(halved_until_small, x[k]) for k in (-3, -2, -1)]
        return np.stack(x.engine.side_by_side(parts, at_once))

    found, taken = run(program)
    assert_allclose(found, VALUES[-3:] / [8, 16, 16])
    assert taken == turns


def test_each_part_has_its_own_range_tests_and_hands_on_those_that_it_leaves():
    def counted(x):
        x.checked(-1, 0.7)
        halved_until_small(x[-1])
        return departures(x.engine)

    def program(x):
        x.checked(-0.9, 1)
        (own, _) = x.engine.side_by_side([partial(counted, x), partial(x.checked, -0.5, 1)], 2)
        return np.stack([own, departures(x.engine)])

    assert run(program)[0].tolist() == [2, 1 + 3]


def test_an_error_in_one_part_ends_them_all():
    def fails(x):
        decide(FINISHED, x < 0)
        raise OutOfRange

    def program(x):
        with pytest.raises(OutOfRange):
            x.engine.side_by_side([partial(halved_until_small, x[-1]), partial(fails, x)], 2)
        return x * x

    assert_allclose(run(program)[0], VALUES**2, atol=1e-9)
