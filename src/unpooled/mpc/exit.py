"""The one exit of secure computation. A program returns secrets, and only this module shows them.

`release` holds each of a program's figures to its opening's rule. It leaves out what the disclosure
check has hidden, rounds the rest, makes sure that no value behind them has left its range, and
opens them to the leader. On its way, a method may `decide` bits that every role acts on.

A decision from joint sums runs on floats at the levels that have no engine. So floats can pass
through here too, and are rounded alike.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.errors import BeyondEngine
from unpooled.mpc.engine import Engine
from unpooled.mpc.floating import COARSEST_STEP, FINEST_STEP, Floating
from unpooled.mpc.functions import departures
from unpooled.mpc.opened import REFUSAL, Opening
from unpooled.mpc.secret import Secret, concatenate, stack

_LARGEST_EXPONENT = 900  # keeps an opened number within the range of a float
_PLACES = 2 ** np.arange(32)  # of the bits of an integer that is decided


class Figure(NamedTuple):
    """Secret numbers that are to be opened, with the declaration that allows it.

    With neither `digits` nor `squared_step`, the value must have been rounded already.
    """

    opening: Opening
    value: Floating | Secret | Floats
    digits: int | None = None  # significant binary digits to keep
    # The check's verdict, which all roles know. What it hides is never sent, and comes out as NaN.
    hidden: Flags | bool | None = None
    # The value is rounded to a whole number of steps: the largest power of two whose square is at
    # most this. Of a `Floating`, it is the mantissa's step. That power of two is opened too.
    squared_step: Secret | Floats | None = None


class Findings(NamedTuple):
    """What a program returns. Only the leader works out the `result`."""

    figures: Mapping[str, Figure]
    result: Callable[[Mapping[str, Floats]], object]  # from the opened figures, by the same keys

    @classmethod
    def public(cls, result: object) -> "Findings":
        """Return a result that follows from what has been decided, and so opens nothing more."""
        return cls({}, lambda opened: result)

    @classmethod
    def of(cls, figure: Figure, result: Callable[[Floats], object] = np.asarray) -> "Findings":
        """Return a result that follows from a single figure."""
        return cls({"figure": figure}, lambda opened: result(opened["figure"]))


class OutOfRange(BeyondEngine):
    """A secret has left its range, so no figure can be trusted. Every role raises this at once."""

    def __init__(self) -> None:
        super().__init__(
            "A number grew too large or too small for secure computation, so there is no result. "
            "Each party should look for extreme cells with `unpooled check`, and correct them or "
            "leave their column out."
        )


def release(engine: Engine, findings: Findings) -> object:
    """Open the figures to the leader, and return the program's result there. Others get None."""
    opened = _open(engine, findings.figures)
    return findings.result(opened) if engine.leads else None


def release_early(engine: Engine, findings: Findings) -> object:
    """Do as `release` does, in the middle of a program. Other roles get the result of zeros."""
    return findings.result(_open(engine, findings.figures))


def release_in_clear(findings: Findings) -> object:
    """Return the result of findings whose figures are floats."""
    figures = findings.figures
    return findings.result({key: _open_floats(figure) for key, figure in figures.items()})


def open_early(figure: Figure) -> Floats:
    """Show the leader a figure that a method needs on its way. The other roles get zeros."""
    if isinstance(value := figure.value, Floating | Secret):
        engine = _engine_of(value if isinstance(value, Secret) else value.mantissa)
        return _open(engine, {"figure": figure})["figure"]
    return _open_floats(figure)


def decide(opening: Opening, flags: Secret | Floats) -> Flags:
    """Show every role some zeros and ones, by which a method steers.

    Range tests stay pending, since a method may try a step that fails them and then take it back.
    Those that it has not looked at by the time a figure is opened stop the run there.
    """
    _check_steers(opening)
    if isinstance(flags, Secret):
        return _engine_of(flags).decide(opening, flags)
    return np.asarray(flags > 0.5)


def decide_integers(opening: Opening, integers: Secret | Floats) -> Indices:
    """Show every role some integers from 0 to 2**32. The leader sees them, and passes them on."""
    seen = np.rint(open_early(Figure(opening, integers))).astype(np.intp)
    if not isinstance(integers, Secret):
        return np.asarray(seen)
    bits = integers.engine.constant(seen[..., np.newaxis] // _PLACES % 2, 0)
    return np.asarray(decide(opening, bits) @ _PLACES, np.intp)


def announce(engine: Engine, opening: Opening, content: bytes) -> bytes:
    """Show every role the leader's `content`, which follows from figures that it has been shown."""
    _check_steers(opening)
    return engine.announce(opening, content)


def _check_steers(opening: Opening) -> None:
    if not opening.steers:
        raise AssertionError(f"{opening!r} has not been declared as something that a helper sees")


def _engine_of(secret: Secret) -> Engine:
    return cast(Engine, secret.engine)


def _open(engine: Engine, figures: Mapping[str, Figure]) -> dict[str, Floats]:
    """Open all that the figures' rules allow, in one message."""
    shown = {key: _shown_part(figure) for key, figure in figures.items()}
    opened = _open_whole(engine, shown)
    return {key: _with_gaps(opened[key], figure) for key, figure in figures.items()}


def _open_floats(figure: Figure) -> Floats:
    return _with_gaps(_rounded_floats(_shown_part(figure)), figure)


def _shown_part(figure: Figure) -> Figure:
    """Hold a figure to its rule, and return it without its hidden numbers."""
    opening, value, digits, hidden, squared_step = figure
    if opening.rule.hides and hidden is None:
        raise AssertionError(f"a figure of {opening!r} has not been through the disclosure check")
    if opening.rule.rounds and digits is None and squared_step is None:
        raise AssertionError(f"a figure of {opening!r} does not say how it is to be rounded")
    if not np.any(hidden):
        return figure
    shape = _shape_of(value)
    shown = ~np.broadcast_to(np.asarray(hidden), shape)

    def part(numbers: Any) -> Any:
        return np.broadcast_to(numbers, shape)[shown]

    value = Floating(*map(part, value)) if isinstance(value, Floating) else part(value)
    return Figure(
        opening, value, digits, False, None if squared_step is None else part(squared_step)
    )


def _with_gaps(opened: Floats, figure: Figure) -> Floats:
    if not np.any(figure.hidden):
        return opened
    whole = np.full(_shape_of(figure.value), np.nan)
    whole[~np.broadcast_to(np.asarray(figure.hidden), whole.shape)] = opened
    return whole


def _shape_of(value: Floating | Secret | Floats) -> tuple[int, ...]:
    return (value.mantissa if isinstance(value, Floating) else value).shape


def _open_whole(engine: Engine, figures: Mapping[str, Figure]) -> dict[str, Floats]:
    """Round the figures, look at the range tests, and open all the figures in one message."""
    values: dict[str, Any] = {key: figure.value for key, figure in figures.items()}
    values |= _to_digits(figures) | _to_steps(figures)
    secrets = {
        key: stack(value) if isinstance(value, Floating) else value for key, value in values.items()
    }
    if (strays := departures(engine)) is not None and decide(REFUSAL, strays > 0):
        raise OutOfRange
    filled = {key: secret for key, secret in secrets.items() if secret.size}
    found = engine.open([(figures[key].opening, secret) for key, secret in filled.items()])
    opened = {key: np.zeros(secret.shape) for key, secret in secrets.items()}
    opened |= dict(zip(filled, found, strict=True))
    return {
        key: _as_floats(*numbers) if isinstance(values[key], Floating) else numbers
        for key, numbers in opened.items()
    }


def _to_digits(figures: Mapping[str, Figure]) -> dict[str, Floating]:
    """Round all the figures that give their digits, in the messages of one."""
    asking = {key: figure for key, figure in figures.items() if figure.digits is not None}
    values = [_as_floating(figure.value) for figure in asking.values()]
    sizes = [value.mantissa.size for value in values]
    if not sum(sizes):
        return {}
    digits = np.repeat([figure.digits or 0 for figure in asking.values()], sizes)
    rounded = Floating.joined(values).significant(digits.astype(np.float64))
    return dict(zip(asking, _taken_apart(rounded, values), strict=True))


def _to_steps(figures: Mapping[str, Figure]) -> dict[str, Floating]:
    """Round all the figures that give their step, in the messages of one."""
    asking = {key: figure for key, figure in figures.items() if figure.squared_step is not None}
    values = [_as_floating(figure.value) for figure in asking.values()]
    if not sum(value.mantissa.size for value in values):
        return {}
    squares = [
        (0 * value.exponent + cast(Secret, figure.squared_step)).unbounded.reshape(-1)
        for figure, value in zip(asking.values(), values, strict=True)
    ]
    rounded = Floating.joined(values).in_steps(concatenate(squares))
    return dict(zip(asking, _taken_apart(rounded, values), strict=True))


def _taken_apart(joined: Floating, parts: list[Floating]) -> list[Floating]:
    sizes = [part.mantissa.size for part in parts]
    places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return [
        joined.at(place.reshape(part.mantissa.shape))
        for part, place in zip(parts, places, strict=True)
    ]


def _as_floating(value: Floating | Secret | Floats) -> Floating:
    """Return a figure in the form that the rounding takes, which proves its own bounds."""
    if isinstance(value, Floating):
        exponent = value.exponent.rearranged(lambda x: np.broadcast_to(x, value.mantissa.shape))
        return Floating(value.mantissa.unbounded, exponent.unbounded)
    assert isinstance(value, Secret)
    return Floating.plain(value.unbounded)


def _as_floats(mantissas: Floats, exponents: Floats) -> Floats:
    powers = exponents.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).astype(np.intc)
    return np.asarray(np.ldexp(mantissas, powers))


def _rounded_floats(figure: Figure) -> Floats:
    values = np.asarray(figure.value)
    if figure.squared_step is not None:
        squares = np.clip(figure.squared_step, 4.0**FINEST_STEP, 4.0**COARSEST_STEP)
        steps = 2.0 ** ((np.frexp(squares)[1] - 1) // 2)
        return np.asarray(np.floor(values / steps + 0.5) * steps)
    if figure.digits is None:
        return values
    mantissas, exponents = np.frexp(values)
    kept = np.floor(np.ldexp(np.abs(mantissas), figure.digits) + 0.5)
    return np.asarray(np.ldexp(np.sign(mantissas) * kept, exponents - figure.digits))
