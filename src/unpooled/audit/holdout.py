"""Held-out rows from the bins of their scores.

Where few rows are possible, the attacker scores them all. A bin that holds a few of the outsiders'
rows, and in which only one possible row falls, names them.
"""

import numpy as np

from unpooled.audit.attempt import Allowance, Attempt, Guess
from unpooled.audit.knowledge import Knowledge
from unpooled.audit.view import View
from unpooled.privacy.guard.duplicates import MIN_GROUP_SIZE
from unpooled.stats.binning import FINE_BINS

_MOST_POSSIBLE = 50_000


def from_holdout(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    if (bins := view.score_bins) is None or view.weights is None:
        return Attempt.none("no exact bins of held-out scores were released")
    if (possible := knowledge.possible_rows(_MOST_POSSIBLE)) is None:
        return Attempt.none("the columns allow too many different rows")
    scores = view.weights @ knowledge.inputs(possible).T
    places = knowledge.design.binning(view.weights).bin_of(scores)
    alone = np.bincount(places, minlength=FINE_BINS)[places] == 1
    attempt = Attempt(tried=len(bins.rows))

    def name(row: int, copies: int | None) -> None:
        wide, label = bins.joined[places[row]], np.nan
        if knowledge.study.classifies and bins.sums[0, wide] in (0, bins.rows[wide]):
            label = float(bins.sums[0, wide] > 0)
        elif knowledge.study.regresses and bins.rows[wide] == 1:
            label = bins.sums[:, wide].sum() + knowledge.schema.label.centre
        attempt.guesses.append(Guess(possible[row], label, bins.round, copies, held_out=True))

    if bins.narrow is not None:
        counts = bins.narrow[places]
        for row in np.flatnonzero(alone & (counts > 0) & (counts < MIN_GROUP_SIZE)).tolist():
            name(row, round(counts[row]))
    for wide in np.flatnonzero((bins.rows > 0) & (bins.rows < MIN_GROUP_SIZE)):
        inside = np.flatnonzero(bins.joined[places] == wide)
        if knowledge.study.regresses and bins.rows[wide] == 1:  # its exact score is known
            inside = inside[np.isclose(scores[0, inside], bins.sums[0, wide], 1e-9, 1e-9)]
        if len(inside) == 1:
            name(inside[0], round(bins.rows[wide]))
        start = np.searchsorted(bins.joined, wide)  # a wide bin begins where some row lies
        if wide and not bins.own_narrow[start]:
            for row in np.flatnonzero(alone & (places == start)).tolist():
                name(row, None)
    return attempt
