"""A model's score on one fold, in secret. More is better."""

import numpy as np

from unpooled.models.linear.secure.losses import SMOOTH
from unpooled.models.linear.secure.problem import Problem
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.penalised.secure.hinges import hinge_losses
from unpooled.mpc.arithmetic import largest
from unpooled.mpc.floating import inverse_sqrt
from unpooled.mpc.matrices import inner
from unpooled.mpc.secret import Secret
from unpooled.mpc.sorting import merged
from unpooled.protocols.decisions.arithmetic import SecureArithmetic

CLASS_SCORES = ("brier", "auc", "accuracy")  # in which classes are not weighted


def fold_score(held: Problem, scores: Secret, settings: Settings) -> Secret:
    """An error is in units of the label's spread."""
    if settings.regresses:
        errors, spreads = scores - held.targets, held.targets - held.targets.sum() / held.rows
        if settings.metric == "rmse":
            return -SecureArithmetic(held.engine).sqrt(inner(errors, errors) / held.rows).rounded()
        root = inverse_sqrt(inner(spreads, spreads) + 2.0**-16).fixed.as_factor()
        return 1 - (inner(errors, errors) * root * root).rounded()
    if settings.metric == "auc":
        return _auc(scores.rounded(), held.targets)
    if settings.metric == "accuracy":
        if scores.shape[1] == 1:
            return (held.signs * scores > 0).sum() / held.rows
        own = (scores * held.targets).sum(axis=1)
        return (own + 2.0**-12 > largest(scores.T)).sum() / held.rows
    if (loss := SMOOTH.get(settings.loss)) is None:
        return -hinge_losses(held, scores).sum() / held.rows
    terms = loss.derivatives(scores, held.targets)
    if settings.metric == "brier":
        return -inner(terms.first, terms.first) / held.rows
    return -held.weighted(terms.value).sum() / held.rows


def _auc(scores: Secret, labels: Secret) -> Secret:
    """By the positives' ranks. Rounding breaks ties at random."""
    rows, arithmetic = len(labels), SecureArithmetic(scores.engine)  # type: ignore[arg-type]
    _, labels = merged([scores, labels], [1] * rows)
    positives = labels.sum()
    beaten = (labels[:, 0] * np.arange(rows)).sum() - (positives * (positives - 1)).scaled(-1)
    pairs, scale = positives * (rows - positives), -rows.bit_length()
    return arithmetic.share(beaten.scaled(scale), arithmetic.inverse(pairs.scaled(scale)))
