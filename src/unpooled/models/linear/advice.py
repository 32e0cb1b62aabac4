"""What to tell the user about how training ended. Nothing here is sent."""

from collections.abc import Iterator
from typing import cast

import msgspec

from unpooled.errors import PrivacyError
from unpooled.models.linear.base import LinearModel, Solver
from unpooled.models.linear.messages import column_names
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Fit
from unpooled.models.model import Model
from unpooled.privacy.guard.advice import guard_at, guard_error, what_would_work
from unpooled.stats.links import ProbabilityLink
from unpooled.text import counted, listed, percent_above


def no_model_error(fit: Fit, solver: Solver, mpc: str, dp: str) -> PrivacyError:
    cause = f"{guard_at(fit.refused_by)} refused the {solver.first_release}, so there is no model."
    others = [f"{solver.better}, whose sums mix more rows"] if solver.better else []
    return guard_error(cause, mpc, dp, *others)


def advice_on(
    family: LinearModel, model: Model, fit: Fit, label_spread: float, mpc: str = ""
) -> Iterator[str]:
    study, training = cast(LinearStudy, model.study), model.training
    if search := model.evidence.search:
        study = msgspec.structs.replace(study, alpha=search.alpha)
    if model.unfinished and not training.separating:
        yield _to_finish(model, fit, study, family.solver(study), mpc)
    yield from family.advice(study, fit, label_spread)
    gives_probabilities = isinstance(family.link, ProbabilityLink)
    if gives_probabilities and study.alpha == 0 and (fit.objective or 1) < 1e-6:
        yield (
            "A plane separates the classes, so the weights have no limit. "
            f"Use {study.how_to_penalise}."
        )
    elif training.separating:
        yield (
            f"To end the separation, leave {listed(training.separating)} out {study.how_to_drop}, "
            f"merge any level in which the outcome never varies, or use {study.how_to_penalise}."
        )


def _to_finish(model: Model, fit: Fit, study: LinearStudy, solver: Solver, mpc: str) -> str:
    rounds = counted(fit.rounds, "round")
    gap = f"No bound on its gap to {model.optimum} is proven."
    if fit.gap_bound is not None and fit.gap_bound > 10:
        gap = f"It may be far from {model.optimum}."
    elif fit.gap_bound is not None:
        whose = "Before rounding, its" if study.checks_disclosure else "Its"
        gap = f"{whose} objective is at most {percent_above(fit.gap_bound)} above {model.optimum}."
    flat = ""
    if names := column_names(model.schema, fit.collinear):
        separate = ", or nearly separate the classes" if study.classifies else ""
        flat = (
            f"These columns are nearly collinear{separate}: {listed(names)}. Leave some out with "
            "--drop, centre a column before taking its powers, or use a larger --alpha."
        )
    if fit.stopped != "guard":
        faster = f", or use {solver.better}, which is far faster" if solver.better else ""
        remedy = flat or f"Raise --max-rounds{faster}."
        return f"Training did not converge in {rounds}. {gap} {remedy}"
    others = {
        solver.better: bool(solver.better),
        "a larger --alpha": "alpha" in study.takes and not study.intervals,
        "fewer columns, or more rows at that party": True,
    }
    ways = what_would_work(mpc, *(way for way, fits in others.items() if fits))
    return (
        f"{guard_at(fit.refused_by)} ended training after round {fit.rounds}, before a release "
        f"could single out a row. This is the best model so far. {gap} {ways} {flat}"
    ).rstrip()
