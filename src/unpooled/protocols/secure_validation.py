"""Joint metrics on held-out rows, of which only the metrics are opened.

Who sends what: each party scores its own held-out rows, and hands in shares of its counts of right
and wrong predictions and of its counts by score; or of the moments of its labels and errors.

Who learns what: each metric, rounded, or that it rests on too few rows.

Assumes: as for `protocols.secure`.
"""

from typing import Any

import numpy as np

from unpooled.errors import InputError
from unpooled.evidence import Metrics, Validation
from unpooled.mpc.engine import Engine
from unpooled.mpc.floating import Floating
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.shares import Input
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.secure_class_metrics import NO_CALIBRATION, ClassMetrics, class_inputs
from unpooled.protocols.validation import warn_of_suppression
from unpooled.stats.links import LinkFunction
from unpooled.stats.metrics import CALIBRATION, loss_names, row_losses
from unpooled.stats.secure_moments import LARGEST, Column, Moments, column_inputs
from unpooled.stats.tallies import Scored

_NAME = "holdout metrics"
_BITS = 14  # more digits would show the sums behind a figure
_LABEL, _ERROR = (Column(False, False, centred, False, False) for centred in (True, False))


class ErrorMetrics(Program, frozen=True, kw_only=True):
    min_count: int
    losses: tuple[str, ...]

    def run(self, engine: Engine, inputs: Inputs) -> Validation:
        engine.opened.enter("row counts")
        metrics: Metrics = dict.fromkeys(["rmse", "r2", *self.losses])
        if (rows := sum(len(own["rows"]) for own in inputs)) < self.min_count:
            return Validation(rows, metrics)
        moments = Moments(inputs, [_LABEL, *[_ERROR] * (1 + len(self.losses))], min_count=0)
        moments.join()
        varies = not (moments.support.constant[0] or moments.support.too_fine[0])
        sizes, ratio = (
            moments.units.at(slice(1, None)),
            moments.units.at(1).times(moments.inverse_units.at(0)),
        )
        figures = Floating.joined([sizes, ratio][: 1 + varies])
        opened = figures.significant(np.array(_BITS)).open(_NAME).tolist()
        metrics |= {"rmse": opened[0], "r2": 1 - opened[-1] ** 2 if varies else None}
        means = (root**2 for root in opened[1:])
        return Validation(rows, metrics | dict(zip(self.losses, means, strict=False)))


async def validate_in_secret(
    party: Party[Any], own: Scored, classes: int, link: LinkFunction
) -> Validation:
    """Return the joint metrics. `classes` is 0 for a label that is a number."""
    inputs = class_inputs(own, classes, link) if classes else _error_inputs(own, link)
    inputs["rows"] = Input(np.zeros((len(own.truth), 0)))
    what = (
        "counts of predictions and scores, and losses" if classes else "sums of labels and errors"
    )
    about = f"secret shares of {what}, on the held-out rows"
    kind = ClassMetrics if classes else ErrorMetrics
    program = kind(min_count=party.study.min_count, losses=loss_names(classes, link))
    validation = await securely(party, program, inputs, Validation, about)
    metrics = dict(validation.metrics)
    # The AUC needs as many rows as they do, so a lack of rows is not why they are missing.
    if metrics.get("auc") is not None and None in [metrics.pop(name, 0) for name in CALIBRATION]:
        party.listener.warn(NO_CALIBRATION)
    warn_of_suppression(party, metrics)
    return validation


def _error_inputs(own: Scored, link: LinkFunction) -> dict[str, Input]:
    roots = np.sqrt(row_losses(own, 0, link).clip(min=0))
    table = np.column_stack([own.truth, own.truth - own.scores[0], *roots])
    if not (np.abs(table) <= LARGEST).all():
        raise InputError(
            f"A held-out label or error is beyond {LARGEST:.0e}, which would overflow secure "
            "computation. Correct any extreme cell, or leave its row out with --where."
        )
    return column_inputs(table, [_LABEL, *[_ERROR] * (1 + len(roots))])
