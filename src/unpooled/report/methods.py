"""A methods paragraph that says only what this run did."""

from collections.abc import Iterator

from unpooled import __version__
from unpooled.data.text import counted
from unpooled.model import Model
from unpooled.schema import Block, Category, Number

_MODELS = {
    "svm": "a support vector classifier with the hinge loss",
    "svr": "support vector regression",
    "one-class": "a one-class support vector machine",
    "perceptron": "a Perceptron",
    "logistic": "logistic regression",
    "elastic-net": "linear regression",
}


def methods_paragraph(model: Model) -> str:
    parts = (_model(model), _encoding(model), _ending(model), _evidence(model), _privacy(model))
    return " ".join(sentence for part in parts for sentence in part)


def _model(model: Model) -> Iterator[str]:
    study, training, search = model.study, model.training, model.evidence.search
    alpha = search.alpha if search else study.alpha
    settings = {
        "svr": f" (alpha = {alpha:g}, epsilon = {study.epsilon:g})",
        "one-class": f" (nu = {study.nu:g})",
        "perceptron": " with averaged weights" * study.average,
        "elastic-net": f" with an elastic-net penalty (alpha = {alpha:g}, L1 ratio = {study.l1_ratio:g})",
    }.get(
        study.model,
        f" with an L2 penalty (alpha = {alpha:g})"
        if study.model == "logistic"
        else f" (alpha = {alpha:g})",
    )
    rows = f"{'about ' * bool(training.dp)}{training.rows:,} rows"
    holders = (
        f"{len(training.parties)} parties, whose tables were not pooled"
        if len(training.parties) > 1
        else "one party"
    )
    yield (
        f"We fitted {_MODELS[study.model]}{settings if alpha else ' without a penalty'} to {rows} held "
        f"by {holders}, using {study.method} in unpooled {__version__}."
    )
    if len(model.weights) > 1:
        how = "by the multinomial model" if study.model == "logistic" else "each against the rest"
        yield f"The {len(model.weights)} classes were fitted {how}."
    if study.class_weight:
        yield f"Classes were weighted {'inversely to their sizes' if study.class_weight == 'balanced' else 'as given'}."
    if not study.intercept:
        yield "No intercept was fitted."


def _encoding(model: Model) -> Iterator[str]:
    study, schema = model.study, model.schema
    kinds = {type(feature) for feature in schema.features}
    _, centre, scale = schema.scaling()
    if centre.any() or (scale != 1).any():
        by = "mean and standard deviation" if centre.any() else "standard deviation"
        yield f"Numeric columns were standardised with the {'noisy ' * bool(study.dp_epsilon)}joint {by}."
    if any(isinstance(feature, Number) and feature.bounds for feature in schema.features):
        yield "Values outside the agreed bounds were clipped."
    if study.missing == "drop":
        yield "Rows with a missing cell were left out."
    elif Number in kinds or (Block in kinds and centre.any()):
        yield "Any missing number was replaced by the joint mean."
    if Category in kinds:
        other = any(isinstance(feature, Category) and feature.other for feature in schema.features)
        yield f"Categories were one-hot encoded{', with rare or undeclared levels merged into one' * other}."
    if fourier := schema.fourier:
        yield f"The RBF kernel (gamma = {fourier.gamma:.3g}) was approximated by {fourier.components:,} random Fourier features."


def _ending(model: Model) -> Iterator[str]:
    training = model.training
    rounds = counted(training.rounds, "round")
    yield (
        f"Training ran for {rounds}, fixed in advance."
        if training.dp
        else {
            "converged": f"Training converged in {rounds}.",
            "guard": f"A party's guard ended training after {rounds}, before convergence.",
            "max_rounds": f"Training stopped at its limit of {rounds}, without a test of convergence being met.",
        }[training.stopped]
    )
    if training.gap_bound is not None:
        yield (
            f"By a duality bound, the objective exceeds the optimum on these rows pooled by at most "
            f"{100 * training.gap_bound:.3g}%."
        )


def _evidence(model: Model) -> Iterator[str]:
    study, evidence = model.study, model.evidence
    if (
        (search := evidence.search)
        and search.scores
        and search.scores[search.alphas.index(search.alpha)] >= max(search.scores) - 1e-12
    ):
        yield (
            f"Alpha was chosen among {', '.join(f'{alpha:g}' for alpha in sorted(search.alphas))} by "
            f"{study.cv}-fold cross-validation, with folds made inside each party and one shared encoding."
        )
    if study.holdout:
        measured = " and used for the joint metrics" * bool(evidence.validation)
        yield f"Beforehand, {study.holdout:.0%} of each party's rows were held out at random{measured}."
    if evidence.intervals:
        kind = "Wald" if study.model == "logistic" else "t"
        yield f"The 95% {kind} intervals come from the Hessian summed over all parties, and treat rows as independent."


def _privacy(model: Model) -> Iterator[str]:
    study, training = model.study, model.training
    if training.dp:
        yield (
            f"Each party added Gaussian noise to all that it released, giving ({training.dp.epsilon:g}, "
            f"{training.dp.delta:g})-differential privacy for each row; column names were treated as public."
        )
    elif len(training.parties) > 1:
        yield f"Parties exchanged column names, levels, {'models and ' * study.relays}masked sums."
        yield {
            "basic": "No further protection was applied, and rows can often be inferred from such messages.",
            "guarded": "Each party's guard withheld any row, and refused any release, whose leverage "
            "would have singled out a row; this is a safeguard and not a formal guarantee.",
        }[study.privacy]
