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
from unpooled.stats.numbers import Numbers, below_zero, inverse, times_inverse, wide_quotient

LARGEST_LABEL = 1e30
_POWERS = 2.0 ** np.arange(-160, 104)
_NEGLIGIBLE = 1 / 8  # a mean that is under this share of the labels' size need not be refined
_MOST_REFINEMENTS = 8
_RAREST = 2.0**-30  # the share that stands in for that of a class which nobody holds
_DISTANCES = "the labels' distances from their mean"


class Start(NamedTuple):
    scores: list[float]
    unit: float = 1.0  # a power of two above the mean size of a gradient, or else its limit
    class_weights: Floats | None = None  # of which the largest is 1
    weight_of_a_row: float = 1.0  # what a weight of 1 has become, now that weights are scaled
    heaviest: float = 1.0  # of the rows' weights

    def weighed(self, examples: Examples) -> Examples:
        if self.class_weights is None:
            return examples
        weights = self.class_weights[examples.labels.astype(np.intp)]
        return examples._replace(
            weights=weights * (1 if examples.weights is None else examples.weights)
        )


class ClassSums(NamedTuple):
    """Sums over the rows of each class."""

    weights: Numbers
    squared_weights: Numbers
    rows: Numbers

    @classmethod
    def of(cls, examples: Examples, classes: int) -> "ClassSums":
        labels, weights = examples.labels.astype(np.intp), examples.weights
        terms = [None] * 3 if weights is None else [weights, weights**2, None]
        return cls(*(np.bincount(labels, each, classes).astype(float) for each in terms))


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


async def class_start(
    party: Party[TreeStudy], sums: ClassSums, rows: int, given: Floats | None
) -> Start:
    """Find the best constant scores for classes. Any weights of classes are `given`, or balance."""
    least = party.study.min_count / (2 * rows) if is_checked(party) else _RAREST
    shares = np.maximum(await _class_shares(party, sums), least)
    if party.study.class_weight == "balanced":  # a class that seems empty must not outweigh all
        rarest = shares[shares > least].min(initial=1.0)
        given = 1 / (len(shares) * np.maximum(shares, rarest))
    logs = np.log(shares if given is None else np.maximum(shares * given / given.max(), _RAREST))
    scores = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
    start = Start((np.rint(scores * 2**20) / 2**20).tolist())  # alike on every machine
    if given is None:
        return start
    return start._replace(class_weights=given / given.max(), weight_of_a_row=1 / given.max())


async def mean_start(party: Party[TreeStudy], examples: Examples, rows: int) -> Start:
    """Find the best constant score for a number. The weights average about 1."""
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


async def recentred(party: Party[TreeStudy], residuals: Numbers, start: Start) -> Start:
    """Move a regression's start by the mean residual that is left after the last tree.

    Rounding to 0 mostly hits the leaves of large labels, since those vary most. So a skewed label
    would be predicted too low. One more sum gives no label away, so its step is only twice the most
    that a row can add.
    """
    squared_step = np.array([(2 * start.heaviest) ** 2 * party.leads])  # a helper is not to know it
    terms = {"moments": Input(residuals[:2]), "squared step": Input(squared_step)}
    behind = {"moments": Groups(residuals[2:])}
    about = "the sum of the residuals"
    (step,) = await jointly(party, MeanResidual(), terms, np.ndarray, about, behind)
    return start._replace(scores=[start.scores[0] + float(step) * start.unit])


def check_labels(labels: Floats, source: str) -> None:
    if not np.abs(labels[~np.isnan(labels)]).max(initial=0.0) <= LARGEST_LABEL:
        raise InputError(
            f"{source} has a label beyond {LARGEST_LABEL:.0e}. Correct it, or use larger units."
        )


async def mean_of(party: Party[TreeStudy], moments: Numbers, rows: Numbers) -> float:
    """Return a rounded mean, from the sums that `_coarse_means` takes and the rows behind them."""
    if not is_checked(party):
        about = "the sum of the labels"
        return float(
            (await joint_ratios(party, StartRatios(), moments[:1], moments[1:2], about))[0]
        )
    terms, behind = {"moments": Input(moments)}, {"moments": Groups(rows)}
    about = "sums of the labels and of their squares"
    return float((await jointly(party, CoarseMean(), terms, np.ndarray, about, behind))[0])


async def _class_shares(party: Party[TreeStudy], sums: ClassSums) -> Floats:
    about = "the size of each class"
    if not is_checked(party):
        total = sums.weights.sum().reshape(1)
        return await joint_ratios(party, StartRatios(), sums.weights, total, about)
    terms, behind = {"classes": Input(np.stack(sums[:2]))}, {"classes": Groups(sums.rows)}
    return await jointly(party, CoarseShares(), terms, np.ndarray, about, behind)


async def _exact_step(
    party: Party[TreeStudy], examples: Examples, mean: float, rows: int
) -> tuple[float, float]:
    """Return the mean residual in some unit, and that unit."""
    total = size = 0.0
    for residuals, weights in residuals_of(examples, mean):
        weighted = residuals * weights
        total, size = total + float(weighted.sum()), size + float(np.abs(weighted).sum())
    unit = await _magnitude(party, size, rows, _DISTANCES)
    weight = len(examples.labels) if examples.weights is None else examples.weights.sum()
    return await mean_of(party, np.array([total / unit, weight]), None), unit


async def _coarse_step(
    party: Party[TreeStudy], examples: Examples, mean: float
) -> tuple[float, float]:
    """Return the rounded mean residual as a share of the residuals' limit, and that limit."""
    sizes = (np.abs(residuals) for residuals, _ in residuals_of(examples, mean))
    limit, moments = await _limit(party, sizes, _DISTANCES), np.zeros(5)
    for residuals, w in residuals_of(examples, mean):
        wy = w * residuals.clip(-limit, limit) / limit
        moments += wy.sum(), w.sum(), wy @ wy, w @ wy, w @ w
    return await mean_of(party, moments, np.array([len(examples.labels)], np.float64)), limit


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


def residuals_of(examples: Examples, scores: Floats | float) -> Iterator[tuple[Floats, Floats]]:
    """Yield the residuals and the weights of each chunk of rows."""
    fitted = np.broadcast_to(scores, examples.labels.shape)
    for chunk in examples.storage.chunks(len(examples.labels), 4):
        residuals, weights = examples.labels[chunk] - fitted[chunk], examples.weights
        yield residuals, np.ones(len(residuals)) if weights is None else weights[chunk]
