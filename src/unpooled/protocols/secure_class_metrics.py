"""A classifier's metrics, worked out in secret from the parties' counts. See `secure_validation`.

For the metrics that rank the rows, each party sorts its scores and counts both classes at each. The
engine merges those lists, so no bins have to be placed beforehand.
"""

from collections.abc import Mapping, Sequence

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
from unpooled.protocols import calibration_plot, metric_check, secure_calibration
from unpooled.protocols.metric_findings import metric_figure, opened_metrics
from unpooled.stats.links import LinkFunction, ProbabilityLink
from unpooled.stats.metrics import class_metrics, mean_losses, ranked_metrics
from unpooled.stats.tallies import LARGEST_LOSS, Scored, class_tallies, loss_names, row_losses

_MOST_SCORES = 1024  # that a party hands in; it joins neighbours if it has more
_SUMMED = ("tallies", "losses", "slopes", "intercepts")
UNSEEN_LOSS = 0.1  # a sum of losses under this is lost in the rounding


class ClassMetrics(Program, frozen=True, kw_only=True):
    min_count: int
    losses: tuple[str, ...]
    plots: bool = True

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        inputs = [party for party in inputs if party]
        sizes, dominated = [len(party["rows"]) for party in inputs], None
        if self.losses and self.min_count > 1:
            figures = stack([party["loss figures"] for party in inputs])
            dominated = metric_check.dominated_columns(figures, sizes, UNSEEN_LOSS / LARGEST_LOSS)
        runs = [len(party["scores"]) for party in inputs if "scores" in party]
        return self.findings(inputs, sizes, runs, dominated)

    def findings(
        self, inputs: Inputs, sizes: Sequence[int], runs: Sequence[int], dominated: Secret | None
    ) -> Findings:
        """Work out the metrics from what `class_inputs` gives. The scores rise in these `runs`."""
        rows, fewest, verdicts, plot = sum(sizes), self.min_count, {}, None
        parts = {k: stack([party[k] for party in inputs]) for k in _SUMMED if k in inputs[0]}
        sums = {name: part.sum(axis=0) for name, part in parts.items()}
        metrics = class_metrics(sums["tallies"].within(0, rows), 1)
        if fewest > 1:
            verdicts = metric_check.class_verdicts(parts["tallies"], rows, dominated, fewest)
        if self.losses:
            metrics |= mean_losses(self.losses, sums["losses"], rows, 1)
        if runs:
            keys, by_score = _by_rising_score(inputs, runs)
            by_score = by_score.within(0, rows)
            metrics |= ranked_metrics(by_score[0], by_score[1], 1)
        if "slopes" in sums:
            ends, enough = calibration_plot.group_ends(rows, fewest), metrics["auc"].supported
            fits, at_ends = secure_calibration.calibration(sums, by_score, ends, enough)
            metrics |= fits
        figures = {"metrics": metric_figure(metrics, verdicts)}
        if "slopes" in sums and self.plots:
            lacks_auc = np.asarray(figures["metrics"].hidden)[list(metrics).index("auc")]
            if not (verdicts and lacks_auc):
                plot = calibration_plot.plot_of(inputs, keys, at_ends, ends, fewest)
        figures |= {"plot": plot.figure} if plot else {}

        def result(opened: Mapping[str, Floats]) -> Validation:
            found = opened_metrics(metrics, opened["metrics"])
            bins = plot.bins(opened["plot"]) if plot else None
            return Validation(metric_check.reported_rows(sizes, fewest), found, bins)

        return Findings(figures, result)


def _by_rising_score(inputs: Inputs, runs: Sequence[int]) -> tuple[Secret, Secret]:
    """Merge the lists of scores. Of several equal ones, the last has all their counts."""
    lists = [concatenate([party[name] for party in inputs]) for name in ("scores", "by score")]
    keys, counts = merged(lists, runs)
    totals: Secret = Segments(repeats(keys), longest=len(runs)).totals(counts)
    return keys, totals.T


def class_inputs(scored: Scored, classes: int, link: LinkFunction) -> dict[str, Input]:
    """Return what a party hands in of its held-out rows."""
    inputs = {"tallies": Input(scored.added_up(lambda part: class_tallies(*part, classes)), 0)}
    if loss_names(classes, link):

        def powers(part: Scored) -> Floats:
            losses = row_losses(part, classes, link)
            return np.array([losses.sum(axis=1), np.square(losses).sum(axis=1)])

        sums, squares = scored.added_up(powers)
        in_units = sums.clip(0) / LARGEST_LOSS, squares / LARGEST_LOSS**2
        figures = metric_check.figures_about_zero(*in_units, len(scored.truth))
        inputs |= {"losses": Input(sums), "loss figures": Input(figures)}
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
