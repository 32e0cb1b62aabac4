"""Training on secret shares.

Who sends what: each party hands in its rows, their moments or its columns, with their own counts,
means and spreads. With a kernel it does so twice, since the kernel needs the joint scaling first.

Who learns what: the model, and what `linear/openings.py` declares.

Assumes: as for `protocols.secure`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import BeyondEngine, InputError
from unpooled.evidence import Baseline, Estimate, Evidence, HypothesisTest, Search, Training
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.cross_validation import (
    check_metric,
    search_metric,
    warn_of_ties,
)
from unpooled.models.linear.design import outputs_of, with_kernel
from unpooled.models.linear.estimates import check_classes, check_clusters, named_estimates
from unpooled.models.linear.hypotheses import hazard_test_name, hypotheses, spline_grids
from unpooled.models.linear.messages import column_names
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.inputs import PartyRows, training_inputs
from unpooled.models.linear.secure.refusals import NO_MODEL, refusal_error
from unpooled.models.linear.secure.results import Outcome, Scaling, Trained
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import LinearTraining, Standardisation
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.schema.scaling import transform
from unpooled.schema.types import Category, Number, Schema, Term
from unpooled.stats import moments
from unpooled.stats.base import Loss
from unpooled.stats.contrasts import ASIDE_SCORE
from unpooled.stats.inference import Sampling, chi_squared_test, wald_table
from unpooled.stats.secure_moments import flags
from unpooled.stats.terms import term_columns
from unpooled.text import quoted

_BOUNDLESS = 1e30


class SecureFit(NamedTuple):
    predictor: LinearPredictor
    training: Training
    evidence: Evidence
    kept: list[int]  # the encoded columns that the model has, among those that were handed in


async def train_in_secret(
    party: Party[LinearStudy], family: LinearModel, schema: Schema, form: str, local: PartyRows
) -> SecureFit:
    study = party.study
    if study.hessian_option:
        check_classes(schema)
    check_metric(study, schema)
    settings = Settings.of(study, schema, form, family.objective)
    if split := local.split:
        of_label = [split.holder] * (len(settings.columns) - len(split.owners))
        settings = msgspec.structs.replace(settings, owners=split.owners + of_label)
    if study.kernel == "rbf":
        about = "secret shares of each column's count, mean and spread"
        outcome = await _call(party, Standardisation(settings=settings), schema, local, about)
        assert outcome.scaling is not None
        schema, kept = _scaled(party, schema, form, outcome.scaling)
        components = min(max(outcome.components, 1), study.components)
        schema = with_kernel(schema, msgspec.structs.replace(study, components=components))
        settings = Settings.of(study, schema, form, family.objective)
        local = local._replace(features=transform(local.features[:, kept], schema))
    what = "the encoded rows and labels"
    if settings.starts_at_own_fits:
        what += ", of a large table with the scores of its own fit"
    if settings.condenses:
        what = "the columns' sums of products, and of any rows that may stand out"
    about = f"secret shares of {what}, with each column's count, mean and spread"
    if split:
        about = "secret shares of this party's encoded columns, and of any labels"
    outcome = await _call(party, family.program(study, settings), schema, local, about)
    scaling, trained = outcome.scaling, outcome.trained
    assert scaling is not None and trained is not None
    collinear, handed_in = column_names(schema, trained.collinear), schema
    if not schema.fourier:
        schema, kept = _scaled(party, schema, form, scaling)
    if settings.regresses:
        label = msgspec.structs.replace(schema.label, centre=float(scaling.means[-1]))
        schema = msgspec.structs.replace(schema, label=label)
    evidence = Evidence() if schema.fourier else _evidence(settings, scaling, trained, kept)
    hidden = evidence.rare if settings.check else ()
    predictor = LinearPredictor.hiding(schema, _weights(settings, schema, kept, outcome), hidden)

    names = handed_in.encoded_names() if trained.signs.any() else []
    objective = trained.objective or 0.0
    least = None if trained.excess is None else objective - trained.excess
    training = Training(
        rows=scaling.rows,
        rounds=trained.steps,
        stopped="converged" if trained.converged and study.tol else "max_rounds",
        objective=trained.objective,
        gap_bound=(objective - least) / least if least and least > 0 else None,
        settled=trained.settled,
        withheld=0,
        collinear=collinear,
        unvaried=tuple(names[k] for k in np.flatnonzero(trained.signs)),
        events=None if trained.events is None else max(trained.events, study.min_count),
        rounded=("events",) * trained.events_rounded,
        clusters=trained.clusters,
        dispersion=trained.dispersion,
    )
    loss = family.objective(study, outputs_of(schema)).loss
    if trained.fold_scores is not None:
        alphas = study.alphas or (study.alpha,)
        scores = tuple(trained.fold_scores.tolist())
        search = Search(alphas[trained.penalty], search_metric(study, loss), alphas, scores)
        warn_of_ties(search, party.listener.warn)
        evidence = msgspec.structs.replace(evidence, search=search)
    if study.intervals:
        check_clusters(trained.clusters)
        party.study = msgspec.structs.replace(study, errors="robust" if trained.robust else "model")
        sampling = _sampling(settings, scaling, trained, loss)
        evidence = msgspec.structs.replace(
            evidence,
            intervals=_estimates(handed_in, settings, predictor, outcome, sampling, loss),
            tests=tuple(_tests(study, handed_in, trained, sampling)),
            splines=tuple(
                grid.curve(trained.weights[0, :-1], trained.bands[place], sampling)
                for place, grid in enumerate(spline_grids(study, handed_in))
                if place in trained.bands
            ),
            baseline=_baseline(settings, schema, kept, outcome),
        )
    return SecureFit(predictor, training, evidence, kept)


def _evidence(settings: Settings, scaling: Scaling, trained: Trained, kept: list[int]) -> Evidence:
    """Say which of the model's columns have no figure, and why."""
    verdict, width = scaling.verdict, settings.width
    empty_levels = flags(settings.columns[:width], "level") & verdict.empty

    def places(marked: Flags | list[bool]) -> tuple[int, ...]:
        return tuple(np.flatnonzero(np.asarray(marked)[kept]).tolist())

    return Evidence(
        rare=places(empty_levels | verdict.hidden),
        singling=places(verdict.singling),
        averaged=settings.has_intercept
        and bool(np.logical_and(verdict.averaged, trained.used).any()),
        omitted=verdict.omitted,
    )


async def _call(
    party: Party[LinearStudy],
    program: LinearTraining | Standardisation,
    schema: Schema,
    local: PartyRows,
    about: str,
) -> Outcome:
    names = (
        [f"feature {k}" for k in range(schema.inputs)] if schema.fourier else schema.encoded_names()
    )
    names.append(schema.label.name or "label")
    local, further = program.arranged(local) if isinstance(program, LinearTraining) else (local, {})
    inputs = training_inputs(settings := program.settings, local, names) | further
    matched = local.split.matched if local.split else None
    if local.reweighting is None:
        outcome = await securely(party, program, inputs, Outcome, about, matched)
    else:
        order = local.extras["place"].astype(np.intp)
        outcome = await local.reweighting.securely(
            program, inputs, Outcome, about, order, local.repeats
        )
    if outcome.cause == "size" and isinstance(program, LinearTraining):
        raise BeyondEngine(f"{program.too_large(outcome.rows)}{NO_MODEL}")
    if outcome.cause is not None:
        raise refusal_error(outcome, party.study, schema, settings)
    return outcome


def _scaled(
    party: Party[LinearStudy], schema: Schema, form: str, scaling: Scaling
) -> tuple[Schema, list[int]]:
    """Return the schema with its rounded scaling, and the encoded columns that it keeps.

    It loses the numbers that are seldom filled, and any "(other)" level that no row holds.
    """
    support, features, kept = scaling.support, [], list[int]()
    for feature, span in schema.spans():
        empty = scaling.verdict.empty[span.stop - 1]
        if isinstance(feature, Number) and support.seldom[span.start] and empty:
            party.listener.warn(
                f"Too few rows have a value in {quoted(feature.name)}, so the model leaves it out."
            )
            continue
        if isinstance(feature, Term) and feature.levels and empty:
            continue
        if isinstance(feature, Category) and feature.other and empty:
            feature = msgspec.structs.replace(feature, other=False)
        features.append(feature)
        kept += range(span.start, span.start + feature.width)
    if not features:
        raise InputError("No column has enough values in the rows that take part. Use others.")
    schema = msgspec.structs.replace(schema, features=tuple(features))
    mostly_one = np.logical_and(support.few_not_one, np.logical_not(support.few_nonzero))
    means, spreads = np.where(mostly_one, 1.0, scaling.means)[kept], scaling.spreads[kept]
    if party.study.kernel == "rbf":  # no weight can be hidden, so such a column is made to vanish
        spreads = np.where(np.array(scaling.verdict.singling)[kept], _BOUNDLESS, spreads)
    scales = party.study.standardize and form != "LIBSVM"
    joint = moments.Moments(np.zeros(len(kept)), means, spreads**2)
    return moments.with_scaling(
        schema, joint, scales and party.study.centres and form != "sparse", scales
    ), kept


def _weights(settings: Settings, schema: Schema, kept: list[int], outcome: Outcome) -> Floats:
    """Convert the opened weights from original units to the model's scaling."""
    assert outcome.trained is not None and outcome.scaling is not None
    weights = outcome.trained.weights
    if schema.fourier:
        return weights
    slopes, aside = weights[:, kept], ASIDE_SCORE * outcome.trained.signs[kept]
    moved = _moves(settings, schema, kept, outcome) * (settings.intercept != "absorbed")
    return np.column_stack([slopes * schema.scaling().scale + aside, weights[:, -1] + moved])


def _moves(settings: Settings, schema: Schema, kept: list[int], outcome: Outcome) -> Floats:
    """Return by how much each score rises from the opened means to the model's centres."""
    assert outcome.trained is not None and outcome.scaling is not None
    measured_at = (outcome.scaling.means * flags(settings.columns, "centred"))[kept]
    return np.asarray(outcome.trained.weights[:, kept] @ (schema.scaling().centre - measured_at))


def _sampling(settings: Settings, scaling: Scaling, trained: Trained, loss: Loss) -> Sampling:
    assert trained.objective is not None
    return Sampling(
        scaling.rows - sum(trained.used) - settings.has_intercept,
        2 * trained.objective * scaling.rows if loss.has_scale and not trained.robust else None,
        trained.clusters,
    )


def _tests(
    study: LinearStudy, schema: Schema, trained: Trained, sampling: Sampling
) -> Iterator[HypothesisTest]:
    names = dict[int | None, str](enumerate(hypotheses(study, schema)))
    for own in trained.tests:
        yield chi_squared_test(names[own.place], own.value, own.df, sampling)
    terms = dict[int | None, str](enumerate(term_columns(study.parsed_formula, schema)))
    for own in trained.hazard_tests:
        yield chi_squared_test(hazard_test_name(terms.get(own.place)), own.value, own.df)


def _baseline(
    settings: Settings, schema: Schema, kept: list[int], outcome: Outcome
) -> Baseline | None:
    """Give the survival at the opened means the score that the model has there."""
    assert outcome.trained is not None
    if (points := outcome.trained.baseline) is None:
        return None
    return Baseline(-_moves(settings, schema, kept, outcome).item() + 0.0, tuple(points))


def _estimates(
    schema: Schema,
    settings: Settings,
    predictor: LinearPredictor,
    outcome: Outcome,
    sampling: Sampling,
    loss: Loss,
) -> tuple[Estimate, ...]:
    """Build the table of estimates. `schema` has the columns as they were handed in."""
    scaling, trained = outcome.scaling, outcome.trained
    assert scaling is not None and trained is not None and trained.variances is not None
    values = np.append(trained.weights[0, :-1], predictor.coefficients()[1])
    absent = np.logical_and(scaling.support.constant, scaling.support.few_nonzero)
    hidden = np.logical_or(scaling.verdict.thin, trained.signs)
    measured = settings.intercept != "none"
    references = (
        settings.contrasts.names(schema, hidden, absent[: schema.width]) if measured else {}
    )
    shown = np.flatnonzero(trained.variances)
    digits = 3 if settings.check else None
    table = wald_table(values[shown], np.abs(trained.variances[shown]), sampling, digits)
    return named_estimates(schema, shown, references, table, loss.ratio)
