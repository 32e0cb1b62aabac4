"""Confidence intervals, from one masked Hessian after training.

Who sends what: every party adds its loss, gradient and Hessian at the final weights to a masked
sum, and the first party tells everyone the sum and the intervals.

Who learns what: the Hessian over all rows. It is a weighted table of every column against every
other, so it tells far more than a gradient: the entries of a level that one row holds are that row,
and that of a level with two rows can be taken apart. So a guard lets it out only once training has
finished, and only if its party holds no rows or `min_count` rows of every level.

Assumes: parties follow the protocol, and chose this in the plan.
"""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import Estimate, Stopped
from unpooled.models.linear.advice import column_names, cures
from unpooled.models.linear.design import Design
from unpooled.models.linear.inference import NoIntervals, check_references, estimates
from unpooled.models.linear.likelihood import Curve, symmetric
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.rare_columns import rare_here
from unpooled.models.linear.task import Fit
from unpooled.privacy.guard.leverage import weighted_leverage
from unpooled.privacy.releases import Hessian, Release
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.schema.types import Schema
from unpooled.stats.base import SmoothLoss
from unpooled.text import counted, listed

MOST_COLUMNS = 1000

_SEPARATED = (
    " If a column separates the classes, no --privacy gives intervals; `unpooled simulate` on your "
    "own file alone names such a column."
)
_RARE_CURES = (
    "merging such a level with a common one in every party's file",
    "taking those rows out of this party's file",
    "leaving the column out with --drop",
)
_CURES = {
    "rows": "There are no more rows than coefficients. Use fewer columns.",
    "separation": "{separation}{by}: some rows are predicted perfectly, so those "
    "coefficients have no finite estimate. Drop the column, or merge the level with another in "
    "every party's file.",
    "collinearity": "There is collinearity{among}: one is constant or follows from the others, so "
    "their effects cannot be told apart. Leave one out {how}.",
    "unfinished": "Training stopped short of the optimum, where intervals are not valid. "
    "Raise --max-rounds, or lower --tol.",
}


class Inference(msgspec.Struct, frozen=True):
    total: Floats | None = None
    estimates: tuple[Estimate, ...] | None = None
    problem: str = ""
    weights: Floats | None = None  # those of the estimates
    unfinished: bool = False


def why_none(cause: str, columns: Sequence[str], study: LinearStudy) -> str:
    named, words = listed(columns), {"separation": study.separation, "how": study.how_to_drop}
    return _CURES[cause].format(by=named and f" by {named}", among=f" among {named}", **words)


def check_classes(schema: Schema) -> None:
    if len(schema.label.classes) > 2:
        raise InputError(
            f"The outcome has {len(schema.label.classes)} classes, and intervals need two, as does "
            "--solver newton. Name the event with --positive. For a penalised model of all "
            "classes, pass --alpha 0.001 and leave out --intervals and --solver."
        )


def check_newton(party: Party[LinearStudy], design: Design) -> None:
    check_classes(design.schema)
    if design.schema.inputs > MOST_COLUMNS:
        raise InputError(
            f"--solver newton serves at most {MOST_COLUMNS:,} encoded columns. Use fewer, or "
            "--solver lbfgs without intervals."
        )
    _warn_of_rare(party, design, "model")


def check_intervals(party: Party[LinearStudy], design: Design) -> None:
    """Refuse before training what could not be done after it."""
    check_classes(design.schema)
    check_references(design.schema, design.rare, party.study)
    if design.schema.width > MOST_COLUMNS:
        raise InputError(f"--intervals serves at most {MOST_COLUMNS:,} encoded columns. Use fewer.")
    _warn_of_rare(party, design, "intervals")


def _warn_of_rare(party: Party[LinearStudy], design: Design, lost: str) -> None:
    if party.gate.withholds and not design.schema.fourier and len(rare := rare_here(design.task)):
        names = design.schema.encoded_names()
        party.listener.warn(
            f"The guard at {party.name} will refuse the Hessian, so there will be no {lost}: "
            f"fewer than {counted(party.study.min_count, 'row')} there hold the level, or differ "
            f"from the usual value, in {listed(names[k] for k in rare)}, and the Hessian would "
            f"give those rows away. {cures(design.mpc_cure, *_RARE_CURES)}"
        )


async def intervals(
    party: Party[LinearStudy], design: Design, fit: Fit
) -> tuple[Fit, tuple[Estimate, ...] | None]:
    """Also gives the fit as the Hessian leaves it: with its last step taken, or found wanting."""
    assert fit.weights is not None
    if party.gate.withholds and not fit.settled:
        cure = "They will follow once it converges."
        if fit.stopped == "guard":
            cure = cures(design.mpc_cure, "fewer columns")
            cure += _SEPARATED if design.task.study.classifies else ""
        party.listener.warn(
            "There are no intervals. Training is unfinished, so they would not be valid, and the "
            f"guard lets no Hessian out. {cure}"
        )
        return fit, None
    task, weights, size = design.task, fit.weights, fit.weights.size
    loss = task.objective.loss
    assert isinstance(loss, SmoothLoss)

    def chunks() -> Iterator[tuple[Floats, Floats]]:
        """For some rows at a time: their loss and gradient, and a table whose square is their
        Hessian."""
        for rows in task.rows.in_chunks(size + 8):
            values, first, second = loss.derivatives(rows.scores(weights), rows.targets)
            table = np.column_stack([rows.dense(), np.ones(len(rows))]) * np.sqrt(second).T
            yield np.append(values.sum(), rows.weighted_sum(first, True)[0]), table

    def answer() -> Release[Floats]:
        if party.gate.withholds and len(rare_here(task)):
            return Hessian(np.zeros(1))
        upper = np.triu_indices(size)
        total = np.zeros(1 + size + len(upper[0]))
        for sums, table in chunks():
            total += np.append(sums, (table.T @ table)[upper])
        if not party.gate.withholds:
            return Hessian(total)
        # The gradient at these weights has left already, so only the Hessian is new.
        parts = weighted_leverage(lambda: (table for _, table in chunks()))
        return Hessian(total, row_weights=np.concatenate(list(parts)))

    scope = party.next_round()
    total, refused_by = await gather(scope, "hessian", answer, "the Hessian of the loss")
    decided = Inference(
        problem=f"The guard at {listed(refused_by, quote=False)} refused the Hessian, from which "
        "rows could be worked out: a few rows there hold a rare level or value, or stand apart "
        "from all others. A party with such a level is told which. "
        + cures(design.mpc_cure, "merging that level with another", "fewer columns")
    )
    if total is not None:
        curve = Curve(task.total_rows, total[0], total[1 : 1 + size], hessian_in(total, size))
        try:
            spreads = np.sqrt(np.where(design.schema.one_hot(), 1.0, task.statistics.variance))
            found, finished = estimates(
                design.schema, weights[0], curve, spreads, loss, design.rare
            )
            decided = Inference(total, found, weights=finished[np.newaxis])
        except NoIntervals as fault:
            named = fault.columns or column_names(design.schema, fit.diverging)
            said = why_none(fault.cause, named, task.study)
            decided = Inference(total, problem=said, unfinished=fault.cause == "unfinished")
    about = "the Hessian added over all parties, and the confidence intervals"
    inference = await scope.announce("intervals", Inference, decided, about)
    if inference.estimates is None:
        party.listener.warn(f"There are no intervals. {inference.problem}")
    if inference.weights is not None:
        fit = msgspec.structs.replace(fit, weights=inference.weights, settled=True)
    elif inference.unfinished and (fit.refused_by or fit.rounds == task.study.max_rounds):
        stopped: Stopped = "guard" if fit.refused_by else "max_rounds"
        fit = msgspec.structs.replace(fit, stopped=stopped, settled=False)
    return fit, inference.estimates


def hessian_in(values: Floats, size: int) -> Floats:
    return symmetric(values[1 + size :], size)
