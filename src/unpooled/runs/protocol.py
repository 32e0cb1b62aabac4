"""One party's whole part in a run, the same for every host and every family.

Who sends what: after agreement and the family's own protocols, the first party tells all how the
run went, so that all write the same bytes whatever their libraries round.

Who learns what, and what is assumed: see each protocol that this calls.
"""

from typing import Any

import msgspec

from unpooled.evidence import Evidence, Training
from unpooled.models.family import FittedModel
from unpooled.models.model import Model
from unpooled.models.registry import family_of, offering_other_levels
from unpooled.models.split_model import with_scoring
from unpooled.privacy.dp.gate import NoiseGate
from unpooled.protocols.agreement import AgreedTable, agree
from unpooled.protocols.left_out import count_left_out
from unpooled.protocols.masked_sum import share_masks
from unpooled.protocols.noisy_agreement import agree_with_noise
from unpooled.protocols.party import Party
from unpooled.protocols.sampling import choose_holdout
from unpooled.protocols.screening import Screened, Screenings, screen
from unpooled.protocols.secure import dismiss_helper
from unpooled.protocols.units import Units, compare_units
from unpooled.protocols.waves import side_by_side
from unpooled.runs.derived_filters import screenings_of
from unpooled.runs.leave_party_out import leave_each_out
from unpooled.runs.result import Result
from unpooled.runs.scoring import ScoringTable, score
from unpooled.schema.checks import make_party_table
from unpooled.schema.encode import Warn
from unpooled.schema.keyed import KeyedTable, make_keyed_table
from unpooled.schema.matching import column_list_of, joint_block
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import Feature, Label, Number, Schema
from unpooled.stats.links import IDENTITY
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table

OwnTable = PartyTable | KeyedTable


def checked_table(table: Table | Matrix, study: Study, warn: Warn, party: str) -> OwnTable:
    """What the study uses of a party's table. Nothing is sent."""
    if study.vertical:
        keyed = make_keyed_table(table, study, warn)
        if keyed.study.label:
            family_of(study).check_rows(keyed.party_table, keyed.study)
        return keyed
    party_table = make_party_table(table, study, warn, party)
    family_of(study).check_rows(party_table, study)
    if study.privacy.uses_engine:
        _refuse_too_large(party_table, study)
    return party_table


def _refuse_too_large(party_table: PartyTable, study: Study) -> None:
    """Refuse a table that is beyond the engine even if each column is encoded as only one."""
    features: tuple[Feature, ...] = tuple(Number(name=name) for name in party_table.names)
    if isinstance(party_table.table, Matrix):
        features = (joint_block({"": column_list_of(party_table, study)}),)
    rows = party_table.n_rows - round((study.holdout or 0) * party_table.n_rows)
    with offering_other_levels(study):
        family_of(study).check_size(study, Schema(features=features, label=Label()), rows)


def rows_of(table: object) -> PartyTable:
    """Return the rows of a table that has passed its checks."""
    rows = table.party_table if isinstance(table, KeyedTable) else table
    assert isinstance(rows, PartyTable)
    return rows


async def take_part(party: Party[Any], table: OwnTable) -> Result:
    if isinstance(table, ScoringTable):
        result = await score(party, table)
        dismiss_helper(party)
        return result
    if isinstance(table, KeyedTable):
        fitted = await family_of(party.study).fit_split_columns(party, table)
    else:
        alone = screenings_of({"": party.study})
        fitted = await fit_agreed(party, await begin(party, table), alone, "")
    dismiss_helper(party)
    return await finish(party, fitted)


async def fit_agreed(
    party: Party[Any], agreed: AgreedTable, screenings: Screenings, name: str
) -> FittedModel:
    """Screen the analysis of this name, and fit it unless it is refused."""
    family, screening = family_of(party.study), _screen(party, agreed, screenings, name)
    with offering_other_levels(party.study):
        if party.name in party.online:
            screened, fitted = await screening, await family.fit(party, agreed)
        else:  # it hands in both before it waits, so files carried by hand need no more trips
            parts: dict[str, Any] = {"screening": screening, "fit": family.fit(party, agreed)}
            screened, fitted = (await side_by_side(parts)).values()
    if party.study.leave_party_out:
        by_party = await leave_each_out(party, agreed)
        fitted = fitted._replace(
            evidence=msgspec.structs.replace(fitted.evidence, by_party=by_party)
        )
    rounded = (*screened.rounded, *fitted.training.rounded)
    training = msgspec.structs.replace(fitted.training, left_out=screened.left_out, rounded=rounded)
    return fitted._replace(training=training)


async def _screen(
    party: Party[Any], agreed: AgreedTable, screenings: Screenings, name: str
) -> Screened:
    """Count the rows left out and compare units. Only the engine can also refuse the analysis."""
    units = Units.of(party, agreed, log_offset=family_of(party.study).link is not IDENTITY)
    if party.study.privacy.uses_engine:
        return await screen(party, agreed, units, screenings, name)
    left_out = await count_left_out(party, agreed.local.left_out)
    await compare_units(party, units)
    return Screened(left_out)


async def begin(party: Party[Any], table: PartyTable) -> AgreedTable:
    """Set the held-out rows aside, and agree on the columns and levels with the rest."""
    out = choose_holdout(party, table.n_rows)
    if not party.study.privacy.uses_engine:
        await share_masks(party)
    agreeing = agree_with_noise if party.study.privacy.adds_noise else agree
    agreed = await agreeing(party, table.keep(~out))
    return agreed._replace(held_out=table.keep(out)) if party.study.holdout else agreed


async def finish(party: Party[Any], fitted: FittedModel) -> Result:
    study, warn = party.study, party.listener.warn
    spent = party.gate.spending() if isinstance(party.gate, NoiseGate) else None
    checked = study.checks_disclosure
    training = msgspec.structs.replace(
        fitted.training,
        parties=party.names,
        dp=spent,
        checked=checked,
        as_pair=party.computes_as_pair,
    )
    own = training, fitted.evidence
    kind, about = tuple[Training, Evidence], "a summary of the run"
    training, evidence = await party.latest.announce("summary", kind, own, about)
    model = Model(
        family=family_of(study),
        study=study,
        predictor=fitted.predictor,
        training=training,
        evidence=evidence,
    )
    if len(party.names) == 2 and study.privacy.shows_training:
        warn(
            "With two parties, each can take its own term from a sum and so learn the other's. "
            "Masks hide a term only among three or more."
        )
    for text in (*model.caveats(), *fitted.advice):
        warn(text)
    return Result(with_scoring(model, fitted.scoring), party.history, fitted.local, fitted.scores)
