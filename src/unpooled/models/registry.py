"""The one list of models, and the way from options to a checked study."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec

from unpooled.errors import BeyondEngine, InputError
from unpooled.models.describe.family import DESCRIBE
from unpooled.models.family import Family
from unpooled.models.migrations import with_older_defaults
from unpooled.models.penalised.elastic_net import ELASTIC_NET
from unpooled.models.penalised.support_vectors import ONE_CLASS, SVM, SVR
from unpooled.models.regression.least_squares import LINEAR
from unpooled.models.regression.logistic import LOGISTIC
from unpooled.models.regression.negative_binomial import NEGATIVE_BINOMIAL
from unpooled.models.regression.poisson import POISSON
from unpooled.models.relays.perceptron import PERCEPTRON
from unpooled.models.survival.family import COX
from unpooled.models.survival.kaplan_meier import KAPLAN_MEIER
from unpooled.models.trees import family as trees
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.study.options import Option, options_of
from unpooled.study.privacy import Privacy, offer_of

FAMILIES: dict[str, Family[Any]] = {}

# For these, False is treated as not given.
_MODES = ("vertical", "reveal_matches", "joint_scoring", "leave_party_out")


def register(*families: Family[Any]) -> None:
    FAMILIES.update({family.name: family for family in families})


register(SVM, SVR, ONE_CLASS, PERCEPTRON, LOGISTIC, ELASTIC_NET, LINEAR, POISSON)
register(NEGATIVE_BINOMIAL)
register(COX, *trees.MODELS, DESCRIBE, KAPLAN_MEIER)


def family_of(study: Study) -> Family[Any]:
    return FAMILIES[study.model]


def all_options() -> dict[str, Option]:
    """Collect every family's options. A shared one has the first family's help and default."""
    options: dict[str, Option] = {}
    for family in FAMILIES.values():
        options |= {k: v for k, v in options_of(family.Options).items() if k not in options}
    choices = replace(options["model"].about, form=tuple(FAMILIES))
    return options | {"model": replace(options["model"], about=choices)}


def make_study(given: Mapping[str, Any], trained: bool = False, alone: bool = False) -> Study:
    """Check the options that the user gave, and fill in the defaults that depend on them.

    A party that trains `alone` has no secret to keep, so it needs no secure computation.
    """
    given = {name: value for name, value in given.items() if value is not None}
    given = {name: value for name, value in given.items() if name not in _MODES or value}
    known = all_options()
    if unknown := [name for name in given if name not in known]:
        raise InputError(f'There is no option "{unknown[0]}". Check its spelling.')
    model = given.get("model", known["model"].default)
    if not (isinstance(model, str) and model in FAMILIES):
        raise InputError(f"--model must be one of {', '.join(FAMILIES)}, not {model!r}.")
    family = FAMILIES[model]
    of_family = {name: value for name, value in given.items() if name in options_of(family.Options)}
    study: Study = family.make_study(of_family, trained)
    for name in (name for name in reversed(known) if name in given):
        if not _has(family, name):
            models = [other.name for other in FAMILIES.values() if _has(other, name)]
            raise _misfit(known[name], "--model " + " or ".join(models))
        if not study.fits(name):
            raise _misfit(known[name], known[name].about.only[1])
    if alone and study.privacy.uses_engine and not study.vertical:
        study = family.alone(family.make_study(of_family | {"privacy": Privacy.BASIC}, trained))
    for conflict in family.conflicts(study):
        raise InputError(conflict)
    return study


def make_older_study(given: Mapping[str, Any], trained: bool = False) -> Study:
    """Make the study that these options meant before plans had version 3."""
    study = make_study(with_older_defaults(given), trained)
    return msgspec.structs.replace(study, by_alphabet=True)


@contextmanager
def offering_other_levels(agreed: Study | StudyFile) -> Iterator[None]:
    """Where secure computation refuses a table, go on to name the levels that would serve it."""
    try:
        yield
    except BeyondEngine as error:
        raise InputError(f"{error}{offer_for(agreed)}") from None


def offer_for(agreed: Study | StudyFile) -> str:
    """Name the levels besides `mpc` that serve every analysis, with what each gives away."""
    studies = agreed.analyses.values() if isinstance(agreed, StudyFile) else [agreed]
    serving = [family_of(study).levels_serving(study) for study in studies]
    return offer_of([level for level in Privacy if all(level in each for each in serving)])


def _has(family: Family[Any], name: str) -> bool:
    option = options_of(family.Options).get(name)
    return option is not None and (name in family.takes or not option.about.selective)


def _misfit(option: Option, goes_with: str) -> InputError:
    return InputError(
        f"{option.flag} does not fit this study: it goes with {goes_with}. Leave it out."
    )
