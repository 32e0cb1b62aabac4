"""A classifier's metrics, worked out in secret from the parties' counts. See `secure_validation`.

For the metrics that rank the rows, each party sorts its scores and counts both classes at each. The
engine merges those lists, so no bins have to be placed beforehand.
"""

from collections.abc import Mapping

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.scan import Segments
from unpooled.evidence import Validation
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import ROW_COUNTS
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.mpc.sorting import KEY_BITS, merged, order_keys, repeats
from unpooled.protocols import secure_calibration
from unpooled.protocols.metric_findings import metric_figures, opened_metrics
from unpooled.stats.links import LinkFunction, ProbabilityLink
from unpooled.stats.metrics import class_metrics, mean_losses, ranked_metrics
from unpooled.stats.tallies import Scored, class_tallies, loss_names, row_losses

_MOST_SCORES = 1024  # that a party hands in; it joins neighbours if it has more
_SUMMED = ("tallies", "losses", "slopes", "intercepts")


class ClassMetrics(Program, frozen=True, kw_only=True):
    min_count: int
    losses: tuple[str, ...]

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        rows, fewest, points = sum(len(party["rows"]) for party in inputs), self.min_count, None
        ends = secure_calibration.group_ends(rows, fewest)
        sums = {k: stack([party[k] for party in inputs]).sum(0) for k in _SUMMED if k in inputs[0]}
        metrics = class_metrics(sums["tallies"].within(0, rows), fewest)
        if self.losses:
            metrics |= mean_losses(self.losses, sums["losses"], rows, fewest)
        if "scores" in inputs[0]:
            by_score = _by_rising_score(inputs).within(0, rows)
            metrics |= ranked_metrics(by_score[0], by_score[1], fewest)
        if "slopes" in sums:
            enough = metrics["auc"].supported
            fits, points = secure_calibration.calibration(sums, by_score, ends, enough)
            metrics |= fits

        def result(opened: Mapping[str, Floats]) -> Validation:
            plot = (
                secure_calibration.opened_plot(opened["plot"], ends) if "plot" in opened else None
            )
            return Validation(rows, opened_metrics(metrics, opened["metrics"]), plot)

        return Findings(metric_figures(metrics, points if len(ends) > 2 else None), result)


def _by_rising_score(inputs: Inputs) -> Secret:
    """Merge the parties' lists. Where several hold one score, its last entry has all its counts."""
    lists = [concatenate([party[name] for party in inputs]) for name in ("scores", "by score")]
    keys, counts = merged(lists, [len(party["scores"]) for party in inputs])
    totals: Secret = Segments(repeats(keys), longest=len(inputs)).totals(counts)
    return totals.T


def class_inputs(scored: Scored, classes: int, link: LinkFunction) -> dict[str, Input]:
    """Return what a party hands in of its held-out rows."""
    inputs = {"tallies": Input(scored.added_up(lambda part: class_tallies(*part, classes)), 0)}
    if loss_names(classes, link):
        losses = scored.added_up(lambda part: row_losses(part, classes, link).sum(axis=1))
        inputs["losses"] = Input(losses)
    if len(scored.scores) > 1:
        return inputs
    scores, labels = scored.scores[0, scored.truth >= 0], scored.truth[scored.truth >= 0]
    keys, places = _score_list(order_keys(scores), labels)
    # The list's length must show nothing but the number of rows, so empty entries fill it up.
    length = min(max(len(scored.truth), 1), _MOST_SCORES)

    def totals(terms: Floats) -> Floats:
        return np.bincount(places, terms, length).astype(np.float64)

    by_score = [totals(1 - labels), totals(labels)]
    if isinstance(link, ProbabilityLink):
        largest, used = secure_calibration.LARGEST_SCORE, slice(len(keys))
        log_odds = link.log_odds(scores).clip(-largest, largest)
        rows, positives = totals(np.ones(len(labels)))[used], totals(labels)[used]
        inputs |= secure_calibration.score_equations(totals(log_odds)[used] / rows, rows, positives)
        by_score.append(totals(secure_calibration.probability(log_odds)))
    keys = np.pad(keys, (0, length - len(keys)), constant_values=2.0**KEY_BITS)
    return inputs | {
        "scores": Input(keys[:, np.newaxis], 0),
        "by score": Input(np.array(by_score).T),
    }


def _score_list(keys: Floats, labels: Floats) -> tuple[Floats, Indices]:
    """Return the distinct keys in rising order, and each row's place among them.

    If there are too many, neighbours are joined under their middle key. The groups are smallest at
    both ends and where either class is dense, since the metrics depend most on the order there.
    """
    distinct, places = np.unique_inverse(keys)
    if len(distinct) <= _MOST_SCORES:
        return distinct, places
    shares = np.bincount(places, 1 / np.where(labels > 0, labels.sum(), (1 - labels).sum()))
    ranks = (shares.cumsum() - shares / 2) / shares.sum()
    groups = np.floor(np.arccos(1 - 2 * ranks) / np.pi * _MOST_SCORES)
    _, firsts, joined, sizes = np.unique_all(groups)
    return distinct[firsts + sizes // 2], joined[places]
