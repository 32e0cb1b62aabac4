"""The exact list of what leaves a party and what can be opened, behind the page of consent."""

import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from unpooled.errors import InputError, PrivacyError
from unpooled.models.analyses import further_trips
from unpooled.models.registry import family_of
from unpooled.runs.analyses import OwnTables
from unpooled.runs.leave_party_out import FEWEST
from unpooled.runs.openings import openings_of
from unpooled.runs.result import Failed
from unpooled.schema.definitions import Definitions
from unpooled.schema.dictionary import undeclared
from unpooled.schema.party_table import PartyTable
from unpooled.schema.splits import derived_splits
from unpooled.study.base import Study
from unpooled.study.file import StudyFile, toml_pair
from unpooled.study.plan import Plan
from unpooled.text import counted, listed

_CONFIRM = "Confirm the fingerprints with their owners, by telephone or in person."
_HASH = "A hash of the final model, so that all know that they hold the same one."
_LEFT_OUT = "how many rows are left out by a filter, for no outcome, or for a missing cell"
_OPENED = "Only this can be opened. Unless it says otherwise, every party can learn it:"
_OPENED_IN_EACH = (
    "Only this can be opened, and what is added below for a single analysis. Unless it says "
    "otherwise, every party can learn it:"
)
_ALSO_OPENED = "This can be opened too:"
_SEEN_BY_HELPER = (
    "You see the study's settings, the number and kinds of its columns, and what steers the "
    "computation:"
)
_SEVERAL = (
    "Results on nearly the same rows can be subtracted from each other, and then tell of the few "
    "rows by which they differ."
)
_FILTERS_COMPARED = (
    " So an analysis is refused if its filter differs from an earlier one's by a few rows. Models "
    "that differ by a few rows with a missing cell, or in their terms, are not compared."
)


_UNCHECKED = (
    "THE DISCLOSURE CHECK IS OFF, since the plan has a min-count of 1. Every figure is opened "
    "exactly, and the results can give whole rows away."
)
_CHECKED = (
    "Each figure is judged in secret before it is opened, for each party on the rows that it does "
    "not hold. One that rests on 1 to {few} of those, or that one of them dominates, is hidden, "
    "and the rest are rounded. Even so, a refusal or a hidden figure tells that some such rows "
    "exist; someone who knows people's other columns can learn of their outcomes; and results add "
    "up, within a study and across studies."
)


def terms_of(plan: Plan, name: str, source: str, table: PartyTable | OwnTables | None) -> str:
    """Say what will leave this party's table, and what can be opened, for it to consent to."""
    leaving = f"This will leave {source}, sealed to the other parties:"
    if plan.study_file is None:
        lines = [leaving, *_items([*_releases(plan.study, len(plan.parties)), _HASH])]
        lines += _under(_OPENED, _opened(plan.study, len(plan.parties)))
        lines += map(wrapped, _exposure(plan.study, table, source))
    else:
        tables = table if isinstance(table, Mapping) else {}
        lines = [leaving, *_study_terms(plan, plan.study_file, tables, source)]
    return "\n".join([*_heading(plan, name), *lines, _CONFIRM])


def trips_in_words(plan: Plan) -> str:
    """Say how many trips a plan asks of the parties that do not compute."""
    assert plan.study_file is not None
    who = "A party that does not compute"
    if reasons := further_trips(plan.study_file):
        return f"{who} needs several, since {'; '.join(reasons)}."
    named = all(study.features for study in plan.study_file.analyses.values())
    condition = "" if named else " That is, if [columns] has every column of its table."
    return f"One. {who} hands in its files once, and then gets every result.{condition}"


def _study_terms(plan: Plan, study_file: StudyFile, tables: OwnTables, source: str) -> list[str]:
    """Say once what holds for every analysis, and then what each adds to that."""
    each, openings, overall = {}, {}, study_file.overall
    for name, study in study_file.analyses.items():
        if not isinstance(table := tables.get(name), Failed):
            features = table.names if isinstance(table, PartyTable) else ()
            named_party = not isinstance(table, PartyTable) or table.named_party
            lacking = undeclared(study, study_file.dictionary, features, named_party)
            settled = bool(features) and not (lacking or overall.privacy.adds_noise)
            each[name] = list(_releases(study, len(plan.parties), settled))
            openings[name] = _opened(study, len(plan.parties))
    shared, always_opened = _in_all(each.values()), _in_all(openings.values())
    lines = _under("For each analysis:", [*shared, _HASH]) + _under(_OPENED_IN_EACH, always_opened)
    for name, texts in each.items():
        study, table = study_file.analyses[name], tables.get(name)
        added = [
            *_items(text for text in texts if text not in shared),
            *_under(_ALSO_OPENED, [text for text in openings[name] if text not in always_opened]),
            *map(wrapped, own_risks(study, table, source)),
        ]
        lines += [f"For {name}:", *added] if added else []
    if skipped := [name for name in study_file.analyses if name not in each]:
        lines.append(wrapped(f"Nothing for {listed(skipped, quote=False)}, which is skipped."))
    if overall.privacy.adds_noise:
        cost = f"epsilon {overall.dp_epsilon:g} and delta {overall.dp_delta:g}"
        lines.append(f"Together the analyses cost {cost}.")
    elif len(each) > 1:
        lines.append(wrapped(_SEVERAL + _FILTERS_COMPARED * overall.checks_disclosure))
    return lines


def _in_all(lists: Collection[list[str]]) -> list[str]:
    return [text for text in next(iter(lists), []) if all(text in other for other in lists)]


def _opened(study: Study, parties: int, to_helper: bool = False) -> list[str]:
    """List what the study can open, under the names that the log will give."""
    openings = (own for own in openings_of(study, parties) if own.steers or not to_helper)
    said = (f"{opening}: {opening.meaning}" for opening in openings)
    return [text.replace("`--min-count`", str(study.min_count)).replace("`", "") for text in said]


def _under(heading: str, texts: list[str]) -> list[str]:
    return [wrapped(heading), *_items(texts)] if texts else []


def own_risks(study: Study, table: object, source: str) -> list[str]:
    """Say what this party's own rows risk in an analysis, beyond what the plan shows."""
    return [*_exposure(study, table, source), *_few_rows(study, table)]


def _exposure(study: Study, table: object, source: str) -> Iterator[str]:
    if study.privacy.has_guard and isinstance(table, PartyTable):
        with suppress(InputError, PrivacyError):  # the run itself will say why it refuses
            if exposure := family_of(study).exposure(table, study, lambda _: None):
                yield exposure.in_words(source)


def _few_rows(study: Study, table: object) -> Iterator[str]:
    """Those who compute see each party's number of rows in each analysis, and can subtract."""
    seen = study.privacy.uses_engine and family_of(study).shares_rows
    if study.where is not None and seen and isinstance(table, PartyTable):
        kept, left = table.n_rows, table.left_out.where + table.left_out.weight
        if 0 < min(kept, left) < study.min_count:
            yield (
                f"Its filter keeps {counted(kept, 'row')} here and leaves out {left:,}, which "
                "those who compute can tell from the numbers of rows."
            )


def _items(texts: Iterable[str]) -> list[str]:
    return [wrapped(f"- {text}", 2) for text in texts]


def helper_terms(plan: Plan) -> str:
    """Say what a helper sees and sends, for it to consent to."""
    terms: tuple[str, ...] = (
        "You bring no table. You get no share of any row, no estimate or table, and no name of a "
        "column or level beyond those in the plan.",
        "What leaves here is random masks, and keys for the live stream.",
        "With your masks, a party that computes could read the others' rows. So you must be "
        "independent of every party, and let none use this machine or your key.",
    )
    if plan.study.hides_matches:
        terms += (
            "You match the parties' ids as tags, under a key that every party has and you must "
            "not get. You send the number of matches, and their places in shuffled tables.",
        )
    studies = plan.study_file.analyses.values() if plan.study_file else [plan.study]
    seen = (text for study in studies for text in _opened(study, len(plan.parties), to_helper=True))
    lines = [*_heading(plan, plan.helper or ""), "You are the helper:", *_items(terms)]
    return "\n".join([*lines, *_under(_SEEN_BY_HELPER, [*dict.fromkeys(seen)]), _CONFIRM])


def _heading(plan: Plan, name: str) -> list[str]:
    study, heading = plan.study, [("Plan", plan.fingerprint)]
    if study.privacy.uses_engine and not study.checks_disclosure:
        heading.insert(0, ("Warning", _UNCHECKED))
    for member in plan.members:
        marks = {"helper": member.name == plan.helper, "you": member.name == name}
        said = ", ".join(mark for mark, applies in marks.items() if applies)
        heading.append((f"  {member.name}", member.fingerprint + (f" ({said})" if said else "")))
    if study.frozen:
        heading.append(
            ("Study", f"scoring with the {study.model} model sealed {study.frozen.seal}")
        )
    elif plan.study_file is None:
        heading.append(("Study", f"{study.model}, by {family_of(study).method(study)}"))
        for place, factor in enumerate(Definitions.of(study).used_by(study)):
            heading.append(("" if place else "Derived", factor))
    else:
        count = counted(len(plan.study_file.analyses), "analysis", "analyses")
        heading.append(("Study", f"{study.title} ({count})" if study.title else count))
        for block in plan.study_file.written["analysis"]:
            options = (
                toml_pair(k, value) for k, value in block.items() if k not in ("name", "model")
            )
            heading.append((f"  {block['name']}", ", ".join([block["model"], *options])))
        derived = {k: own.definition for k, own in study.dictionary.items() if own.definition}
        for place, pair in enumerate(derived.items()):
            heading.append(("" if place else "Derived", toml_pair(*pair)))
    heading.append(("Privacy", f"{study.privacy}. {study.privacy.promise}"))
    if study.checks_disclosure:
        heading.append(("Check", _CHECKED.format(few=study.min_count - 1)))
    if plan.roles:
        heading.append(("Roles", _roles(plan)))
    if plan.input_parties:
        heading.append(("Trips", trips_in_words(plan)))
    width = max(len(title) for title, _ in heading) + 2
    return [wrapped(f"{title:<{width}}{text}", width) for title, text in heading]


def _roles(plan: Plan) -> str:
    first, second, *rest = plan.roles
    if not rest:
        means = "with SPU" if plan.study.engine == "spu" else "by oblivious transfer"
        return (
            f"{first} and {second} compute on shares alone, {means}. Neither can read the "
            "other's rows, provided that it runs this software unchanged."
        )
    dealer = f"The helper {rest[0]}, which has no table," if plan.helper else rest[0]
    return (
        f"{first} and {second} hold the shares. {dealer} deals their masks. "
        "Any two of them who collude can read every party's rows."
    )


def _common_labels(study: Study) -> str:
    return f"each code and label that at least {study.min_count} rows here hold"


def _releases(study: Study, parties: int, settled: bool = False) -> Iterator[str]:
    """Say what leaves each party, in order. docs/privacy.md is the long form."""
    names = "The names of the columns that the study uses"
    if study.privacy.adds_noise:
        yield f"{names}."
        yield "Undeclared levels and classes, if their noisy counts pass a threshold."
        yield "In a masked sum: noisy histograms of undeclared numbers."
    elif study.vertical:
        which = "Which party's columns of the model are here" if study.frozen else names
        yield f"{which}; and the number of ids, and how they are written."
        if study.reveal_matches:
            yield "Masked ids, from which all learn those that all share. The rest stay hidden."
        else:
            yield "To the helper: keyed tags of the ids, which it can match and cannot read."
        whose = "shared rows" if study.reveal_matches else "rows here, shared or not,"
        if not study.frozen:
            yield f"The label's classes, and each level that {study.min_count} {whose} hold."
    elif settled:
        yield "That the table fits the data dictionary. No level or class is named."
        yield f"Only of a labelled column that is read by its codes: {_common_labels(study)}."
    else:
        yield (
            f"{names}, and the kind of value in each; of a LIBSVM file, its highest index and "
            "whether it uses index 0."
        )
        if study.checks_disclosure:
            yield (
                f"Each class and level that at least {study.min_count} rows here hold, even if a "
                "filter leaves those rows out."
            )
        else:
            yield f"The label's classes, and each level that {study.min_count} rows here hold."
        yield (
            "If the file declares them: the order of those levels, which value is the event, and "
            f"of a column that is read by its codes, {_common_labels(study)}."
        )
        if study.positive == ("1",) and study.needs_event:
            yield f"Whether {study.min_count} rows here have the outcome 0, or 2."
    if study.privacy.uses_engine and not study.vertical:
        if family_of(study).shares_rows:
            yield "The number of rows here, to those who compute."
        yield f"As secret shares: {_LEFT_OUT}; and the typical size of each numeric column."
        if study.checks_disclosure and derived_splits(study, Definitions.of(study)):
            yield "As secret shares: how many rows each condition in a derived column sets apart."
    elif not (study.privacy.adds_noise or study.vertical):
        yield f"In a masked sum: {_LEFT_OUT}. All parties learn the three exact totals."
        yield "In a masked sum: the typical size of each numeric column, to compare units."
    if not study.frozen:
        yield from family_of(study).releases(study)
    if study.vertical:
        yield from _scoring(study)
    elif study.holdout and study.privacy.uses_engine:
        yield (
            "For --holdout: the number of held-out rows, and secret shares of counts of "
            "predictions and scores, or of labels and errors."
        )
    elif study.holdout:
        yield (
            "For --holdout, in masked sums: counts of right predictions or sums of errors, "
            "losses, and binned scores."
        )
    if study.leave_party_out:
        yield (
            "For --leave-party-out: all of that again, for one training without each party of "
            f"{FEWEST * study.min_count} rows or more. All see those models, which differ by one "
            "party's rows; and this party's number of rows, with its metrics."
        )
    if study.leave_party_out and study.checks_disclosure:
        yield "To settle who can be left out: secret shares of the number of rows in each level."
    if study.privacy.adds_noise:
        yield f"All this costs epsilon {study.dp_epsilon:g} and delta {study.dp_delta:g}."
    elif parties == 2 and study.privacy.shows_training:
        yield "With two parties, a masked sum shows each the other's term."


def _scoring(study: Study) -> Iterator[str]:
    """Say what leaves a party, and what is learnt, when ids with split columns are scored."""
    shares = "secret shares of this party's part of the scores"
    if study.gives_exact_scores:
        yield (
            f"For the ids that are not trained on, {shares}. The label's holder gets exact scores, "
            "and so the others' part of each of those rows."
        )
        return
    if study.has_bands and not study.frozen:
        yield f"For a sample of the training rows, {shares}, which settle the bands."
    if study.joint_scoring:
        yield (
            f"For the ids {'to score' if study.frozen else 'that have no label'}, {shares}. The "
            "label's holder learns which of its own are shared, and each one's band, of up to "
            f"{study.band_count}. With few columns here, a band can tell a cell."
        )
    if study.holdout:
        yield f"For the held-out ids, {shares} and of any labels. Only metrics are opened."


def wrapped(text: str, hang: int = 0) -> str:
    return textwrap.fill(
        text, 100, subsequent_indent=" " * hang, break_on_hyphens=False, break_long_words=False
    )
