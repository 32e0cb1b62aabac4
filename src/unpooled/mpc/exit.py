"""The one exit of secure computation. A program returns secrets, and only this opens them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.mpc.engine import Engine
from unpooled.mpc.floating import Floating
from unpooled.mpc.opened import Opening
from unpooled.mpc.secret import Secret, stack


class Figure(NamedTuple):
    """Secret numbers that are to be opened, with the declaration that allows it."""

    opening: Opening
    value: Floating | Secret
    digits: int | None = None  # binary digits to round a `Floating` to; None: it has been rounded


class Findings(NamedTuple):
    """What a program returns."""

    figures: Mapping[str, Figure]
    result: Callable[[Mapping[str, Floats]], object]  # from the opened figures, by the same keys


def release(engine: Engine, findings: Findings) -> object:
    """Round the figures, open them to the leader, and return the program's result."""
    values = {key: figure.value for key, figure in findings.figures.items()}
    values |= _rounded(findings.figures)
    opened = {key: _open(engine, findings.figures[key].opening, own) for key, own in values.items()}
    return findings.result(opened)


def decide(opening: Opening, flags: Secret) -> Flags:
    """Show every role some secret zeros and ones, by which a method steers."""
    return cast(Engine, flags.engine).decide(opening, flags)


def open_early(figure: Figure) -> Floats:
    """Show the leader a figure that a method needs on its way. The other roles get zeros."""
    value = figure.value
    engine = cast(Engine, (value if isinstance(value, Secret) else value.mantissa).engine)
    return np.asarray(release(engine, Findings({"": figure}, lambda opened: opened[""])))


def _rounded(figures: Mapping[str, Figure]) -> dict[str, Floating]:
    """Round all that ask for it, in the messages of one."""
    asking = {
        key: (value, digits)
        for key, (_, value, digits) in figures.items()
        if digits is not None and isinstance(value, Floating)
    }
    if not asking:
        return {}
    values, digits = zip(*asking.values(), strict=True)
    sizes = [value.mantissa.share.size for value in values]
    rounded = Floating.joined(values).significant(np.repeat(digits, sizes).astype(np.float64))
    places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return {
        key: rounded.at(own.reshape(value.mantissa.shape))
        for key, value, own in zip(asking, values, places, strict=True)
    }


def _open(engine: Engine, opening: Opening, value: Floating | Secret) -> Floats:
    if isinstance(value, Secret):
        return engine.open(opening, value) if value.share.size else np.zeros(value.shape)
    mantissa, exponent = _open(engine, opening, stack(value))
    return np.asarray(np.ldexp(mantissa, exponent.clip(-900, 900).astype(np.intc)))
