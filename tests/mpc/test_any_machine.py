"""Holders multiply their shares by public numbers, and must agree on those to the last bit."""

import numpy as np

import unpooled
from support import clinic, divided
from unpooled.mpc import arithmetic, ring


def multipliers(coefficients):
    """As `approximate` puts them in the ring."""
    return ring.encode(coefficients[1:7], 38).tobytes(), ring.encode(coefficients[7:], 22).tobytes()


def test_polynomials_do_not_depend_on_how_a_machine_rounds_its_functions(monkeypatch):
    used, coefficients, random = set(), arithmetic._coefficients, np.random.default_rng(0)
    monkeypatch.setattr(
        arithmetic, "_coefficients", lambda *given: used.add(given) or coefficients(*given)
    )
    frame = clinic(90).assign(y=lambda f: (f.y == "ill") * 1)
    for study in (
        {"model": "logistic", "formula": "y ~ age"},
        {"model": "cox", "time": "pulse", "event": "y", "formula": "age"},
        {"model": "tree", "label": "y", "features": ["age"], "max_depth": 1},
    ):
        unpooled.simulate(dict(zip("abc", divided(frame, 3), strict=True)), **study)

    def nudged(values):
        return values + np.spacing(values) * random.integers(-2, 3, values.shape)

    assert len(used) == 7  # all that the engine has
    for function, low, high in used:
        ours = multipliers(coefficients(function, low, high))
        for _ in range(40):
            elsewhere = coefficients(lambda x, f=function: nudged(f(nudged(x))), low, high)
            assert multipliers(elsewhere) == ours
