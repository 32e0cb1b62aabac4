"""A linear model in words: what its training sends, and its part of a methods paragraph."""

from collections.abc import Iterator

from unpooled.models.linear.base import Solver
from unpooled.models.linear.hypotheses import hypotheses
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.model import Model
from unpooled.schema.types import Block, Category, Number
from unpooled.text import counted, listed, quoted


def releases(study: LinearStudy, solver: Solver, holds_rows: bool) -> Iterator[str]:
    yield from _releases_of_one_fit(study, solver, holds_rows)
    if study.subgroups:
        yield (
            f"For --subgroups: the same once more for each of {listed(study.subgroups)}, without "
            f"the rows that lack it; and its levels that {study.min_count} rows hold, unless they "
            "are declared."
        )


def _releases_of_one_fit(study: LinearStudy, solver: Solver, holds_rows: bool) -> Iterator[str]:
    if study.privacy.uses_engine:
        yield from _secure_releases(study, holds_rows)
        return
    if study.privacy.adds_noise:
        yield "In a masked sum: noisy counts, means and spreads."
    else:
        yield (
            "In masked sums: the number of rows, the class sizes, and each encoded column's "
            "count, mean and spread."
        )
    if study.privacy.has_guard:
        yield "In a masked sum: how many rows and cells the guard withholds."
    yield from solver.releases(study)
    if study.cv:
        count = study.cv * len(study.alphas or [0]) + 1
        yield f"For --cv: up to {count} more trainings of that kind, with held-out losses."


def _secure_releases(study: LinearStudy, holds_rows: bool) -> Iterator[str]:
    """Say what is handed in. What is opened follows from `linear_openings`."""
    yield "Secret shares of the rows, and of each column's count, mean and spread."
    if not holds_rows:
        yield (
            "Unless the table is wide or sparse, sums of products take the place of the rows, but "
            "for those that stand out most."
        )
    if study.kernel == "rbf":
        yield "The kernel needs the means and spreads, so those are opened before training."


def hidden_or_rounded(model: Model, study: LinearStudy, solver: Solver) -> Iterator[str]:
    evidence, names, fewest = model.evidence, model.schema.encoded_names(), study.min_count
    fate = "Left out of the model" if study.alpha else "Fitted, but hidden"
    if thin := [names[k] for k in evidence.rare if k not in evidence.singling]:
        yield (
            f"{fate}: {model.naming.listed(thin)}. Apart from one party's own rows, under "
            f"{fewest} rows hold each, or the level that it is measured against. To get a figure, "
            "merge it with another level, choose another --reference, or add parties. Levels that "
            '--levels does not list are merged as "(other)".'
        )
    if singling := [names[k] for k in evidence.singling]:
        yield (
            f"{fate}, since one row would show through: {model.naming.listed(singling)}. Each "
            "party can find such rows with `unpooled check`. Correct an extreme value, take the "
            f"logarithm of a skewed number, {'cap the weights, ' * bool(study.weights)}or merge "
            "rare levels."
        )
    if evidence.averaged:
        yield "The intercept is not shown. Predictions take the hidden terms at their average."
    if evidence.omitted and not model.schema.fourier:
        yield (
            f"Some level or flag that under {fewest} rows hold, apart from one party's own, "
            "counted as absent in those rows. To keep it, merge it with another level."
        )
    if (fourier := model.schema.fourier) and fourier.components < study.components:
        yield (
            f"The kernel has {fourier.components:,} Fourier features in place of "
            f"{study.components:,}, since with more than the rows that a party does not hold, it "
            "could find those rows. To get more, add parties or rows."
        )
    errors = " Standard errors have three digits." if evidence.intervals else ""
    yield f"Coefficients are rounded {solver.rounding}.{errors}"


def details(
    model: Model, study: LinearStudy, objective: Objective, solver: Solver
) -> Iterator[str]:
    naming = model.naming
    if study.formula:
        yield f"The model formula was {naming.term(study.formula, units=False)}."
    if study.offset:
        yield f"The offset was {naming.term(study.offset)}."
    if study.weights:
        yield f"Rows were weighted by {quoted(naming.label(study.weights))}."
    if objective.outputs > 1:
        how = "by the multinomial model" if objective.problems == 1 else "each against the rest"
        yield f"The {objective.outputs} classes were fitted {how}."
    if study.class_weight:
        how = "inversely to their sizes" if study.class_weight == "balanced" else "as given"
        yield f"Classes were weighted {how}."
    if not study.intercept and "intercept" in study.takes:
        yield "No intercept was fitted."
    yield from _encoding(model)
    yield from solver.details(model)
    if model.evidence.intervals:
        yield _intervals(model, study, objective)
    if subgroups := model.evidence.subgroups:
        columns = listed((naming.label(own.column) for own in subgroups), quote=False)
        yield (
            f"For subgroups by {columns}, the model was fitted again with the effect of its first "
            "term free to differ between the subgroups, and the interaction was judged by a Wald "
            "test."
        )
    if any(own.heterogeneity for own in subgroups):
        yield "The parties' effects were also combined by DerSimonian and Laird's method."


def notes_on_tests(model: Model, study: LinearStudy) -> Iterator[str]:
    if hypotheses(study, model.schema).keys() & {test.name for test in model.evidence.tests or ()}:
        shown = " that are shown" * bool(model.evidence.rare or model.training.unvaried)
        yield f"A term's Wald test asks whether all its coefficients{shown} are 0."


def _intervals(model: Model, study: LinearStudy, objective: Objective) -> str:
    rows = model.naming.rows
    if study.errors == "model":
        unopened = ", which was inverted in secret" if study.privacy.uses_engine else ""
        return (
            f"The 95% {'t' if objective.loss.has_scale else 'Wald'} intervals come from the "
            f"Hessian summed over all parties{unopened}, and treat {rows} as independent."
        )
    independent, kind = rows, "Wald intervals"
    if study.cluster:
        clusters = counted(model.training.clusters or 0, "cluster")
        column = quoted(model.naming.label(study.cluster))
        independent = f"the {clusters} of {column}, each within one party,"
        if _uses_student(model):
            kind = f"t intervals, with {(model.training.clusters or 1) - 1} degrees of freedom,"
    return (
        f"The 95% {kind} use the sandwich estimator with no small-sample correction, and "
        f"treat {independent} as independent."
    )


def _uses_student(model: Model) -> bool:
    """Whether the intervals are Student's. Before format version 3 clustered ones were normal."""
    estimates = model.evidence.intervals or ()
    return any(row.high - row.estimate > 1.95997 * row.standard_error for row in estimates)


def _encoding(model: Model) -> Iterator[str]:
    study, schema = model.study, model.schema
    kinds = {type(feature) for feature in schema.features}
    _, centre, scale = schema.scaling()
    joint = "noisy joint" if model.training.dp else "joint"
    if (
        centre.any() or (scale != 1).any()
    ) and not model.evidence.intervals:  # which it cannot move
        by = "mean and standard deviation" if centre.any() else "standard deviation"
        yield f"Numeric columns were standardised with the {joint} {by}."
    if any(isinstance(feature, Number) and feature.bounds for feature in schema.features):
        yield "Values outside the agreed bounds were clipped."
    if study.missing == "drop":
        yield "Only complete cases were used."
    elif Number in kinds or (Block in kinds and centre.any()):
        yield f"Any missing number was replaced by the {joint} mean."
    if (
        study.engine
        and not model.evidence.intervals
        and (schema.scaling().mean.any() or (scale != 1).any())
    ):
        yield "The model holds the joint means and any standard deviations only as rounded figures."
    if Category in kinds:
        other = any(isinstance(feature, Category) and feature.other for feature in schema.features)
        merged = ", with rare or undeclared levels merged into one" if other else ""
        how = "compared with a reference level" if model.evidence.intervals else "one-hot encoded"
        yield f"Categories were {how}{merged}."
    if fourier := schema.fourier:
        yield (
            f"The RBF kernel (gamma = {fourier.gamma:.3g}) was approximated by "
            f"{counted(fourier.components, 'random Fourier feature')}."
        )
