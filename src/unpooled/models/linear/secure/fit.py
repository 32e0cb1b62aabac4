"""One party's part in fitting a linear model under `mpc`: train, validate, and look locally.

Who sends what, who learns what, and what is assumed: see each protocol that this calls.
"""

import msgspec
import numpy as np

from unpooled.models.family import FittedModel
from unpooled.models.linear.advice import advice_on
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.design import Design, PooledStatistics
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.inputs import PartyRows
from unpooled.models.linear.secure.protocol import SecureFit, train_in_secret
from unpooled.models.linear.task import Fit
from unpooled.models.linear.unscaled import UnscaledRows, drift_warnings
from unpooled.models.model import Model
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.stats import moments
from unpooled.stats.links import IDENTITY


async def fit_in_secret(
    party: Party[LinearStudy], family: LinearModel, table: AgreedTable
) -> FittedModel:
    study, warn = party.study, party.listener.warn
    rows = UnscaledRows.of(table, study, warn)
    rows = rows.keep(rows.labels >= 0) if study.classifies else rows
    part = PartyRows(rows.table.source, rows.features, rows.labels, extras=rows.extras)
    fit = await train_in_secret(party, family, table.schema, table.form, part)
    if search := fit.evidence.search:
        study = msgspec.structs.replace(study, alpha=search.alpha)
    design = _local_design(party, study, family, rows.only_columns(fit.kept), fit)
    weights, evidence = fit.predictor.weights, fit.evidence
    if (held := table.held_out) is not None:
        design = design.holding_out(held, warn)
        validation = await family.validate(party, design, fit.predictor)
        evidence = msgspec.structs.replace(evidence, validation=validation)
    local = family.look_locally(design, weights) if party.looks_locally else None
    spread = design.task.statistics.score_scale
    return concluded(party, family, fit._replace(evidence=evidence), spread)._replace(local=local)


def concluded(
    party: Party[LinearStudy], family: LinearModel, fit: SecureFit, label_spread: float
) -> FittedModel:
    predictor, training, evidence, _ = fit
    model = Model(
        family=family, study=party.study, predictor=predictor, training=training, evidence=evidence
    )
    ending = Fit(
        weights=predictor.weights,
        rounds=training.rounds,
        stopped=training.stopped,
        objective=training.objective,
        gap_bound=training.gap_bound,
    )
    return FittedModel(
        predictor, training, evidence, tuple(advice_on(family, model, ending, label_spread))
    )


def _local_design(
    party: Party[LinearStudy],
    study: LinearStudy,
    family: LinearModel,
    local: UnscaledRows,
    fit: SecureFit,
) -> Design:
    """Encode this party's rows as the model does, with local statistics for the joint ones."""
    schema = fit.predictor.schema
    means, _, scales = schema.scaling()
    tables = [(local.features, means)]
    if study.regresses:
        tables.append((local.labels[:, np.newaxis], np.array([schema.label.centre])))
    origin = np.concatenate([centre for _, centre in tables])
    here = moments.moments_from(np.hstack([moments.sums_about(*pair) for pair in tables]), origin)
    known = np.append(scales != 1, [False] * study.regresses).astype(bool)
    variances = np.append(scales**2, [0.0] * study.regresses)
    joint = moments.Moments(np.where(known, fit.training.rows, here.present), origin, variances)
    for warning in drift_warnings(local, schema, here, joint, rounded=True):
        party.listener.warn(warning)
    label = (schema.label.centre, here.variance[-1]) if study.regresses else (0.0, 1.0)
    if study.regresses and family.link is not IDENTITY:
        label = (here.mean[-1] or 0.5, label[1])  # a fit cannot start from a mean count of 0
    columns = moments.Moments(*(part[: schema.width] for part in here))
    sizes = local.class_sizes(len(schema.label.classes)).clip(min=1)
    statistics = PooledStatistics(len(local.labels), sizes, columns, label)
    return Design.of(study, schema, local, statistics, family.objective)
