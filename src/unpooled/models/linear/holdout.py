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
    scored = task.scored(held, weights, held.targets[0])
    if party.study.privacy.uses_engine:
        classes, link = len(predictor.schema.label.classes), task.objective.loss.link
        return await validate_in_secret(party, scored, classes, link)
    sample = task.rows.take(np.arange(0, len(task.rows), len(task.rows) // _SAMPLE_ROWS + 1))
    return await validate(party, design.binning(weights), scored, sample.scores(weights))


def local_metrics(solver: Solver, design: Design, weights: Floats) -> Local | None:
    """Score the joint model beside one trained alone, on this party's held-out rows.

    With none held out, only the joint model's score bins on the training rows are given.

    With none held out, only the joint model's score bins on the training rows are given.
    """
    task, study = design.task, design.task.study
    held = design.held_out if design.held_out is not None and len(design.held_out) else None
    if not (study.supervised and len(held or task.rows)):
        return None
    scored = task.scored(held or task.rows, weights, held.targets[0] if held else None)
    binning, alone = design.binning(weights), None
    if held and len(task.rows) and (solo := fit_alone(solver, task, task.rows)) is not None:
        alone = exact_metrics(task.scored(held, solo, scored.truth), binning.classes, binning.link)
    joint = exact_metrics(scored, binning.classes, binning.link) if held else {}
    return Local(
        len(scored.truth), bool(held), joint, alone, binning.local_bins(scored, study.min_count)
    )
