"""The known-row test: given a whole row, was it among those that the sums came from?"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.audit.view import Stream
from unpooled.models.linear.objective import Objective

_MOST_SUMS = 200
_RELAY_WIDTH = 0.2  # a relay's weights move during a turn, which blurs who breaks the margin


def membership_scores(stream: Stream, objective: Objective, own: Rows, tested: Rows) -> Floats:
    """How well each tested row explains what the attacker's own rows leave unexplained.

    A member adds its derivatives times its features to the sums. This is the matched filter for
    that term, after whitening both factors by the attacker's own rows. Rows must be dense.
    """
    count = max(1, _MOST_SUMS // objective.outputs)
    chosen = np.unique(np.linspace(0, len(stream.rounds) - 1, count).astype(np.intp))

    def factors(rows: Rows) -> tuple[Floats, Floats]:
        derivatives = []
        for k in chosen:
            widths = np.array([_RELAY_WIDTH]) if stream.widths is None else stream.widths[k]
            derivatives.append(objective.terms(rows, stream.weights[k], widths).derivatives)
        return np.vstack(derivatives).T, rows.features

    (own_derivatives, own_features), (derivatives, features) = factors(own), factors(tested)
    over_rounds = _whitening(own_derivatives, 1e-6)
    over_columns = _whitening(own_features, 1e-2)
    sums = over_rounds.T @ np.vstack(list(stream.sums[chosen]))[:, :-1] @ over_columns
    expected = (own_derivatives @ over_rounds).T @ (own_features @ over_columns)
    if norm := np.vdot(expected, expected):
        sums -= expected * np.vdot(sums, expected) / norm
    derivatives, features = derivatives @ over_rounds, features @ over_columns
    lengths = np.linalg.norm(derivatives, axis=1) * np.linalg.norm(features, axis=1)
    return np.asarray(np.sum((derivatives @ sums) * features, axis=1) / np.maximum(lengths, 1e-300))


def _whitening(sample: Floats, ridge: float) -> Floats:
    values, vectors = np.linalg.eigh(sample.T @ sample / len(sample))
    floor = ridge * values.mean() if values.mean() > 0 else 1.0
    return np.asarray(vectors / np.sqrt(values.clip(min=0) + floor))
