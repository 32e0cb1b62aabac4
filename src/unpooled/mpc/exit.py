"""The one exit of secure computation. A program returns secrets, and only this module shows them.

`release` rounds a program's figures, makes sure that no value behind them has left its range, and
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
from unpooled.mpc.floating import Floating
from unpooled.mpc.functions import departures
from unpooled.mpc.opened import REFUSAL, Opening
from unpooled.mpc.secret import Secret, stack

_LARGEST_EXPONENT = 900  # keeps an opened number within the range of a float
_PLACES = 2 ** np.arange(32)  # of the bits of an integer that is decided


class Figure(NamedTuple):
    """Secret numbers that are to be opened, with the declaration that allows it."""

    opening: Opening
    value: Floating | Secret | Floats
    digits: int | None = None  # significant binary digits to keep; None if it is already rounded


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


def release_in_clear(findings: Findings) -> object:
    """Return the result of findings whose figures are floats."""
    figures = findings.figures
    return findings.result({key: _rounded_floats(figure) for key, figure in figures.items()})


def open_early(figure: Figure) -> Floats:
    """Show the leader a figure that a method needs on its way. The other roles get zeros."""
    if isinstance(value := figure.value, Floating | Secret):
        engine = _engine_of(value if isinstance(value, Secret) else value.mantissa)
        return _open(engine, {"figure": figure})["figure"]
    return _rounded_floats(figure)


def decide(opening: Opening, flags: Secret | Floats) -> Flags:
    """Show every role some zeros and ones, by which a method steers.

    Range tests stay pending, since a method may try a step that fails them and then take it back.
    Those that it has not looked at by the time a figure is opened stop the run there.
    """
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


def _engine_of(secret: Secret) -> Engine:
    return cast(Engine, secret.engine)


def _open(engine: Engine, figures: Mapping[str, Figure]) -> dict[str, Floats]:
    """Round the figures, look at the range tests, and open all the figures in one message."""
    values: dict[str, Any] = {key: figure.value for key, figure in figures.items()}
    values |= _rounded(figures)
    secrets = {
        key: stack(value) if isinstance(value, Floating) else value for key, value in values.items()
    }
    if (strays := departures(engine)) is not None and decide(REFUSAL, strays > 0):
        raise OutOfRange
    filled = {key: secret for key, secret in secrets.items() if secret.share.size}
    found = engine.open([(figures[key].opening, secret) for key, secret in filled.items()])
    opened = {key: np.zeros(secret.shape) for key, secret in secrets.items()}
    opened |= dict(zip(filled, found, strict=True))
    return {
        key: _as_floats(*numbers) if isinstance(values[key], Floating) else numbers
        for key, numbers in opened.items()
    }


def _rounded(figures: Mapping[str, Figure]) -> dict[str, Floating]:
    """Round all the figures that ask for it, in the messages of one."""
    asking = {key: figure for key, figure in figures.items() if figure.digits is not None}
    values = [_as_floating(figure.value) for figure in asking.values()]
    sizes = [value.mantissa.share.size for value in values]
    if not sum(sizes):
        return {}
    digits = np.repeat([figure.digits or 0 for figure in asking.values()], sizes)
    rounded = Floating.joined(values).significant(digits.astype(np.float64))
    places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return {
        key: rounded.at(place.reshape(value.mantissa.shape))
        for key, value, place in zip(asking, values, places, strict=True)
    }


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
    if figure.digits is None:
        return values
    mantissas, exponents = np.frexp(values)
    kept = np.floor(np.ldexp(np.abs(mantissas), figure.digits) + 0.5)
    return np.asarray(np.ldexp(np.sign(mantissas) * kept, exponents - figure.digits))
