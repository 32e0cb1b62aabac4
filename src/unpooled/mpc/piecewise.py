"""Any smooth function of a secret, as a polynomial on each of some intervals.

The interval is chosen in secret, by comparing with all their edges at once (Liu, Juuti, Lu and
Asokan, MiniONN, 2017).
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from unpooled.arrays import Floats
from unpooled.mpc.functions import answers, maximum, minimum
from unpooled.mpc.secret import Secret, concatenate

_DEGREE = 8
_NORMAL_EDGES = (-64, -32, -16, -8, -5, -3, -1.5, 0, 1, 2, 3, 4, 5, 6.5, 8)


def piecewise(
    function: Callable[[Floats], Sequence[Floats]], edges: tuple[float, ...], x: Secret
) -> list[Secret]:
    """Evaluate a function that has several results. Beyond the edges, x has left its range.

    The error is that of a polynomial of degree 8 between two edges, and 1e-11 for rounding.
    """
    table, flat = _coefficients(function, edges), x.unbounded.rounded().reshape(-1, 1)
    x.checked(edges[0], edges[-1])
    reaches = flat >= np.array(edges[1:-1])
    pieces = concatenate([~reaches[:, :1], reaches[:, :-1] - reaches[:, 1:], reaches[:, -1:]], 1)
    low, high = np.array(edges[:-1]), np.array(edges[1:])
    # Machines may differ in the last bits of a coefficient, so only the leader's are used.
    chosen = pieces @ x.engine.constant(
        np.column_stack([(low + high) / 2, 2 / (high - low), table])
    )
    powers = ((flat - chosen[:, :1]) * chosen[:, 1:2]).as_factor()
    while powers.shape[1] < _DEGREE:
        powers = concatenate([powers, (powers * powers[:, -1:]).as_factor()], 1)
    terms = chosen[:, 2:].reshape(len(flat), -1, _DEGREE + 1)
    values = terms[..., 0] + (terms[..., 1:] * powers[:, np.newaxis]).sum(axis=2)
    results = [values.rounded()[:, k].reshape(*x.shape) for k in range(values.shape[1])]
    if x.range is None:
        return results
    sizes = np.abs(table).reshape(len(table), -1, _DEGREE + 1).sum(axis=2).max(axis=0)
    bounds = 2.0 ** np.ceil(np.log2(sizes * 1.1))
    return [result.within(-bound, bound) for result, bound in zip(results, bounds, strict=True)]


@cache
def _coefficients(
    function: Callable[[Floats], Sequence[Floats]], edges: tuple[float, ...]
) -> Floats:
    """Fit Chebyshev's interpolant for each interval and result, in a variable from -1 to 1."""
    nodes, rows = np.polynomial.chebyshev.chebpts1(_DEGREE + 1), []
    for low, high in pairwise(edges):
        results = function((low + high) / 2 + nodes * (high - low) / 2)
        series = (Chebyshev.fit(nodes, values, _DEGREE, domain=[-1, 1]) for values in results)
        found = (fitted.convert(kind=Polynomial).coef for fitted in series)
        rows.append(np.concatenate([np.pad(coef, (0, _DEGREE + 1 - len(coef))) for coef in found]))
    return np.array(rows)


def _normal(x: Floats) -> Sequence[Floats]:
    from scipy import special

    return special.ndtr(x), special.log_ndtr(x)


def _normal_at(x: Secret) -> list[Secret]:
    """Return the normal distribution function and its logarithm.

    Above the last edge, both are within 1e-15 of their limits.
    """
    return piecewise(_normal, _NORMAL_EDGES, minimum(x, _NORMAL_EDGES[-1]))


@answers("ndtr")
def ndtr(x: Secret) -> Secret:
    return _normal_at(maximum(x, _NORMAL_EDGES[0]))[0]


@answers("log_ndtr")
def log_ndtr(x: Secret) -> Secret:
    return _normal_at(x)[1]
