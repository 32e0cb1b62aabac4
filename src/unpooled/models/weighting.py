"""The options by which an analysis weights its rows by the inverse probability of treatment."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeAlias

from unpooled.errors import InputError
from unpooled.formula.terms import Formula, parse_formula
from unpooled.models.naming import Naming
from unpooled.schema.party_table import among
from unpooled.study.base import Study
from unpooled.study.options import About
from unpooled.text import quoted

WEIGHTING = frozenset({"propensity", "estimand"})  # for a family's `takes`
EstimandName: TypeAlias = Literal["ate", "att", "overlap"]

# fmt: off
Propensity: TypeAlias = Annotated[str | None, About(
    "text", 'Weight by the inverse probability of treatment, as in "arm ~ age + sex".',
    selective=True, metavar="FORMULA",
    only=(lambda study: study.privacy.uses_engine and not study.vertical,
          "--privacy mpc, and no --vertical"),
)]
Estimand: TypeAlias = Annotated[EstimandName, About(
    ("ate", "att", "overlap"), "The effect in all rows, in the treated, or where they overlap.",
    selective=True, only=(lambda study: study.propensity is not None, "--propensity"),
)]
# fmt: on

_ESTIMANDS = {
    "ate": "the average effect of treatment",
    "att": "the average effect in the treated",
    "overlap": "the effect where the groups overlap",
}


def propensity_of(study: Study | Mapping[str, Any]) -> Formula | None:
    """Parse the formula of `--propensity`, in a study or among the options that were given."""
    text = (
        study.get("propensity")
        if isinstance(study, Mapping)
        else getattr(study, "propensity", None)
    )
    if not isinstance(text, str):
        return None
    try:
        formula = parse_formula(text)
    except InputError as error:
        raise InputError(str(error).replace("--formula", "--propensity")) from None
    if not (formula.label and formula.label.column and formula.intercept):
        raise InputError(
            "--propensity needs the column of the treatment on its left, and an intercept, as in "
            '"arm ~ age + sex".'
        )
    if formula.derived:
        raise InputError(
            f"--propensity cannot work out {quoted(formula.derived[0][0])} itself. Define it "
            "under [derived] in a study file, and name that column."
        )
    return formula


def treatment_of(study: Study | Mapping[str, Any]) -> str | None:
    formula = propensity_of(study)
    return formula.label.name if formula and formula.label else None


def propensity_columns(study: Study | Mapping[str, Any]) -> tuple[str, ...]:
    """List the treatment and then its covariates, which every row must fill."""
    formula = propensity_of(study)
    return (formula.label.name, *formula.columns) if formula and formula.label else ()


def by_treatment(given: Mapping[str, Any]) -> dict[str, Any]:
    """Make the treatment the column of `--by`, unless one is given."""
    return {"by": treatment_of(given), **given} if treatment_of(given) else dict(given)


def refuse_alone(study: Study) -> None:
    if propensity_of(study) is not None:
        raise InputError(
            "--propensity keeps its weights secret between two parties or more. Give a table for "
            "each, or for one table work the weights out and pass them as --weights."
        )


def weighting_conflicts(study: Study) -> Iterator[str]:
    if not (columns := propensity_columns(study)):
        return
    treatment, *covariates = columns
    if study.weights or study.holdout or study.leave_party_out:
        yield "--propensity goes with none of --weights, --holdout and --leave-party-out."
    if among(covariates, treatment):
        yield f"{quoted(treatment)} is the treatment, so it cannot be its own covariate."
    for name in filter(None, (study.label, study.duration)):
        if among(columns, name):
            yield f"{quoted(name)} is the outcome, so take it out of --propensity."
    if (by := getattr(study, "by", None)) is not None and not among([by], treatment):
        yield f"The weights compare the levels of {quoted(treatment)}. Leave out --by."
    if by is None and not among(study.features, treatment):
        yield f"The weights compare the levels of {quoted(treatment)}. Make it a term of the model."


def weighting_in_words(study: Study, treated: str, naming: Naming) -> str:
    """Say in a methods paragraph how the rows were weighted."""
    settings = study.settings()
    return (
        f"{naming.rows.capitalize()} were weighted for {_ESTIMANDS[settings['estimand']]}, by "
        f"their probability of {naming.equality(treated)} in the logistic regression "
        f"{naming.term(settings['propensity'], units=False)}, which was fitted in secret. Any "
        "standard errors take the weights as given."
    )
