"""Joint metrics on held-out rows, of which only the metrics are opened.

Who sends what: each party scores its own held-out rows, and hands in shares of its counts of right
and wrong predictions and of its counts by score; or of the moments of its labels and errors.

Who learns what: each metric, rounded, or that it rests on too few rows.

Assumes: as for `protocols.secure`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import Validation
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import ROW_COUNTS
from unpooled.mpc.shares import Input
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.secure_calibration import NO_CALIBRATION
from unpooled.protocols.secure_class_metrics import ClassMetrics, class_inputs
from unpooled.protocols.validation import warn_of_suppression
from unpooled.protocols.validation_openings import HOLDOUT_METRICS
from unpooled.stats.calibration import CALIBRATION
from unpooled.stats.links import LinkFunction
from unpooled.stats.metrics import r2
from unpooled.stats.secure_moments import LARGEST, Column, Moments, column_inputs
from unpooled.stats.tallies import Scored, loss_names, row_losses

_DIGITS = 14  # binary ones; more would show the sums behind a figure
_LABEL, _ERROR = (Column(False, False, centred, False, False) for centred in (True, False))


class ErrorMetrics(Program, frozen=True, kw_only=True):
    min_count: int
    losses: tuple[str, ...]

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        if (rows := sum(len(party["rows"]) for party in inputs)) < self.min_count:
            return Findings.public(Validation(rows, dict.fromkeys(["rmse", "r2", *self.losses])))
        # Errors may be of any size. The unit of an uncentred column is its root mean square.
        moments = Moments(inputs, [_LABEL, *[_ERROR] * (1 + len(self.losses))], min_count=0)
        moments.join()
        units = moments.units
        roots = {name: units.at(k) for k, name in enumerate(["rmse", *self.losses], 1)}
        if not (moments.support.constant[0] or moments.support.too_fine[0]):
            roots["unexplained"] = roots["rmse"].times(moments.inverse_units.at(0))

        def result(opened: Mapping[str, Floats]) -> Validation:
            squares = {name: float(root) ** 2 for name, root in opened.items()}
            explained = r2(squares["unexplained"], 1) if "unexplained" in squares else None
            losses = {name: squares[name] for name in self.losses}
            return Validation(rows, {"rmse": float(opened["rmse"]), "r2": explained, **losses})

        figures = {name: Figure(HOLDOUT_METRICS, root, _DIGITS) for name, root in roots.items()}
        return Findings(figures, result)


async def validate_in_secret(
    party: Party[Any], scored: Scored, classes: int, link: LinkFunction
) -> Validation:
    """Return the joint metrics. `classes` is 0 for a label that is a number."""
    inputs = class_inputs(scored, classes, link) if classes else _error_inputs(scored, link)
    inputs["rows"] = Input(np.zeros((len(scored.truth), 0)))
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


def _error_inputs(scored: Scored, link: LinkFunction) -> dict[str, Input]:
    roots = np.sqrt(row_losses(scored, 0, link).clip(min=0))
    table = np.column_stack([scored.truth, scored.truth - scored.scores[0], *roots])
    if not (np.abs(table) <= LARGEST).all():
        raise InputError(
            f"A held-out label or error is beyond {LARGEST:.0e}, which would overflow secure "
            "computation. Correct any extreme cell, or leave its row out with --where."
        )
    return column_inputs(table, [_LABEL, *[_ERROR] * (1 + len(roots))])
