"""The one page that a site reads before it agrees, in the terminal and in the browser.

Each sentence here is a privacy claim, of which docs/privacy.md is the long form. The exact list
that stands behind the page is in `runs.consent`.
"""

from collections.abc import Iterator, Mapping

import msgspec

from unpooled.runs.analyses import OwnTables
from unpooled.runs.consent import helper_terms, own_risks, terms_of, wrapped
from unpooled.runs.consent_questions import questions_of
from unpooled.runs.openings import openings_of
from unpooled.runs.protocol import OwnTable
from unpooled.runs.result import Failed
from unpooled.schema.party_table import PartyTable, among
from unpooled.study.base import PARTY, Study
from unpooled.study.options import options_of
from unpooled.study.plan import Plan
from unpooled.text import listed

_BEFORE_EXACT_LIST = "\n\nThe exact list\n\n"
_USUAL_COUNT = options_of(Study)["min_count"].default


class Consent(msgspec.Struct, frozen=True):
    """All that a site or a helper is asked to agree to."""

    title: str
    unusual: list[str]
    fingerprints: list[tuple[str, str]]  # of each who takes part, and last of the plan
    asked: list[str]
    learnt: list[str]
    trusted: list[str]
    exact: str

    def sections(self) -> dict[str, list[str]]:
        """Return the page's headings in order, each with its items."""
        width = max(len(name) for name, _ in self.fingerprints) + 2
        return {
            "Unusual in this plan": self.unusual,
            "Who takes part, with fingerprints": [
                f"{name:<{width}}{mark}" for name, mark in self.fingerprints
            ],
            "What is asked": self.asked,
            "Who learns what": self.learnt,
            "What you must trust": self.trusted,
        }

    def text(self) -> str:
        """Write the page and then the exact list, which `page_and_list` takes apart again."""
        parts = [
            "\n".join([heading, *(wrapped(f"  {item}", 4) for item in items)])
            for heading, items in self.sections().items()
            if items
        ]
        return "\n\n".join([wrapped(self.title), *parts]) + _BEFORE_EXACT_LIST + self.exact


def page_and_list(text: str) -> tuple[str, str]:
    page, _, exact = text.partition(_BEFORE_EXACT_LIST)
    return page, exact


def consent_of(
    plan: Plan, name: str, source: str = "", table: OwnTable | OwnTables | None = None
) -> Consent:
    """Word the consent of one member of the plan. `table` is its own, if that could be read."""
    own = table if isinstance(table, PartyTable | Mapping) else None
    tables = own if isinstance(own, Mapping) else {"": own}
    studies = plan.study_file.analyses if plan.study_file else {"": plan.study}
    skipped = [key for key in studies if isinstance(tables.get(key), Failed)]
    unusual = [*_unusual(plan, list(studies.values()))]
    for key, study in studies.items():
        risks = own_risks(study, tables.get(key), source)
        unusual += [f"{key}: {risk}" if key else risk for risk in risks]
    if skipped:
        unusual.append(f"You leave out {_names(skipped)}, so no site gets that result.")
    is_helper = name == plan.helper
    title = f"Consent of {name}" + (f" for {source}" if source else "")
    return Consent(
        title=title + (f": {plan.study.title}" if plan.study.title else ""),
        unusual=unusual,
        fingerprints=fingerprints_of(plan, name),
        asked=questions_of(plan),
        learnt=[*_learnt(plan, list(studies.values()), name)],
        trusted=[*_trusted(plan, is_helper)],
        exact=helper_terms(plan) if is_helper else terms_of(plan, name, source, own),
    )


def fingerprints_of(plan: Plan, name: str) -> list[tuple[str, str]]:
    """Pair each member, and then the plan itself, with its fingerprint."""
    pairs = []
    for member in plan.members:
        marks = ["helper"] * (member.name == plan.helper) + ["you"] * (member.name == name)
        said = f" ({', '.join(marks)})" if marks else ""
        pairs.append((member.name + said, member.fingerprint))
    return [*pairs, ("This plan", plan.fingerprint)]


def _unusual(plan: Plan, studies: list[Study]) -> Iterator[str]:
    study, privacy = plan.study, plan.study.privacy
    level = f"This plan does not use secure computation: its privacy level is {privacy}."
    if privacy.adds_noise:
        yield (
            f"{level} Noise protects each row instead, with epsilon {study.dp_epsilon:g} and delta "
            f"{study.dp_delta:g}. A smaller epsilon protects more."
        )
    elif privacy.shows_training:
        often = "" if privacy.has_guard else " OFTEN"
        yield (
            f"{level} ANOTHER SITE CAN{often} WORK OUT EXACT ROWS. Agree only if the rows "
            "themselves may be shared."
        )
    if privacy.uses_engine and not study.checks_disclosure:
        yield (
            "THE DISCLOSURE CHECK IS OFF (min-count 1). No figure is hidden, and the results can "
            "give whole rows away."
        )
    elif study.min_count < _USUAL_COUNT:
        yield (
            f"The min-count is lowered from {_USUAL_COUNT} to {study.min_count}, so a category's "
            "name or a figure may rest on that few rows."
        )
    if any(own.reveal_matches for own in studies):
        yield "Every site learns which ids all share, and so that the others know those people."
    if any(own.gives_exact_scores for own in studies):
        yield (
            "The site with the outcome gets exact scores for single ids. These show that the "
            "others know those people, and can give their cells away."
        )
    if len(plan.roles) == 2:
        means = ", and with SPU, a separate program" * (study.engine == "spu")
        yield f"Two sites compute alone, with no helper{means}."
    if len(plan.parties) == 2 and not (study.vertical or privacy.adds_noise):
        yield "With only two sites, each can take its own rows off a total, and get the other's."
    if not study.vertical and any(map(_tells_sites_apart, studies)):
        yield "Some results describe single sites."


def _tells_sites_apart(study: Study) -> bool:
    return study.leave_party_out or bool(among(study.used_columns, PARTY))


def _learnt(plan: Plan, studies: list[Study], name: str) -> Iterator[str]:
    study = plan.study
    if study.vertical:
        yield from _learnt_of_split_columns(studies, len(plan.parties))
    elif study.privacy.adds_noise:
        yield (
            "Every site learns the column names and that each table could be read. All else has "
            "noise: common categories, sums over rows at each step, and the results."
        )
    else:
        yield (
            "Every site can learn the results, the total of rows used and left out, column names, "
            f"and each site's categories that {_holding(study)}."
        )
    if study.privacy.shows_training:
        yield (
            "Sites also see your outcome's categories, however rare, and at each step exact sums "
            "over rows or the model so far. All the others together can work out your own sums."
        )
    if plan.roles:
        yield _learnt_by_those_who_compute(plan)
    if plan.helper:
        yield _learnt_by_helper(plan, studies, name)
    if study.checks_disclosure and not study.frozen:
        rows = "rows" if study.vertical else "of the others' rows"
        yield (
            f"A check hides figures that would tell a site about fewer than {study.min_count} "
            f"{rows}. Even so, hiding shows that such rows are few; whoever knows people's other "
            "columns can learn of their outcomes; and combined results tell more."
        )
    yield (
        "Whoever runs the hub or shared folder sees who sends how much and when, but no content. "
        "A hub has the plan."
    )


def _holding(study: Study) -> str:
    return f"at least {study.min_count} rows hold" if study.min_count > 1 else "any row holds"


def _learnt_of_split_columns(studies: list[Study], sites: int) -> Iterator[str]:
    study = studies[0]
    is_revealed = any(own.reveal_matches for own in studies)
    ids = "how many ids each site has and how they are written, and "
    if is_revealed:
        ids += "which ids all share, and which of those are not trained on"
    else:
        ids += "how many all share, but not which"
    if study.frozen:
        yield f"Every site learns {ids}."
    else:
        yield (
            "Every site can learn the results, column names, the categories that "
            f"{_holding(study)}, {ids}."
        )
    if is_revealed and sites > 2:
        yield "The first site also learns how many ids any of the sites share."
    if scoring := [own for own in studies if own.joint_scoring and own.has_bands]:
        bands = max(own.band_count for own in scoring)
        yield (
            "The site with the outcome does learn which of the ids that it wants scored the others "
            f"know, and each one's score band (of up to {bands}). If another site has few "
            "columns, a band can give a cell away. Repeated scoring tells more."
        )


def _learnt_by_those_who_compute(plan: Plan) -> str:
    counts = "" if plan.study.vertical else ", and can learn each site's number of rows"
    said = f"{_names(plan.roles)} compute on scrambled pieces of the tables (level mpc){counts}."
    if len(plan.roles) == 2:
        return f"{said} Neither can read the other's rows."
    return f"{said} None can read a row alone. Any two of them together can read every row."


def _learnt_by_helper(plan: Plan, studies: list[Study], name: str) -> str:
    who = f"{plan.helper}, the helper{' (you)' * (name == plan.helper)},"
    seen = ["the tables' sizes", "the course of the computation", "which figures are hidden"]
    if any("splits" in openings_of(own, len(plan.parties)) for own in studies):
        seen.append("where each tree splits")
    said = f"{who} has no table and gets no result. It can learn"
    if not any(own.hides_matches for own in studies):
        return f"{said} {_names(seen)}."
    seen += ["how ids are written", "how many of them any of the sites share"]
    return f"{said} {_names(seen)}. Together with any site, it could tell which ids each site has."


def _trusted(plan: Plan, is_helper: bool) -> Iterator[str]:
    if is_helper:
        yield "That you are independent of every site, and let none use this computer or your key."
    elif len(plan.roles) > 2:
        yield "That no two of those three collude, or share an administrator, computer or backup."
    if plan.study.privacy.adds_noise:
        yield "That the others send true sums. Your own rows are protected even if they do not."
    else:
        yield "That everyone runs this program unchanged. Cheating is not detected."
    yield "The program itself, which has had no outside review."
    yield "That the fingerprints are genuine. Confirm them by telephone."
    yield "That your key and working folder stay private, and out of backups."


def _names(names: list[str] | tuple[str, ...]) -> str:
    return listed(names, quote=False, most=len(names))
