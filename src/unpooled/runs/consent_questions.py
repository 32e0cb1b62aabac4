"""What a plan asks of which columns and rows, in a line for each analysis."""

from collections.abc import Iterable

from unpooled.schema.definitions import Definitions
from unpooled.schema.party_table import among
from unpooled.study.base import PARTY, Study
from unpooled.study.plan import Plan
from unpooled.text import listed


def questions_of(plan: Plan) -> list[str]:
    """Say what each analysis asks, and then which columns and rows they use between them."""
    if (study := plan.study).frozen:
        return [
            f"Score shared ids with the saved {study.model} model, sealed {study.frozen.seal}. "
            "Nothing is trained.",
            f"Columns used: {study.id}, and those with which that model was trained.",
        ]
    studies = plan.study_file.analyses if plan.study_file else {"": study}
    lines = [
        f"{name}: {_question(own)}" if name else _question(own) for name, own in studies.items()
    ]
    if not plan.study_file:
        lines = [lines[0][0].upper() + lines[0][1:]]
    lines.append(f"Columns used: {_columns(list(studies.values()))}.")
    if computed := _computed(list(studies.values())):
        lines.append(f"Worked out from them: {'; '.join(computed)}.")
    if ids := dict.fromkeys(own.id for own in studies.values() if own.id):
        lines.append(f"Rows used: those that all sites share, matched by {_all(ids)}.")
    else:
        lines.append(
            f"Rows used: all{', except as stated' * any(s.where for s in studies.values())}."
        )
    return lines


def _question(study: Study) -> str:
    groups = study.named_columns.get("--by") or (() if study.supervised else study.grouping)
    names = [name for name in study.features if name not in (*groups, study.duration)]
    terms = listed(names, quote=False, most=1 if names[3:] else 3)
    others = "every column" * takes_every_column(study)
    if study.estimator_type == "description":
        said = f"summary of {terms or others or 'rows'}"
    elif not study.supervised:
        said = f"unusual rows in {terms or others}"
    elif study.duration:
        said = f"time until {study.label}" + (f", by {terms or others}" if terms or others else "")
    else:
        said = f"how {study.label} depends on {terms or others or 'nothing else'}"
    if groups:
        said += f", per {_all(groups)}"
    if study.settings().get("propensity"):
        said += ", weighted by propensity"
    return f"{said} ({study.model})" + (f", rows where {study.where}." if study.where else ".")


def takes_every_column(study: Study) -> bool:
    """Say whether the study uses the columns that it does not name, too."""
    return not (study.features or study.frozen)


def _columns(studies: list[Study]) -> str:
    named = [name for own in studies for name in Definitions.of(own).sources(own.used_columns)]
    if not (open_ended := [own for own in studies if takes_every_column(own)]):
        return _all(name for name in dict.fromkeys(named) if name != PARTY)
    dropped = [
        name
        for name in open_ended[0].drop
        if all(among(own.drop, name) for own in open_ended) and not among(named, name)
    ]
    return "EVERY column of each table" + (f" except {_all(dropped)}" if dropped else "")


def _computed(studies: list[Study]) -> list[str]:
    """List the derived columns and the formulas' functions, since one could aim at a person."""
    found = []
    for study in studies:
        for name in Definitions.of(study).used_by(study):
            entry = study.dictionary.get(name)
            found.append(f"{name} = {entry.definition}" if entry and entry.definition else name)
        if formula := study.parsed_formula:
            found += [
                own.name for own in (formula.label, *formula.factors) if own and not own.column
            ]
        if study.offset and not study.offset.isidentifier():
            found.append(study.offset)
    return list(dict.fromkeys(found))


def _all(names: Iterable[str]) -> str:
    return ", ".join(names)
