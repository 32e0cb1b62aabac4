"""From a study file's values to a checked study for each of its analyses."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from unpooled.errors import InputError
from unpooled.models.registry import (
    FAMILIES,
    all_options,
    family_of,
    make_older_study,
    make_study,
)
from unpooled.models.weighting import propensity_of, treatment_of
from unpooled.schema.dictionary import check_dictionary, declared_options, undeclared
from unpooled.schema.identifiers_in_use import refuse_declared_identifiers
from unpooled.schema.party_table import among
from unpooled.study.base import PARTY, Study
from unpooled.study.dictionary import Entry, read_dictionary, refuse_unknown, texts
from unpooled.study.file import MAX_ANALYSES, VERSION, StudyFile, check_analysis_name, read_values
from unpooled.study.options import options_of
from unpooled.tables.spelling import name_key, names_in
from unpooled.text import listed, quoted

# The keys at the top of the file, and the options that they set for every analysis.
_SHARED = {
    **{name: name for name in ("privacy", "dp_epsilon", "dp_delta", "min_count")},
    "compute": "compute",
    "engine": "engine",
    "header": "columns",
    **{name: name for name in ("vertical", "id", "reveal_matches")},
}
_ONLY_SHARED = ("privacy", "compute", "engine", "vertical", "id", "reveal_matches")


def load_study_file(path: str | Path, flags: Mapping[str, Any]) -> StudyFile:
    """Read and check a study file. `flags` are the study options that were given beside it."""
    values, keys = read_values(path), {option: key for key, option in _SHARED.items()}
    for name, value in flags.items():
        refuse_unknown([name], all_options(), "option")
        flag = all_options()[name].flag
        if name not in keys:
            raise InputError(
                f"--study fixes the analyses, so leave {flag} out, or put it in {path}."
            )
        if values.setdefault(keys[name], value) != value:
            raise InputError(f"{path} sets {keys[name]}, so leave {flag} out, or change it there.")
    with _said_of(str(path)):
        return make_study_file(values)


def make_study_file(values: dict[str, Any]) -> StudyFile:
    for key in values:
        if key in all_options() and key not in (*_SHARED, "columns"):
            raise InputError(f"{key} belongs to one analysis. Move it under an [[analysis]].")
    refuse_unknown(values, [*_SHARED, "version", "columns", "analysis"])
    version = values.get("version", 1)  # a plan of version 2 holds one of version 1, and omits this
    if version not in range(1, VERSION + 1):
        raise InputError(f"Its study file has format version {version!r}. Upgrade unpooled.")
    dictionary = read_dictionary(values.get("columns", {}))
    check_dictionary(dictionary)
    blocks = values.get("analysis")
    if not (isinstance(blocks, list) and blocks and all(isinstance(b, dict) for b in blocks)):
        raise InputError("It has no analysis. Begin each with [[analysis]], in two brackets.")
    if len(blocks) > MAX_ANALYSES:
        raise InputError(f"It has {len(blocks):,} analyses. Keep at most {MAX_ANALYSES}.")
    shared = _typed({option: values[key] for key, option in _SHARED.items() if key in values})
    shared = _with_budget_divided(shared, blocks)
    analyses: dict[str, Study] = {}
    for number, block in enumerate(blocks, 1):
        named = quoted(block["name"]) if isinstance(block.get("name"), str) else number
        with _said_of(f"Analysis {named}"):
            refuse_unknown(block, ["name", *all_options()])
            name = check_analysis_name(block.get("name"))
            if name_key(name) in map(name_key, analyses):
                raise InputError("Two analyses have this name. Give each its own.")
            given = {key: value for key, value in block.items() if key != "name"}
            analyses[name] = _analysis(given, shared, dictionary, version)
    analyses = _with_other_curves(_with_other_times(analyses))
    return StudyFile(_overall(list(analyses.values()), dictionary), dictionary, analyses, values)


def further_trips(study_file: StudyFile) -> list[str]:
    """List the reasons why a party that does not compute needs several trips under `mpc`."""
    reasons = []
    for name, study in study_file.analyses.items():
        if lacking := undeclared(study, study_file.dictionary, study.features, named_party=True):
            reasons.append(
                f"{quoted(name)} uses {listed(lacking)}, which [columns] does not settle"
            )
        if not family_of(study).one_trip:
            reasons.append(f"{quoted(name)} grows trees, which ask for new sums at every depth")
        numbers = [
            k for k, entry in study_file.dictionary.items() if entry.kind in ("number", "date")
        ]
        used = [k for k in numbers if among(study.features, k) or not study.features]
        open_ended = [
            k for k in used if not among((*study.bounds, *study.categorical, *study.drop), k)
        ]
        if family_of(study).uses_ranges and open_ended:
            reasons.append(f"{quoted(name)} needs a finite range for {listed(open_ended)}")
        coded = [*study.settings().get("subgroups", ())]
        if formula := propensity_of(study):
            coded += [str(treatment_of(study)), *formula.categorical]
        if unnamed := [k for k in coded if not among((*study.levels, *lacking, PARTY), k)]:
            reasons.append(f"{quoted(name)} needs the levels of {listed(unnamed)}")
        if study.leave_party_out:
            reasons.append(f"{quoted(name)} trains again without each party")
        if study.holdout:
            reasons.append(f"{quoted(name)} has a holdout, which is scored after training")
        if study.settings().get("kernel") == "rbf":
            reasons.append(f"{quoted(name)} has a kernel, which needs the joint scaling first")
    return reasons


@contextmanager
def _said_of(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _analysis(
    given: dict[str, Any], shared: dict[str, Any], dictionary: dict[str, Entry], version: int
) -> Study:
    for key in given:
        if key in _ONLY_SHARED:
            raise InputError(f"{key} is the same for all analyses. Move it to the top of the file.")
        if key == "joint_scoring":
            raise InputError("Leave joint_scoring out, and score with its saved model: --score.")
    if shared.get("vertical") and version < 2:
        raise InputError("Split columns need version = 2 at the top of the file.")
    if not isinstance(model := given.get("model"), str):
        raise InputError(f"It needs a model, one of {listed(FAMILIES, quote=False)}.")
    refuse_unknown([model], FAMILIES, "model")
    options = shared | _typed(given)
    if version > 1:
        options = FAMILIES[model].in_study_file(options)
    make = make_study if version > 1 else make_older_study
    plain = make(options)
    if plain.label is None and plain.supervised and dictionary:
        raise InputError("It needs a label, or a formula.")
    if version > 1:
        refuse_declared_identifiers(plain, dictionary)
    ranges = plain.privacy.adds_noise or family_of(plain).uses_ranges
    return make(options | declared_options(plain, dictionary, ranges))


def _with_other_times(analyses: dict[str, Study]) -> dict[str, Study]:
    """Tell each analysis that opens survival at which times the others on its time column do.

    Two curves at slightly different times would show the few events in between. So an analysis
    gives way to the stated times of those before it, and one that picks its own to all.
    """
    timed = {name: study for name, study in analyses.items() if hasattr(study, "times")}
    stated = [
        (name_key(own.duration or ""), own.settings().get("times", ())) for own in timed.values()
    ]
    changed = {}
    for place, (name, (column, own)) in enumerate(zip(timed, stated, strict=True)):
        others = [times for same, times in stated[: place if own else None] if same == column]
        times = sorted({time for other in others if other != own for time in other})
        changed[name] = msgspec.structs.replace(analyses[name], other_times=tuple(times))
    return analyses | changed


def _with_other_curves(analyses: dict[str, Study]) -> dict[str, Study]:
    """Tell each analysis of curves whether another divides the same times into other groups."""
    groupings = {
        name: (name_key(study.duration or ""), [*map(name_key, study.grouping)])
        for name, study in analyses.items()
        if hasattr(study, "is_regrouped")
    }
    return analyses | {
        name: msgspec.structs.replace(analyses[name], is_regrouped=True)
        for name, (time, by) in groupings.items()
        if any(time == same and by != other for same, other in groupings.values())
    }


def _typed(given: Mapping[str, Any]) -> dict[str, Any]:
    """Convert lists that are written as on the command line, and codes without their quotes."""
    options = dict(given)
    for name, value in given.items():
        form = all_options()[name].about.form
        if form == "names":
            options[name] = names_in(value) if isinstance(value, str) else texts(value, name)
        elif form == "levels" and isinstance(value, dict):
            options[name] = {column: texts(levels, name) for column, levels in value.items()}
        elif form == "pairs" and isinstance(value, dict):
            options[name] = {column: texts([level], name)[0] for column, level in value.items()}
    return options


def _with_budget_divided(shared: dict[str, Any], blocks: list[dict[str, Any]]) -> dict[str, Any]:
    """Divide among the analyses a budget at the top of the file, and the default delta."""
    if shared.get("privacy") != "dp":
        return shared
    shares = {}
    for name in ("dp_epsilon", "dp_delta"):
        option = options_of(Study)[name]
        if name in shared and any(name in block for block in blocks):
            raise InputError(
                f"{name} stands both at the top and in an analysis. Give it once for the whole "
                "study, or in every analysis."
            )
        if (whole := shared.get(name, option.default)) is not None:
            shares[name] = option.checked(whole) / len(blocks)
    return shared | shares


def _overall(analyses: list[Study], dictionary: Mapping[str, Entry]) -> Study:
    first, noisy = analyses[0], analyses[0].privacy.adds_noise
    if len(headers := {study.columns for study in analyses if study.columns}) > 1:
        raise InputError(
            "The analyses name the files' columns differently. Use one header = [...]."
        )
    named = [*dictionary, *(name for study in analyses for name in study.used_columns)]
    coded = [name for name, entry in dictionary.items() if entry.kind in ("category", "identifier")]
    for study in analyses:
        coded += [
            *study.categorical,
            *study.levels,
            *study.grouping,
            *[study.label or ""] * study.classifies,
        ]
    overall = Study(
        privacy=first.privacy,
        compute=first.compute,
        engine=first.engine,
        vertical=first.vertical,
        id=first.id,
        reveal_matches=first.reveal_matches,
        columns=next(iter(headers), ()),
        features=tuple(dict.fromkeys(named)),
        categorical=tuple(dict.fromkeys(filter(None, coded))),
    )
    if not noisy:
        return overall
    epsilon = math.fsum(study.dp_epsilon or 0 for study in analyses)
    delta = math.fsum(study.dp_delta for study in analyses)
    return msgspec.structs.replace(overall, dp_epsilon=epsilon, dp_delta=delta)
