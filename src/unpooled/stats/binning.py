"""Scores in bins, from which come a joint AUC and the plots."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.evidence import Bins
from unpooled.stats import tallies
from unpooled.stats.links import LinkFunction, ProbabilityLink
from unpooled.stats.tallies import Scored

FINE_BINS = 4096


class Binning(NamedTuple):
    """Bins that are narrow where public figures say that the scores will be."""

    centre: float
    spread: float
    classes: int  # 0 for a number
    label_centre: float  # which has been taken from a number, and from its scores
    label_spread: float
    link: LinkFunction

    def bin_of(self, scores: Floats, bins: int = FINE_BINS) -> Indices:
        share = np.arctan((scores[0] - self.centre) / self.spread) / np.pi + 0.5
        return np.asarray((share * bins).astype(np.intp).clip(0, bins - 1))

    def histogram(self, own: Scored) -> Floats:
        def tally(part: Scored) -> Floats:
            return np.bincount(self.bin_of(part.scores), minlength=FINE_BINS).astype(np.float64)

        return own.added_up(tally)

    def joined(self, histogram: Floats, fewest: int) -> Indices:
        """Each narrow bin's wide one: many for an AUC, most where precision is decided, and few
        for a plot of residuals."""
        return tallies.merged(histogram, fewest, 200 if self.classes else 20, self.classes > 0)

    def tally(self, own: Scored, joined: Indices, moved: Indices | None = None) -> Floats:
        """Of each wide bin. `moved` gives for each narrow bin the one that counts its rows."""
        wide = joined if moved is None else joined[moved]

        def tally(part: Scored) -> Floats:
            places = wide[self.bin_of(part.scores, len(joined))]
            return tallies.bin_tallies(*part, places, joined[-1] + 1, self.classes > 0)

        return own.added_up(tally)

    def middles(self, bins: int = FINE_BINS) -> Floats:
        return self.centre + self.spread * np.tan(np.pi * ((np.arange(bins) + 0.5) / bins - 0.5))

    def bins_from(self, tally: Floats, joined: Indices, histogram: Floats) -> Bins:
        """`histogram` has the rows in each of the bins that were `joined`."""
        if not self.classes:
            return tallies.error_bins(tally, self.label_centre)
        scores = self.middles(len(joined))
        if isinstance(self.link, ProbabilityLink):
            scores = self.link.log_odds(scores)
        sums = np.bincount(joined, histogram * scores.clip(-40, 40))
        return tallies.class_bins(tally, (sums / np.bincount(joined, histogram).clip(1)).round(3))

    def own_bins(self, own: Scored, fewest: int) -> Bins | None:
        if len(own.scores) > 1 or len(own.truth) < fewest:
            return None
        joined = self.joined(histogram := self.histogram(own), fewest)
        return self.bins_from(self.tally(own, joined), joined, histogram)
