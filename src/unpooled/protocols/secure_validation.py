"""Joint metrics on held-out rows, of which only the metrics are opened.

Who sends what: each party scores its own held-out rows, and hands in shares of its counts of right
and wrong predictions and of its counts by score; or of the moments of its labels and errors. To
measure one party's rows alone, the others hand in nothing, and every row then counts as outside.

Who learns what: each metric, rounded, or that `metric_check` has hidden it.

Assumes: as for `protocols.secure`.
"""

from typing import Any

import numpy as np

from unpooled.evidence import Metrics, Validation
from unpooled.mpc.job import Program
from unpooled.mpc.shares import Input
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.secure_calibration import NO_CALIBRATION
from unpooled.protocols.secure_class_metrics import ClassMetrics, class_inputs
from unpooled.protocols.secure_error_metrics import ErrorMetrics, error_inputs
from unpooled.protocols.validation import warn_of_suppression
from unpooled.stats.calibration import CALIBRATION
from unpooled.stats.links import LinkFunction
from unpooled.stats.tallies import Scored, loss_names


async def validate_in_secret(
    party: Party[Any], scored: Scored, classes: int, link: LinkFunction
) -> Validation:
    """Return the joint metrics. `classes` is 0 for a label that is a number."""
    what = (
        "counts of predictions and scores, and losses" if classes else "sums of labels and errors"
    )
    about = f"secret shares of {what}, on the held-out rows"
    program = metrics_program(party.study.min_count, classes, link, plots=True)
    inputs = metrics_inputs(scored, classes, link)
    validation = await securely(party, program, inputs, Validation, about)
    warn_of_hidden(party, validation.metrics)
    return validation


def metrics_program(min_count: int, classes: int, link: LinkFunction, plots: bool) -> Program:
    """Return the program that takes `metrics_inputs`. If it `plots`, it opens the calibration."""
    losses = loss_names(classes, link)
    if classes:
        return ClassMetrics(min_count=min_count, losses=losses, plots=plots)
    return ErrorMetrics(min_count=min_count, losses=losses)


def metrics_inputs(scored: Scored, classes: int, link: LinkFunction) -> dict[str, Input]:
    """Return what a party hands in of the rows that it has scored."""
    inputs = class_inputs(scored, classes, link) if classes else error_inputs(scored, link)[0]
    return inputs | {"rows": Input(np.zeros((len(scored.truth), 0)))}


def warn_of_hidden(party: Party[Any], metrics: Metrics) -> None:
    """Tell the user which metrics secure computation has not opened, and why that may be."""
    metrics = dict(metrics)
    # The AUC needs as many rows as they do, so a lack of rows is not why they are missing.
    if metrics.get("auc") is not None and None in [metrics.pop(name, 0) for name in CALIBRATION]:
        party.listener.warn(NO_CALIBRATION)
    warn_of_suppression(party, metrics)
