"""A classifier's metrics, worked out in secret from the parties' counts. See `secure_validation`.

For the metrics that rank the rows, each party sorts its scores and counts both classes at each. The
engine merges those lists, so no bins have to be placed beforehand.

The calibration slope and intercept are roots of score equations. Each party adds up its terms of
those on a grid, and the roots are read off the joint sums by interpolation.
"""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.scan import Segments
from unpooled.evidence import Bins, Metrics, Validation
from unpooled.mpc.arithmetic import all_of, nearest
from unpooled.mpc.engine import Engine
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.mpc.sorting import KEY_BITS, merged, order_keys, repeats
from unpooled.protocols.decisions.arithmetic import SecureArithmetic
from unpooled.protocols.decisions.joint import Sums, whole
from unpooled.stats import tallies
from unpooled.stats.links import LinkFunction, ProbabilityLink
from unpooled.stats.metrics import CALIBRATION, RANKED, Z, row_losses
from unpooled.stats.tallies import Scored

NO_CALIBRATION = (
    "Secure computation finds a calibration slope from -1 to 8 and an intercept from -10 to 10. "
    "One that lies outside, or has no finite estimate, is not shown. Each party can get its own "
    "with `unpooled score`."
)

_NAME = "holdout metrics"
_STEPS, _SHIFT = 10_000, 100  # more digits would show the counts behind a share
_SLOPES = 0.03 * np.sinh(np.arange(-70, 106) * 0.06)  # from -1 to 8
_LEVELS = np.sinh(np.linspace(-2, 2, 161)) / np.sinh(2)  # closest near 0, where most fits are
_INTERCEPTS = np.arange(-500, 501) / 50
_FLAT = 1e-8  # a change in a score equation that may be only rounding
_MOST_SCORES = 1024  # that a party hands in; it joins neighbours if it has more
_LARGEST_SCORE = 2.0**24  # in log-odds; a larger one changes no figure that is shown
_SLOPE_UNIT = 2.0**8  # keeps a score equation within the range of a secret inverse
_GROUPS, _ROWS_EACH = 10, 4  # of the calibration plot; times `min_count`

_Figures = dict[str, tuple[Secret, Secret]]  # each with whether it may be shown


class ClassMetrics(Program, frozen=True, kw_only=True):
    min_count: int
    losses: tuple[str, ...]

    def run(self, engine: Engine, inputs: Inputs) -> Validation:
        engine.opened.enter("row counts")
        rows, arithmetic = sum(len(own["rows"]) for own in inputs), SecureArithmetic(engine)
        added = (name for name in inputs[0] if name not in ("rows", "scores", "by score"))
        sums = {name: stack([own[name] for own in inputs]).sum(axis=0) for name in added}
        figures = self._counted(arithmetic, sums, max(rows, 1))
        if "scores" in inputs[0]:
            sums |= _by_rising_score(inputs)
            figures |= self._ranked(arithmetic, sums, figures["recall"][1])
        if "slopes" in sums:
            figures |= _calibration(arithmetic, sums, figures["recall"][1])
        if rows < self.min_count:
            return Validation(rows, dict.fromkeys(figures))
        values, enough = (stack(own) for own in zip(*figures.values(), strict=True))
        steps = engine.open(_NAME, enough * nearest((values.rounded() + _SHIFT) * _STEPS)).tolist()
        found = (round(step / _STEPS - _SHIFT, 4) if step else None for step in steps)
        metrics: Metrics = dict(zip(figures, found, strict=True))
        for end in ("auc_low", "auc_high"):
            if (value := metrics.get(end)) is not None:
                metrics[end] = min(max(value, 0.0), 1.0)
        plotted = "slopes" in sums and rows >= 2 * _ROWS_EACH * self.min_count
        return Validation(rows, metrics, self._plot(arithmetic, sums, rows) if plotted else None)

    def _counted(self, arithmetic: SecureArithmetic, sums: Sums, rows: int) -> _Figures:
        wrong, right, yes = (
            sums["tallies"][:, 0],
            sums["tallies"][:, 1],
            arithmetic.constant(np.array(1)),
        )
        sizes = wrong + right
        empty, few = sizes < 1, sizes < self.min_count
        held, flagged = (1 - empty).sum().reshape(1), (right[-1] + wrong[1]).reshape(1)
        enough = all_of(concatenate([1 - few + empty, held > int(self.min_count > 1)]))
        inverses = arithmetic.inverse(concatenate([sizes, held, flagged]))
        recalls = arithmetic.share(right, inverses[:-2])
        figures = {
            "accuracy": (right.sum() / rows, yes),
            "balanced_accuracy": (arithmetic.share(recalls.sum(), inverses[-2]), enough),
        }
        if len(sizes) == 3:
            both, several = all_of(1 - few[1:]), flagged[0] > self.min_count - 1
            figures["precision"] = arithmetic.share(right[-1], inverses[-1]), both * several
            figures["recall"] = recalls[-1], both
        return figures | {
            name: (sums["losses"][k] / rows, yes) for k, name in enumerate(self.losses)
        }

    def _ranked(self, arithmetic: SecureArithmetic, sums: Sums, enough: Secret) -> _Figures:
        """As `losses.metrics.ranked_metrics`. `upto` has the running sums of both classes."""
        counts, upto, share = (
            stack([sums["negatives"], sums["positives"]]),
            sums["upto"],
            arithmetic.share,
        )
        sizes = upto[:, -1:]
        inverses = arithmetic.inverse(concatenate([sizes, sizes - 1 + 2 * (sizes < 2)], 1))
        shares = share(counts, inverses[:, :1])
        middles = share(upto - counts.scaled(-1), inverses[:, :1])
        beaten, behind = middles[0], middles[1]
        area = (shares[1] * beaten).sum().rounded()
        apart = stack([1 - behind - area, beaten - area])
        spreads = (shares * (apart * apart)).sum(axis=1)
        reach = Z * arithmetic.sqrt(share(spreads, inverses[:, 1]).sum() + 2.0**-36)
        above = sizes - upto + counts
        precise = shares[1] * share(above[1], arithmetic.inverse(above.sum(axis=0)))
        values, two = (
            (area, area - reach, area + reach, precise.sum()),
            enough * all_of(sizes[:, 0] > 1),
        )
        return dict(zip(RANKED, zip(values, (enough, two, two, enough), strict=True), strict=True))

    def _plot(self, arithmetic: SecureArithmetic, sums: Sums, rows: int) -> Bins:
        """Up to ten equal groups by score. A score that straddles two is shared between them, so
        each rests on as many rows as it should. Their rates are rounded to whole percentages."""
        groups = min(_GROUPS, rows // (_ROWS_EACH * self.min_count))
        counts, upto = sums["negatives"] + sums["positives"], sums["upto"].sum(axis=0)
        ends = np.rint(np.linspace(0, rows, groups + 1))[:, np.newaxis]
        excess = stack([ends - (upto - counts), ends - upto])
        ramps = (1 - (excess < 0)) * excess
        within = arithmetic.share(ramps[0] - ramps[1], arithmetic.inverse(counts))
        totals = within @ stack([sums["positives"], sums["chances"]]).T
        rates = (totals[1:] - totals[:-1]) * (1 / np.diff(ends, axis=0))
        seen, expected = arithmetic.open(
            "calibration", nearest(rates.rounded() * np.array([100, 1000]))
        ).T
        sizes, chances = np.diff(ends[:, 0]), (expected / 1000).clip(5e-4, 1 - 5e-4)
        parts = sizes, sizes * seen / 100, np.log(chances / (1 - chances)).round(3)
        return Bins(*(tuple(own.tolist()) for own in parts))


def _by_rising_score(inputs: Inputs) -> dict[str, Secret]:
    """Merge the parties' lists. Where several hold one score, its last row has all its counts."""
    lists = [concatenate([own[name] for own in inputs]) for name in ("scores", "by score")]
    keys, counts = merged(lists, [len(own["scores"]) for own in inputs])
    counts = Segments(repeats(keys)).totals(counts)
    upto = np.cumsum(counts[:, :2], axis=0).T
    return {
        "negatives": counts[:, 0],
        "positives": counts[:, 1],
        "chances": counts[:, 2],
        "upto": upto,
    }


class _Root(NamedTuple):
    value: Secret
    found: Secret  # whether the equation passes 0 once, between two points at which it is known
    clear: Secret  # and by more than rounding


def _calibration(arithmetic: SecureArithmetic, sums: Sums, enough: Secret) -> _Figures:
    def root(values: Secret, carried: Secret | Floats, known: Secret | None = None) -> _Root:
        """Interpolate `carried` where the rising `values` pass 0, along the last axis."""
        below = values < 0
        crossing = below[..., :-1] - below[..., 1:]
        last = len(values.shape) - 1
        low, high, start, stop = (
            (crossing * own[..., part]).sum(axis=last)
            for own in (values, carried)
            for part in (slice(None, -1), slice(1, None))
        )
        way = arithmetic.share(-low, arithmetic.inverse(high - low))
        sound = crossing if known is None else crossing * (known[:-1] * known[1:])
        once = sound.sum(axis=last) * ((crossing * crossing).sum(axis=last) < 2)
        found = once * once
        value = once * (start + way * (stop - start)).rounded()
        return _Root(value, found, found * (high - low > 100 * _FLAT))

    profile, found, _ = root(sums["slopes"][0], sums["slopes"][1])
    # Where no level on the grid fits, the slope is far from its estimate, on a known side.
    sides = (1 - found) * np.where(_SLOPES > 0, _FLAT, -_FLAT)
    both = root(profile + sides, _SLOPES, found), root(sums["intercepts"], _INTERCEPTS)
    return {
        name: (own.value, enough * own.clear) for name, own in zip(CALIBRATION, both, strict=True)
    }


def class_inputs(own: Scored, classes: int, link: LinkFunction) -> dict[str, Input]:
    counts = own.added_up(lambda part: tallies.class_tallies(*part, classes))
    losses = own.added_up(lambda part: row_losses(part, classes, link).sum(axis=1))
    inputs = {"tallies": whole(counts.reshape(-1, 2)), "losses": Input(np.append(losses, 0), 20)}
    if len(own.scores) > 1:
        return inputs
    scores, labels = own.scores[0, own.truth >= 0], own.truth[own.truth >= 0]
    keys, places = _score_list(order_keys(scores), labels)
    if isinstance(link, ProbabilityLink):
        scores = link.log_odds(scores)
    # The list's length must show nothing but the number of rows, so empty entries fill it up.
    length = min(len(own.truth), _MOST_SCORES) + 1
    terms = (1 - labels, labels, _chance(scores), scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE))
    sums = np.array([np.bincount(places, term, length) for term in terms], np.float64)
    keys = np.pad(keys, (0, length - len(keys)), constant_values=2.0**KEY_BITS)
    inputs |= {"scores": whole(keys[:, np.newaxis]), "by score": Input(sums[:3].T, 20)}
    if isinstance(link, ProbabilityLink):
        negatives, positives, _, totals = sums[:, : places.max(initial=-1) + 1]
        rows = negatives + positives
        inputs |= _score_equations(totals / rows, rows, positives)
    return inputs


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


def _score_equations(scores: Floats, rows: Floats, positives: Floats) -> dict[str, Input]:
    def residuals(log_odds: Floats) -> Floats:
        return np.asarray(rows * _chance(log_odds) - positives)

    columns = np.column_stack([np.ones(len(scores)), scores / _SLOPE_UNIT])
    slopes = [
        residuals(_LEVELS[:, np.newaxis] * (8 + 4 * abs(slope)) + slope * scores) @ columns
        for slope in _SLOPES
    ]
    intercepts = residuals(_INTERCEPTS[:, np.newaxis] + scores).sum(axis=1)
    return {"slopes": Input(np.moveaxis(np.array(slopes), 2, 0)), "intercepts": Input(intercepts)}


def _chance(log_odds: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2))
