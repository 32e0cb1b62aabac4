"""Scores in bins, from which come a joint AUC and the plots."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.evidence import Bins
from unpooled.stats.links import LinkFunction, ProbabilityLink
from unpooled.stats.tallies import Scored

FINE_BINS = 4096


class Binning(NamedTuple):
    """Places bins so that they are narrow where public figures say that the scores will be."""

    centre: float
    spread: float
    classes: int  # 0 for a number
    label_centre: float  # which has been taken from a number, and from its scores
    label_spread: float
    link: LinkFunction

    def bin_of(self, scores: Floats, bins: int = FINE_BINS) -> Indices:
        share = np.arctan((scores[0] - self.centre) / self.spread) / np.pi + 0.5
        return np.asarray((share * bins).astype(np.intp).clip(0, bins - 1))

    def middles(self, bins: int = FINE_BINS) -> Floats:
        return self.centre + self.spread * np.tan(np.pi * ((np.arange(bins) + 0.5) / bins - 0.5))

    def histogram(self, scored: Scored) -> Floats:
        """Count the rows in each narrow bin."""

        def tally(part: Scored) -> Floats:
            return np.bincount(self.bin_of(part.scores), minlength=FINE_BINS).astype(np.float64)

        return scored.added_up(tally)

    def joined(self, histogram: Floats, fewest: int) -> Indices:
        """Return each narrow bin's wide one.

        An AUC gets many, most of them where precision is decided. A plot of residuals gets few.
        """
        return merged(histogram, fewest, 200 if self.classes else 20, self.classes > 0)

    def tally(self, scored: Scored, joined: Indices, moved: Indices | None = None) -> Floats:
        """Count each class in each wide bin; or its rows, and add up scores, residuals and squares.

        `moved` gives for each narrow bin the one that counts its rows.
        """
        wide = joined if moved is None else joined[moved]

        def tally(part: Scored) -> Floats:
            places, (scores, truth) = wide[self.bin_of(part.scores, len(joined))], part
            if self.classes:
                terms = [truth == 0, truth == 1]
            else:
                terms = [truth == truth, scores[0], truth - scores[0], (truth - scores[0]) ** 2]
            sums = [np.bincount(places, term, joined[-1] + 1) for term in terms]
            return np.concatenate(sums, dtype=np.float64)

        return scored.added_up(tally)

    def bins_from(self, tally: Floats, joined: Indices, histogram: Floats) -> Bins:
        """Turn a tally into bins. `histogram` has the rows in each of those that were `joined`."""
        if not self.classes:
            table = tally.reshape(4, -1)
            rows, *sums = table[:, table[0] > 0]
            fitted, residual, square = (total / rows for total in sums)
            spread = np.sqrt((square - residual**2).clip(min=0))
            return bins_of(rows, np.zeros(0), fitted + self.label_centre, residual, spread)
        scores = self.middles(len(joined))
        if isinstance(self.link, ProbabilityLink):
            scores = self.link.log_odds(scores)
        totals = np.bincount(joined, histogram * scores.clip(-40, 40))
        means = totals / np.bincount(joined, histogram).clip(1)
        negatives, positives = tally.clip(min=0).reshape(2, -1)
        return bins_of(negatives + positives, positives, means.round(3))

    def local_bins(self, scored: Scored, fewest: int) -> Bins | None:
        """Bin this party's rows alone, if they have one score each and there are enough."""
        if len(scored.scores) > 1 or len(scored.truth) < fewest:
            return None
        joined = self.joined(histogram := self.histogram(scored), fewest)
        return self.bins_from(self.tally(scored, joined), joined, histogram)


def bins_of(*fields: Floats) -> Bins:
    return Bins(*(tuple(values.tolist()) for values in fields))


def merged(counts: Floats, fewest: int, most_bins: int, finer_at_top: bool = False) -> Indices:
    """Join neighbouring bins until each has `fewest` rows, and return each one's new bin."""
    wanted = max(fewest, counts.sum() / most_bins)
    places, place, filled, left = np.zeros(len(counts), np.intp), 0, 0.0, counts.sum()
    for index, count in enumerate(counts.tolist()):
        wanted = min(wanted, max(fewest, left / 40)) if finer_at_top else wanted
        if filled >= wanted and left >= fewest and count:
            place, filled = place + 1, 0.0
        places[index], filled, left = place, filled + count, left - count
    return places
