"""One party's whole part in a study file: one agreement, then the analyses.

Who sends what, who learns what, and what is assumed: see each protocol that this calls.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

from unpooled.errors import InputError, PrivacyError
from unpooled.listener import Listener
from unpooled.models.model_file import common_bytes
from unpooled.models.registry import family_of
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.analyses import Abandoned, TitledListener, give_up, party_for
from unpooled.protocols.confirm import confirm_each
from unpooled.protocols.party import Party
from unpooled.protocols.screening import Screenings
from unpooled.protocols.secure import dismiss_helper
from unpooled.protocols.study_agreement import agree_on_all
from unpooled.protocols.waves import in_waves, side_by_side
from unpooled.runs.derived_filters import screenings_of
from unpooled.runs.openings import openings_of
from unpooled.runs.protocol import OwnTable, begin, checked_table, finish, fit_agreed
from unpooled.runs.result import Failed, Result, StudyResult
from unpooled.schema.conformance import as_declared, declared_for, mismatch_error, mismatches
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.party_table import PartyTable
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.system.shell import shell_word
from unpooled.tables.table import Matrix, Table

OwnTables: TypeAlias = Mapping[str, OwnTable | Failed]  # by analysis

SKIPPED = Failed("This party left it out, with --skip.", InputError.exit_code)


def checked_tables(
    table: Table | Matrix,
    study_file: StudyFile,
    listener: Listener,
    party: str,
    skip: Collection[str] = (),
) -> OwnTables:
    """What each analysis uses of a party's table, or why it cannot. Nothing is sent."""
    dictionary = declared_for(table, study_file)
    table = as_declared(table, dictionary)
    # Under dp no one row may stop a run. A number is clipped, and a level counts as "(other)".
    if found := mismatches(table, dictionary, not study_file.overall.privacy.adds_noise):
        raise mismatch_error(table, found)
    own: dict[str, OwnTable | Failed] = {}
    for name, study in study_file.analyses.items():
        if name in skip:
            own[name] = SKIPPED
            continue
        try:
            own[name] = checked_table(table, study, _warning_of(name, table, listener), party)
        except (InputError, PrivacyError) as error:
            own[name] = Failed.of(error)
    return own


def unless_one_fails(tables: OwnTables) -> OwnTables:
    """To go on would cost every party that analysis, so a real run first asks for a correction."""
    failed = {k: own for k, own in tables.items() if isinstance(own, Failed) and own != SKIPPED}
    if not failed:
        return tables
    said = "".join(f"{name}: {own.message}\n" for name, own in failed.items())
    cure = "Nothing from the table has left. Correct it"
    if len(failed) < len(tables):
        names = shell_word(",".join(k for k, own in tables.items() if isinstance(own, Failed)))
        cure += f", or pass --skip {names} to go on without; no party then gets a result of that"
    raise Failed(f"{said}{cure}.", min(own.exit_code for own in failed.values())).error


def _warning_of(name: str, table: Table | Matrix, listener: Listener) -> Callable[[str], None]:
    """What is said of the file as a whole belongs to no one analysis."""
    titled = TitledListener(listener, name)
    return lambda text: (listener if text in table.warnings else titled).warn(text)


async def take_part_in_all(
    party: Party[Any], tables: OwnTables, study_file: StudyFile
) -> StudyResult:
    parties = {name: party_for(party, name, study) for name, study in study_file.analyses.items()}
    for analysis in parties.values():
        analysis.openings = openings_of(analysis.study, len(party.names))
    usable = {name: own for name, own in tables.items() if isinstance(own, PartyTable)}
    agreed: Mapping[str, Callable[[], AgreedTable]] = {}
    # Under dp each analysis pays for an agreement of its own, and with split columns joins anew.
    if not (party.study.privacy.adds_noise or party.study.vertical):
        agreed = await agree_on_all(party, parties, usable, study_file.dictionary)
    screenings = screenings_of(study_file.analyses)
    parts = {
        name: partial(_analyse, parties[name], tables[name], agreed.get(name), screenings, name)
        for name in tables
    }
    if party.name in party.online or party.study.vertical:
        outcomes: dict[str, tuple[Result | Failed, bytes | None]] = {}
        for together, names in groupby(parts, lambda name: _shares_messages(parties[name].study)):
            run = {name: parts[name] for name in names}
            if together:
                outcomes |= await in_waves(party, run)
            else:
                outcomes |= {name: await part() for name, part in run.items()}
    else:
        outcomes = await side_by_side({name: part() for name, part in parts.items()})
    dismiss_helper(party)
    lacking = await confirm_each(party, {name: file for name, (_, file) in outcomes.items()})
    return StudyResult(
        {
            name: Failed.of(Abandoned(lacking[name])) if file and name in lacking else outcome
            for name, (outcome, file) in outcomes.items()
        }
    )


def _shares_messages(study: Study) -> bool:
    """Trees run alone: a restart passes over their finished jobs, which would change the waves.

    So do analyses of split columns, since a helper keeps only its latest matches.
    """
    is_built_in = study.privacy.uses_engine and study.engine == "builtin"
    return is_built_in and family_of(study).one_trip and not study.vertical


async def _analyse(
    party: Party[Any],
    table: OwnTable | Failed,
    agreed: Callable[[], AgreedTable] | None,
    screenings: Screenings,
    name: str,
) -> tuple[Result | Failed, bytes | None]:
    """The outcome, and the bytes of any model."""
    if isinstance(table, Failed):
        give_up(party, party.name)
        return table, None
    try:
        if isinstance(table, KeyedTable):
            fitted = await family_of(party.study).fit_split_columns(party, table)
        else:
            rows = agreed() if agreed else await begin(party, table)
            fitted = await fit_agreed(party, rows, screenings, name)
        result = await finish(party, fitted)
        return result, common_bytes(result.model)
    except (InputError, PrivacyError, Abandoned) as error:
        give_up(party, error.party if isinstance(error, Abandoned) else party.name)
        return Failed.of(error), None
