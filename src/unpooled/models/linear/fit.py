"""One party's part in fitting a linear model: scale, train, and gather the evidence.

Who sends what, who learns what, and what is assumed: see each protocol that this calls.
"""

from dataclasses import replace

import msgspec
import numpy as np

from unpooled.errors import InputError, PrivacyError
from unpooled.evidence import Search, Training
from unpooled.models.family import FittedModel
from unpooled.models.linear.advice import advice_on, no_model_error
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.cross_validation import search_and_train, train
from unpooled.models.linear.design import Design
from unpooled.models.linear.messages import column_names
from unpooled.models.linear.noisy_statistics import agree_on_noisy_statistics
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.other_levels import dp_advice, mpc_advice
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.statistics import agree_on_statistics
from unpooled.models.linear.task import Fit
from unpooled.models.model import Model
from unpooled.privacy.guard.advice import guard_error
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.stats.contrasts import reference_error


async def prepare(party: Party[LinearStudy], family: LinearModel, table: AgreedTable) -> Design:
    if party.study.privacy.adds_noise:
        design = await agree_on_noisy_statistics(party, table, family.objective)
    elif party.gate.withholds:
        design = await _agree_under_guard(party, family, table)
    else:
        design = await agree_on_statistics(party, table, family.objective)
    task = replace(design.task, rows=design.task.rows.with_executor(party.executor))
    design = await family.solver(party.study).prepare(party, replace(design, task=task))
    held = table.held_out
    return design if held is None else design.holding_out(held, party.listener.warn)


async def _agree_under_guard(
    party: Party[LinearStudy], family: LinearModel, table: AgreedTable
) -> Design:
    study, schema, local = party.study, table.schema, table.local.table
    try:
        design = await agree_on_statistics(party, table, family.objective)
    except PrivacyError as error:
        mpc = mpc_advice(family, study, schema, local.n_rows, local, party.executor)
        raise guard_error(str(error), mpc, dp_advice(family, study, schema)) from None
    remedy = mpc_advice(family, study, schema, design.task.total_rows, local, party.executor)
    return replace(design, mpc_advice=remedy)


async def train_and_conclude(
    party: Party[LinearStudy], family: LinearModel, design: Design
) -> FittedModel:
    solver = family.solver(party.study)
    if not party.study.cv:
        return await _conclude(party, family, design, await train(party, solver, design.task))
    fit, search = await search_and_train(party, solver, design)
    design = replace(design, task=design.task.with_alpha(search.alpha))
    return await _conclude(party, family, design, fit, search)


async def _conclude(
    party: Party[LinearStudy],
    family: LinearModel,
    design: Design,
    fit: Fit,
    search: Search | None = None,
) -> FittedModel:
    """Validate the model, find its intervals, and say how training went."""
    study, weights, solver = party.study, fit.weights, family.solver(party.study)
    if fit.unfit:
        unfit = np.isin(range(design.schema.width), fit.unfit)
        raise reference_error(design.schema, unfit, study.min_count)
    if weights is None:
        raise no_model_error(
            fit, solver, design.mpc_advice, dp_advice(family, study, design.schema)
        )
    if not np.isfinite(weights).all():
        raise InputError("The weights overflowed. Standardise the columns, or raise --alpha.")
    validation = None
    if design.held_out is not None:
        trained = LinearPredictor(schema=design.schema, weights=weights)
        validation = await family.validate(party, design, trained)
    fit, estimates, separating, collinear, evidence = await solver.conclude(party, design, fit)
    weights = weights if fit.weights is None else fit.weights
    names = design.schema.encoded_names() if fit.aside else []
    training = Training(
        rows=design.task.total_rows,
        rounds=fit.rounds,
        stopped=fit.stopped,
        objective=fit.objective,
        gap_bound=fit.gap_bound,
        settled=fit.settled,
        separating=column_names(design.schema, separating),
        unvaried=tuple(names[k] for k in fit.aside if k not in design.rare),
        collinear=column_names(design.schema, collinear),
        clusters=fit.optimum.clusters if fit.optimum else None,
        events=fit.events,
        dispersion=fit.dispersion,
        withheld=design.withheld,
        withheld_cells=design.withheld_cells,
    )
    predictor = LinearPredictor(schema=design.schema, weights=weights)
    evidence = msgspec.structs.replace(
        evidence, validation=validation, search=search, intervals=estimates, rare=design.rare
    )
    model = Model(
        family=family, study=study, predictor=predictor, training=training, evidence=evidence
    )
    return FittedModel(
        predictor,
        training,
        evidence,
        tuple(advice_on(family, model, fit, design.task.statistics.score_scale, design.mpc_advice)),
        family.look_locally(design, weights) if party.looks_locally else None,
    )
