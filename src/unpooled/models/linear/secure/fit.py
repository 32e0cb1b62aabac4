"""One party's part in fitting a linear model under `mpc`: train, validate, and look locally.

Who sends what, who learns what, and what is assumed: see each protocol that this calls.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.formula.nodes import Expression
from unpooled.models.family import FittedModel
from unpooled.models.linear.advice import advice_on
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.design import Design, PooledStatistics
from unpooled.models.linear.extras import Extras
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.inputs import PartyRows, Reweighting
from unpooled.models.linear.secure.protocol import SecureFit, train_in_secret
from unpooled.models.linear.secure.structure import reference_cells, sharp_parts
from unpooled.models.linear.task import Fit
from unpooled.models.linear.unscaled import UnscaledRows, drift_warnings
from unpooled.models.model import Model
from unpooled.privacy.disclosure.dominance import DOMINANT_SHARE
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.encode import unscaled
from unpooled.schema.terms import term_values
from unpooled.schema.types import Schema, Term
from unpooled.stats import moments
from unpooled.stats.links import IDENTITY
from unpooled.tables.table import Matrix, Table
from unpooled.text import quoted


async def fit_in_secret(
    party: Party[LinearStudy],
    family: LinearModel,
    table: AgreedTable,
    reweighting: Reweighting | None = None,
) -> FittedModel:
    study, warn = party.study, party.listener.warn
    rows = UnscaledRows.of(table, study, warn)
    taking_part = rows.labels >= 0 if study.classifies else np.ones(len(rows.labels), bool)
    own, rows = table.local.table, rows.keep(taking_part)
    cells = cell_flags(own, table.schema, list(reference_cells(study, table.schema)))
    cells = None if cells is None else cells[taking_part]
    parts = part_values(own, study, dict(enumerate(sharp_parts(study, table.schema))))
    extras = {**rows.extras, **{name: values[taking_part] for name, values in parts.items()}}
    part = PartyRows(
        rows.table.source, rows.features, rows.labels, None, extras, cells, party.executor
    )
    if reweighting is not None:
        places = np.flatnonzero(taking_part).astype(np.float64)
        part = part._replace(extras=extras | {"place": places}, reweighting=reweighting)
    fit = await train_in_secret(party, family, table.schema, table.form, part)
    _warn_of_own_extremes(party, rows := rows.only_columns(fit.kept), fit)
    if search := fit.evidence.search:
        study = msgspec.structs.replace(study, alpha=search.alpha)
    design = _local_design(party, study, family, rows, fit)
    weights, evidence = fit.predictor.weights, fit.evidence
    if (held := table.held_out) is not None:
        design = design.holding_out(held, warn)
        validation = await family.validate(party, design, fit.predictor)
        evidence = msgspec.structs.replace(evidence, validation=validation)
    local = family.look_locally(design, weights) if party.looks_locally else None
    spread = design.task.statistics.score_scale
    return concluded(party, family, fit._replace(evidence=evidence), spread)._replace(local=local)


def part_values(
    table: Table | Matrix, study: LinearStudy, parts: Mapping[int, Expression]
) -> Extras:
    """Work out some of the `sharp_parts`, by their places. A gap takes the party's mean."""
    found = {}
    for place, part in parts.items():
        values = term_values(table, part, "a part of the formula", study.bounds)
        mean = moments.moments_of(values[:, np.newaxis]).mean
        found[f"part {place}"] = np.where(np.isnan(values), mean, values)
    return found


def cell_flags(table: Table | Matrix, schema: Schema, cells: Sequence[Expression]) -> Floats | None:
    """Mark the rows in each of some `reference_cells`."""
    if not cells:
        return None
    terms = tuple(Term(name="a cell", expression=cell) for cell in cells)
    schema = msgspec.structs.replace(schema, features=terms)
    return np.asarray(unscaled(table, schema, lambda text: None))


def _warn_of_own_extremes(party: Party[LinearStudy], rows: UnscaledRows, fit: SecureFit) -> None:
    """Tell this party, and no other, of its own value for whose sake a term may be hidden."""
    names = fit.predictor.schema.encoded_names()
    for place in fit.evidence.singling:
        column = rows.features[:, [place]]
        values = np.ravel(column if isinstance(column, np.ndarray) else column.toarray())
        if len(values := values[~np.isnan(values)]) < 3:
            continue
        squares = np.square(values - values.mean())
        if squares.max() > DOMINANT_SHARE**2 * (1 - 1 / len(values)) * squares.sum():
            party.listener.warn(
                f"{rows.table.source}: one value of {quoted(names[place])} lies far from the rest "
                "here, and that term is hidden. `unpooled check` names the line. Correct it, "
                "or leave its row out."
            )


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
