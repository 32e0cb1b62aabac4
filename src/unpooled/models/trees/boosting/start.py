"""What boosting starts from: the size of the weights and labels, and the best constant score.

Under the disclosure check, weights and residuals are cut off at their **limit**: the least power of
two that too few rows exceed for them to count. So no figure shows how extreme those few are.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.models.trees.boosting.leaves import coarse_quotient
from unpooled.models.trees.examples import Examples
from unpooled.models.trees.openings import MAGNITUDES, START
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.ratios import DIGITS, Ratios, joint_ratios
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.floating import Floating
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import Step, Sums, is_checked, jointly, whole
from unpooled.protocols.party import Party
from unpooled.stats.numbers import below_zero, inverse, times_inverse, wide_quotient

LARGEST_LABEL = 1e30
_POWERS = 2.0 ** np.arange(-160, 104)
_NEGLIGIBLE = 1 / 8  # a mean that is under this share of the labels' size need not be refined
_MOST_REFINEMENTS = 8
_RAREST = 2.0**-30  # the share that stands in for that of a class which nobody holds
_DISTANCES = "the labels' distances from their mean"


class Start(NamedTuple):
    scores: list[float]
    unit: float = 1.0  # a power of two above the mean size of a gradient, or else its limit


class WeightScale(NamedTuple):
    unit: float = 1.0  # the power of two next above the mean weight
    limit: float = np.inf

    def applied(self, examples: Examples) -> Examples:
        if examples.weights is None:
            return examples
        return examples._replace(weights=np.minimum(examples.weights, self.limit) / self.unit)


class Magnitude(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        """Find the first power of two that leaves no excess."""
        above = below_zero(2.0**-21 - sums["excess"])
        return Findings.of(
            Figure(MAGNITUDES, above.sum().reshape(1)),
            lambda place: float(_POWERS[min(round(place[0]), len(_POWERS) - 1)]),
        )


class StartRatios(Ratios, frozen=True, kw_only=True):
    opening = START


class CoarseMean(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        return _coarse_means(*(sums["moments"][[k]] for k in range(5)))


class CoarseShares(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        """Find each class's share, which is the mean of a label that is 1 for it and else 0."""
        sizes, squares = sums["classes"][0], sums["classes"][1]
        return _coarse_means(sizes, sizes.sum().reshape(1), squares, squares, squares.sum())


class MeanResidual(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        total, weight = sums["moments"][[0]], sums["moments"][[1]]
        steps, exponent = Floating.plain(total).in_steps(sums["squared step"])
        return Findings.of(Figure(START, wide_quotient(steps, weight).shifted(exponent), DIGITS))


def _coarse_means(wy: Secret, w: Secret, wwyy: Secret, wwy: Secret, ww: Secret) -> Findings:
    """Round weighted means as leaves are, from sums of products of weights w and labels y."""
    mean = times_inverse(wy, inverse(w))
    least = w.scaled(-16).rounded()  # labels that are all alike need a step too
    variance = wwyy - mean * (2 * wwy - mean * ww) + least * least
    return Findings.of(Figure(START, coarse_quotient(wy, variance, w), DIGITS))


async def scale_weights(party: Party[TreeStudy], weights: Floats, rows: int) -> WeightScale:
    limit = await _limit(party, [weights], "the weights") if is_checked(party) else np.inf
    total = float(np.minimum(weights, limit).sum())
    return WeightScale(await _magnitude(party, total, rows, "the weights"), limit)


async def find_start(party: Party[TreeStudy], examples: Examples, classes: int, rows: int) -> Start:
    """Find the best constant scores. `classes` is 0 for a number; weights average about 1."""
    if classes:
        logs = np.log(await _class_shares(party, examples, classes, rows))
        scores = np.diff(logs) if classes == 2 else logs - logs.mean()
        return Start((np.rint(scores * 2**20) / 2**20).tolist())  # alike on every machine
    mean, unit = 0.0, 1.0
    for _ in range(_MOST_REFINEMENTS):  # each gives a few more bits, however large the mean is
        if is_checked(party):
            step, unit = await _coarse_step(party, examples, mean)
        else:
            step, unit = await _exact_step(party, examples, mean, rows)
        mean += step * unit
        if abs(step) < _NEGLIGIBLE:
            break
    return Start([mean], unit)


async def recentred(
    party: Party[TreeStudy], examples: Examples, scores: Floats, start: Start, scale: WeightScale
) -> Start:
    """Move a regression's start by the mean residual that is left after the last tree.

    Rounding to 0 mostly hits the leaves of large labels, since those vary most. So a skewed label
    would be predicted too low. One more sum gives no label away, so its step is only twice the most
    that a row can add.
    """
    moments, heaviest = np.zeros(2), 1.0 if examples.weights is None else scale.limit / scale.unit
    for residuals, weights in _residuals(examples, scores):
        moments += weights @ (residuals / start.unit).clip(-1, 1), weights.sum()
    squared_step = np.array([(2 * heaviest) ** 2 * party.leads])  # a helper is not to know it
    terms = {"moments": Input(moments), "squared step": Input(squared_step)}
    behind = {"moments": Groups(np.array([len(examples.labels)], np.float64))}
    about = "the sum of the residuals"
    (step,) = await jointly(party, MeanResidual(), terms, np.ndarray, about, behind)
    return start._replace(scores=[start.scores[0] + float(step) * start.unit])


def check_labels(labels: Floats, source: str) -> None:
    if not np.abs(labels[~np.isnan(labels)]).max(initial=0.0) <= LARGEST_LABEL:
        raise InputError(
            f"{source} has a label beyond {LARGEST_LABEL:.0e}. Correct it, or use larger units."
        )


async def _class_shares(
    party: Party[TreeStudy], examples: Examples, classes: int, rows: int
) -> Floats:
    labels, weights = examples.labels.astype(np.intp), examples.weights
    about, sizes = "the size of each class", np.bincount(labels, weights, classes).astype(float)
    if not is_checked(party):
        shares = await joint_ratios(party, StartRatios(), sizes, _weight(examples), about)
        return np.maximum(shares, _RAREST)
    squares = sizes if weights is None else np.bincount(labels, weights**2, classes)
    terms = {"classes": Input(np.array([sizes, squares]))}
    behind = {"classes": Groups(np.bincount(labels, minlength=classes).astype(float))}
    shares = await jointly(party, CoarseShares(), terms, np.ndarray, about, behind)
    return np.asarray(np.maximum(shares, party.study.min_count / (2 * rows)))


async def _exact_step(
    party: Party[TreeStudy], examples: Examples, mean: float, rows: int
) -> tuple[float, float]:
    """Return the mean residual in some unit, and that unit."""
    total = size = 0.0
    for residuals, weights in _residuals(examples, mean):
        weighted = residuals * weights
        total, size = total + float(weighted.sum()), size + float(np.abs(weighted).sum())
    unit = await _magnitude(party, size, rows, _DISTANCES)
    above, about = np.array([total / unit]), "the sum of the labels"
    (step,) = await joint_ratios(party, StartRatios(), above, _weight(examples), about)
    return float(step), unit


async def _coarse_step(
    party: Party[TreeStudy], examples: Examples, mean: float
) -> tuple[float, float]:
    """Return the rounded mean residual as a share of the residuals' limit, and that limit."""
    sizes = (np.abs(residuals) for residuals, _ in _residuals(examples, mean))
    limit, moments = await _limit(party, sizes, _DISTANCES), np.zeros(5)
    for residuals, w in _residuals(examples, mean):
        wy = w * residuals.clip(-limit, limit) / limit
        moments += wy.sum(), w.sum(), wy @ wy, w @ wy, w @ w
    terms, about = {"moments": Input(moments)}, "sums of the labels and of their squares"
    behind = {"moments": Groups(np.array([len(examples.labels)], np.float64))}
    (step,) = await jointly(party, CoarseMean(), terms, np.ndarray, about, behind)
    return float(step), limit


async def _magnitude(party: Party[TreeStudy], total: float, rows: int, of: str) -> float:
    """Return the power of two next above the mean of what adds up to `total` here."""
    multiples = np.minimum(total / _POWERS, 2.0 * rows)
    enough = party.leads * rows * (1 + 2.0**-10)  # as a setting, it would reach a helper
    terms = {"excess": Input(np.rint(multiples * 2**20) / 2**20 - enough, 20)}
    return await jointly(party, Magnitude(), terms, float, f"the sum of {of}")


async def _limit(party: Party[TreeStudy], chunks: Iterable[Floats], of: str) -> float:
    """Return the least power of two that too few of all parties' sizes exceed to count."""
    counts = np.zeros(len(_POWERS) + 1)
    for sizes in chunks:
        counts += np.bincount(np.searchsorted(_POWERS, sizes), minlength=len(counts))
    beyond, about = counts.sum() - counts.cumsum()[:-1], f"counts of {of} by size"
    terms, behind = {"excess": whole(beyond)}, {"excess": Groups(beyond)}
    return await jointly(party, Magnitude(), terms, float, about, behind)


def _weight(examples: Examples) -> Floats:
    weights = examples.weights
    return np.array([len(examples.labels) if weights is None else weights.sum()], np.float64)


def _residuals(examples: Examples, scores: Floats | float) -> Iterator[tuple[Floats, Floats]]:
    """Yield the residuals and the weights of each chunk of rows."""
    fitted = np.broadcast_to(scores, examples.labels.shape)
    for chunk in examples.storage.chunks(len(examples.labels), 4):
        residuals, weights = examples.labels[chunk] - fitted[chunk], examples.weights
        yield residuals, np.ones(len(residuals)) if weights is None else weights[chunk]
