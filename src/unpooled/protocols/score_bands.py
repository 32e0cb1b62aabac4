"""Joint scoring of split columns, in bands of the training scores.

An exact score, less the holder's own part, would be the other parties' part of that row. So
`find_bands` divides the training scores into bands, and `place_in_bands` tells only which band a
row is in. The second needs no training row, so bands that were found once can serve later rows.

With several classes a row's score is the lead of its predicted class over the next, and the bands
run through one class after another.

Who sends what: each party hands in shares of its part of the scores: first of a sample of the
training rows, and then of the rows to be scored. The label's holder hands in shares of the edges.

Who learns what: those who get the whole model learn the rounded edges and medians, and the label's
holder each row's band. Those who compute learn which bands were merged.

Assumes: as for `protocols.secure`.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.mpc.arithmetic import nearest
from unpooled.mpc.common_unit import common_unit, local_units
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.floating import FINEST_STEP, Exponent
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import Opening, Rule
from unpooled.mpc.scratch import chunks
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input, RowInput
from unpooled.mpc.sorting import merged
from unpooled.protocols import split_scores
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely, securely_for
from unpooled.protocols.split_scores import Part, Work
from unpooled.study.base import Study

_SAMPLE_ROWS = 4096  # of training, which places a decile to within about half a percent of the rows
_SAMPLE_ROWS_OF_A_PAIR = 1024  # for whom each comparison is dear
_STEPS_PER_BAND = 4  # of the grid, in a band of the mean width; up to twice as many
_CLASS_APART = 2**44  # in steps of the grid; no score has half as many
_LEADS_APART = 8  # in the common unit; no lead is as large
_BEYOND = 2.0**63  # any lead

MERGED_BANDS = Opening(
    "merged bands",
    "With split columns, which bands of the training scores are merged with a neighbour.",
    Rule("A band of under k training rows is merged, so that none and a few look alike."),
    steers=True,
)
SCORE_BANDS = Opening(
    "score bands",
    "With split columns, the edges and the median of each band of the training scores, rounded. "
    "For trees, at the label's holder only.",
    Rule(
        "Each band holds k training rows. Edges and medians lie on a grid of four to eight steps "
        "to a band of the mean width."
    ),
)
ROW_BANDS = Opening(
    "row bands",
    "With `--score` or `--joint-scoring`, at the label's holder only: the band of each shared id "
    "that is scored. With the holder's own columns, that narrows down the others' cells.",
    Rule("One of at most `--bands` answers for each id, or one for each class if that is more."),
)


class Bands(msgspec.Struct, frozen=True):
    """Bands in rising order. A band holds the scores above one edge, up to the next."""

    edges: list[tuple[int, float]]  # the predicted class, which is 0 for one output, and the score
    medians: list[tuple[int, float]]

    def merged(self, most: int, signed: bool) -> "Bands":
        """Merge neighbours until there are at most so many, but none that predict differently.

        A merged band takes the median of its middle part. `signed` is as for `BandEdges`.
        """
        predictions = [(code, signed and score > 0) for code, score in self.medians]
        groups = [[place] for place in range(len(self.medians))]
        while len(groups) > most:
            pairs = enumerate(itertools.pairwise(groups))
            alike = [
                (len(a + b), k) for k, (a, b) in pairs if predictions[a[0]] == predictions[b[0]]
            ]
            if not alike:
                break
            first = min(alike)[1]
            groups[first] += groups.pop(first + 1)
        edges = [self.edges[group[-1]] for group in groups[:-1]]
        return Bands(edges, [self.medians[group[len(group) // 2]] for group in groups])


class BandEdges(Program, frozen=True, kw_only=True):
    bands: int
    min_count: int
    signed: bool  # whether the prediction changes at a score of 0

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        unit, parts = common_unit(inputs), stack([party["scores"] for party in inputs])
        scores = (parts * unit.factors[:, np.newaxis]).sum(axis=0).rounded()
        rows, outputs = scores.shape
        boundaries = (np.arange(1, outputs) - 0.5) * _CLASS_APART
        boundaries = np.zeros(1) if self.signed and outputs == 1 else boundaries
        shares = max(min(self.bands - len(boundaries), rows // (2 * self.min_count)), 1)
        places, step = _rising_on_grid(scores, shares)
        ranks = np.arange(1, shares) * rows // shares - 1
        edges = concatenate([engine.constant(boundaries[:, np.newaxis], 0), places[ranks]])
        edges, counts = _supported(edges, len(boundaries), places, self.min_count)
        ends = concatenate([np.zeros((1, 1)), counts, np.full((1, 1), rows)])
        # A band's median is the last place whose rank is below the middle of its ends.
        before_middle = ends[:-1] + ends[1:] > 2 * np.arange(1, rows)
        medians = places[:1] + before_middle @ np.diff(places, axis=0)
        values = {"edges": edges, "medians": medians, "exponent": unit.exponents + step}
        return Findings({k: Figure(SCORE_BANDS, value) for k, value in values.items()}, _bands_from)


class BandOfEachRow(Program, frozen=True):
    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        scores = split_scores.joint_scores(inputs)
        (edges,) = (party["edges"] for party in inputs if "edges" in party)
        found = []
        for chunk in chunks(len(scores), sum(edges.shape)):
            classes, leads = split_scores.leads_of(scores[chunk])
            limits = split_scores.marked(classes, len(edges)) @ edges
            found.append((leads > limits).sum(axis=1))
        return Findings.of(Figure(ROW_BANDS, concatenate(found)))


def scoring_openings(study: Study) -> list[Opening]:
    """List what a study can open of the scores of split columns."""
    if not study.has_bands:
        return [split_scores.EXACT_SCORES] * study.gives_exact_scores
    return [MERGED_BANDS, SCORE_BANDS] * (not study.frozen) + [ROW_BANDS] * study.joint_scoring


def sample_size(party: Party[Any]) -> int:
    """Return how many training rows settle the bands."""
    rows = _SAMPLE_ROWS_OF_A_PAIR if len(party.roles) == 2 else _SAMPLE_ROWS
    return max(rows, 2 * party.study.band_count * party.study.min_count)


async def find_bands(party: Party[Any], part: Part, recipient: str | None) -> Bands | None:
    """Find the bands from this party's part of some training scores, for one party or for all."""
    study = party.study
    program = BandEdges(
        bands=study.band_count, min_count=study.min_count, signed=not study.regresses
    )
    work, about = edge_work(program, part), "secret shares of its part of the training scores"
    if recipient is None:
        return await securely(party, *work, Bands, about, part.matched)
    return await securely_for(party, recipient, *work, Bands, about, part.matched)


async def place_in_bands(
    party: Party[Any], holder: str, part: Part, bands: Bands | None
) -> Indices | None:
    """Tell the holder, which has the `bands`, each row's band. The lowest is 0."""
    work, about = placing_work(part, bands), "secret shares of its part of the scores"
    found = await securely_for(party, holder, *work, np.ndarray, about, part.matched)
    return None if found is None else np.rint(found).astype(np.intp)


def edge_work(program: BandEdges, part: Part) -> Work:
    (unit,), inputs = local_units(np.array([min(part.size, split_scores.LARGEST_SCORE)]))
    return part.work(program, inputs | {"scores": RowInput(part.scores / unit)}, "scores", 1 / unit)


def placing_work(part: Part, bands: Bands | None) -> Work:
    """The holder adds to its part the lead by which each class passes each edge."""
    edges, outputs = {}, part.scores.shape[1]
    if bands is not None:
        # The last edge is passed by no row, so that there is one even for a single band.
        classes, leads = np.array([*bands.edges, (outputs, 0.0)]).T
        ahead = np.sign(np.arange(outputs)[:, np.newaxis] - classes)
        limits = np.where(ahead == 0, leads.clip(-_BEYOND, _BEYOND), -ahead * _BEYOND)
        edges["edges"] = Input(limits, split_scores.SCORE_BITS)
    return part.as_scores(BandOfEachRow(), edges)


def _rising_on_grid(scores: Secret, shares: int) -> tuple[Secret, Secret]:
    """Return the rows' places on a grid in rising order, and the exponent of the grid's step.

    A place is the score in steps, rounded up, plus `_CLASS_APART` for each earlier class. The step
    follows from the medians of the lowest and the highest band, so no extreme score shows in it.
    """
    rows, (classes, leads) = len(scores), split_scores.leads_of(scores)
    keys = [leads] if scores.shape[1] == 1 else [leads, leads + _LEADS_APART * classes]
    columns = [stack(keys, axis=1), stack([classes] * len(keys), axis=1)]
    rising, classes = merged(columns, [1] * rows)
    parts = max(shares, 2)
    width = rising[-1 - rows // (2 * parts), 0] - rising[rows // (2 * parts), 0]
    step = Exponent.of(width / (_STEPS_PER_BAND * (parts - 1)), FINEST_STEP, 2)
    leads = rising[:, -1] - _LEADS_APART * classes[:, -1]
    return _CLASS_APART * classes[:, -1] - nearest(-step.divide(leads) - 0.5), step.value


def _supported(edges: Secret, fixed: int, places: Secret, min_count: int) -> tuple[Secret, Secret]:
    """Return in rising order the edges that leave each band enough rows, and the rows up to each.

    The first `fixed` edges are where the prediction changes, so the others give way to them.
    """
    if not len(edges):
        return edges, edges
    counts = (edges >= places.T).sum(axis=1)[:, np.newaxis]
    is_fixed = np.arange(len(edges)) < fixed
    follows = (is_fixed == np.roll(is_fixed, 1)) & (np.arange(len(edges)) > 0)
    since_last = counts - counts[np.arange(len(edges)) - 1] * follows[:, np.newaxis]
    gaps = counts - counts[:fixed].T
    to_fixed = gaps * gaps * ~is_fixed[:, np.newaxis] + min_count**2 * is_fixed[:, np.newaxis]
    margins = [since_last - min_count, len(places) - counts - min_count, to_fixed - min_count**2]
    kept = ~decide(MERGED_BANDS, (concatenate(margins, axis=1) < 0).sum(axis=1) > 0)
    if not kept.any():
        return edges[kept], counts[kept]
    runs = [int(kept[:fixed].sum()), int(kept[fixed:].sum())]
    edges, counts = merged([edges[kept], counts[kept]], runs)
    return edges, counts


def _bands_from(opened: Mapping[str, Floats]) -> Bands:
    step = 2.0 ** opened["exponent"].item()

    def read(places: Floats, back: float) -> list[tuple[int, float]]:
        classes = np.floor(places.ravel() / _CLASS_APART + 0.5)
        scores = (places.ravel() - classes * _CLASS_APART - back) * step
        return list(zip(map(int, classes), scores.tolist(), strict=True))

    # A median is given as the middle of its step, so it lies inside its band.
    return Bands(read(opened["edges"], 0.0), read(opened["medians"], 0.5))
