"""The columns that separate the classes of an unpenalised logistic model. Nothing here is sent."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.linear.design import Design
from unpooled.models.linear.rare_columns import indicator_shares
from unpooled.models.linear.task import Fit
from unpooled.stats.links import LOGIT


def separating(design: Design, fit: Fit) -> list[int]:
    """List the columns whose weights diverged, or whose first gradient shows separation."""
    study, found = design.task.study, set(fit.diverging)
    plain = (
        study.alpha == 0 and study.intercept and not (study.class_weight or design.schema.fourier)
    )
    if design.task.objective.loss.link is LOGIT and plain and fit.first_gradient is not None:
        found.update(_lacking_a_class(design, fit.first_gradient))
    return sorted(found)


def _lacking_a_class(design: Design, gradient: Floats) -> list[int]:
    """Find the 0/1 columns on one side of which some class never occurs.

    At zero weights, a row's derivative for a class is 1 / classes, less 1 for its own class.
    """
    rows, classes = design.task.total_rows, len(design.schema.label.classes)
    _, centre, scale = design.schema.scaling()
    filled = design.schema.one_hot() | (design.support == rows)
    ones = np.where(filled, indicator_shares(design) * rows, np.nan)
    gradient = np.vstack([-gradient, gradient]) if classes == 2 else gradient
    derivatives = gradient[:, :-1] * scale + gradient[:, -1:] * centre
    lacking = np.zeros(len(ones), bool)
    for count, total in ((ones, derivatives), (rows - ones, gradient[:, -1:] - derivatives)):
        lacking |= (count > 0.5) & (np.abs(count / classes - total) < 0.01).any(axis=0)
    # A class that nobody holds is lacking everywhere, through no column's fault.
    held = (rows / classes - gradient[:, -1] > 0.5).all()
    return [int(column) for column in np.flatnonzero(lacking & held)]
