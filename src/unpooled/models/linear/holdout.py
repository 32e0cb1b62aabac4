"""A linear model on the held-out rows: those of all parties together, and a party's own."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Local, Validation
from unpooled.models.linear.base import Solver, fit_alone
from unpooled.models.linear.design import Design
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.protocols.party import Party
from unpooled.protocols.secure_validation import validate_in_secret
from unpooled.protocols.validation import validate
from unpooled.stats.scoring import exact_metrics

_SAMPLE_ROWS = 5000  # of training, whose scores help to fill the groups of held-out ones


async def joint_metrics(
    party: Party[LinearStudy], design: Design, predictor: LinearPredictor
) -> Validation | None:
    task, held, weights = design.task, design.held_out, predictor.weights
    assert held is not None
    own = task.scored(held, weights, held.targets[0])
    if party.study.privacy.uses_engine:
        classes, link = len(predictor.schema.label.classes), task.objective.loss.link
        return await validate_in_secret(party, own, classes, link)
    sample = task.rows.take(np.arange(0, len(task.rows), len(task.rows) // _SAMPLE_ROWS + 1))
    return await validate(party, design.binning(weights), own, sample.scores(weights))


def local_metrics(solver: Solver, design: Design, weights: Floats) -> Local | None:
    """The joint model beside this party's own on held-out rows; else alone, on training rows."""
    task, study = design.task, design.task.study
    held = design.held_out if design.held_out is not None and len(design.held_out) else None
    if not (study.supervised and len(held or task.rows)):
        return None
    own = task.scored(held or task.rows, weights, held.targets[0] if held else None)
    binning, alone = design.binning(weights), None
    if held and len(task.rows) and (solo := fit_alone(solver, task, task.rows)) is not None:
        alone = exact_metrics(task.scored(held, solo, own.truth), binning.classes, binning.link)
    joint = exact_metrics(own, binning.classes, binning.link) if held else {}
    return Local(len(own.truth), bool(held), joint, alone, binning.own_bins(own, study.min_count))
