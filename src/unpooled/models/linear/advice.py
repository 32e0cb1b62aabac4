"""What to tell the user about how training ended. Nothing here is sent."""

from collections.abc import Iterable, Iterator
from typing import cast

import msgspec

from unpooled.errors import PrivacyError
from unpooled.models.linear.options import RELAYS, LinearStudy
from unpooled.models.linear.task import Fit
from unpooled.models.model import Model
from unpooled.schema.types import Block, Schema
from unpooled.text import counted, listed, percent_above

_UNGUARDED = "--privacy basic, if every party accepts that rows can be worked out"
NO_EVENTS = "No row that takes part has an event. Check the outcome, and any --positive."


def few_events(study: LinearStudy) -> str:
    return (
        f"The rows that take part have under {counted(study.min_count, 'event')} in all, too few "
        "for a model. Check --event and --positive."
    )


def cures(mpc: str, *others: str, dp: str = "") -> str:
    """What gets past the guard, the best first. `mpc` and `dp` come from `cures.py`."""
    return f"What would work: {mpc}{''.join(f'{cure}; ' for cure in others)}{dp}or {_UNGUARDED}."


def refusal(cause: str, mpc: str, dp: str, *others: str) -> PrivacyError:
    fewer = "fewer columns (--features, --drop) or fewer levels (a higher --min-count)"
    return PrivacyError(f"{cause} {cures(mpc, *others, fewer, dp=dp)}")


def no_model_error(fit: Fit, study: LinearStudy, mpc: str, dp: str) -> PrivacyError:
    cause = (
        f"The guard at {listed(fit.refused_by, quote=False)} refused the very first update, which "
        "would have singled out a row, so there is no model."
    )
    if study.solver == "newton":
        cause = (
            f"The guard at {listed(fit.refused_by, quote=False)} refused the first Hessian, from "
            "which rows could be worked out, so there is no model."
        )
    model = "" if "solver" in study.takes else "--model svm with "
    others = [f"{model}--solver lbfgs, whose sums mix more rows"] if study.relays else []
    return refusal(cause, mpc, dp, *others)


def column_names(schema: Schema, encoded: Iterable[int]) -> tuple[str, ...]:
    """The table's columns that these encoded ones come from."""
    if schema.fourier or not (encoded := list(encoded)):
        return ()
    names = [
        name
        for feature in schema.features
        for name in (
            feature.encoded_names()
            if isinstance(feature, Block)
            else [feature.name] * feature.width
        )
    ]
    return tuple(dict.fromkeys(names[k] for k in encoded))


def advice_on(model: Model, fit: Fit, spread: float, mpc: str = "") -> Iterator[str]:
    """`spread` is that of a label that is a number."""
    study, training = cast(LinearStudy, model.study), model.training
    if search := model.evidence.search:
        study = msgspec.structs.replace(study, alpha=search.alpha)
    if study.model == "svr" and study.alpha * spread > 0.5:
        yield (
            f"The label's spread is {spread:.3g}, so --alpha {study.alpha:g} holds "
            f"the weights near zero. Try --alpha {0.001 / spread:.0e}, or give "
            "the label in larger units."
        )
    if model.unfinished and not training.separating:
        yield _to_finish(model, fit, study, mpc)
    elif study.model == "perceptron" and fit.stopped == "max_rounds" and study.tol > 0:
        cure = "" if study.average else "--average for steadier weights, or "
        yield (
            f"The Perceptron did not settle in {counted(fit.rounds, 'round')}; it never will "
            f"unless a plane separates the classes. Use {cure}--model svm."
        )
    if study.model == "one-class" and study.kernel == "linear" and study.standardize:
        yield (
            "A linear one-class model parts the rows from the origin, and standardised rows "
            "surround it. Use --kernel rbf, or --no-standardize."
        )
    penalise = study.how_to_penalise
    if study.model == "logistic" and study.alpha == 0 and (fit.objective or 1) < 1e-6:
        yield f"A plane separates the classes, so the weights have no limit. Use {penalise}."
    elif training.separating:
        yield (
            f"To end the separation, leave {listed(training.separating)} out {study.how_to_drop}, "
            f"merge any level in which the outcome never varies, or use {penalise}."
        )


def _to_finish(model: Model, fit: Fit, study: LinearStudy, mpc: str) -> str:
    rounds = counted(fit.rounds, "round")
    gap = f"No bound on its gap to {model.optimum} is proven."
    if fit.gap_bound is not None and fit.gap_bound > 10:
        gap = f"It may be far from {model.optimum}."
    elif fit.gap_bound is not None:
        gap = f"Its objective is at most {percent_above(fit.gap_bound)} above {model.optimum}."
    flat = ""
    if names := column_names(model.schema, fit.collinear):
        separate = ", or nearly separate the classes" if study.classifies else ""
        flat = (
            f"These columns are nearly collinear{separate}: {listed(names)}. Leave some out with "
            "--drop, centre a column before taking its powers, or use a larger --alpha."
        )
    if fit.stopped != "guard":
        faster = ", or use --solver lbfgs, which is far faster" if study.relays else ""
        cure = flat or f"Raise --max-rounds{faster}."
        return f"Training did not converge in {rounds}. {gap} {cure}"
    others = {
        "--solver lbfgs": study.solver in RELAYS,
        "a larger --alpha": "alpha" in study.takes and not study.intervals,
        "fewer columns, or more rows at that party": True,
    }
    return (
        f"The guard at {listed(fit.refused_by, quote=False)} ended training after round "
        f"{fit.rounds}, before a release could single out a row. This is the best model so far. "
        f"{gap} {cures(mpc, *(cure for cure, fits in others.items() if fits))} {flat}"
    ).rstrip()
