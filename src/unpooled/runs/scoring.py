"""Scoring new ids with a frozen model of split columns, in a run of its own.

Who sends what, who learns what, and what is assumed: see `protocols.split_columns` and
`models.split_columns`. Each party holds the plan's seal against its own copy of the model, so no
other model can be tried on its columns.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from unpooled.errors import InputError
from unpooled.models.model_file import load_model
from unpooled.models.registry import all_options, make_study
from unpooled.models.split_columns import joint_scores, part_of_scores
from unpooled.models.split_model import SplitModel
from unpooled.protocols.party import Party
from unpooled.protocols.split_columns import join_for_scoring
from unpooled.runs.result import Result
from unpooled.schema.conformance import as_in_training
from unpooled.schema.definitions import Definitions
from unpooled.schema.encode import Warn, offsets_of, unscaled
from unpooled.schema.keyed import KeyedTable, ids_of
from unpooled.schema.ordinal import ordinal
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import Category, Label, Schema
from unpooled.study.base import FrozenModel, Study
from unpooled.study.plan import Plan
from unpooled.tables.table import Matrix, Table
from unpooled.text import listed, quoted

_OF_THE_RUN = ("id", "reveal_matches", "compute", "engine")  # the other options are the model's
_TELLING = 10  # cells, of which none has a level that the model knows


@dataclass(frozen=True)
class ScoringTable(KeyedTable):
    model: SplitModel
    stands_for: str  # the party that had these columns in training

    @property
    def holds_label(self) -> bool:
        return self.stands_for == self.model.scoring.owners.holder


def load_frozen(path: str | Path) -> SplitModel:
    if not isinstance(model := load_model(path), SplitModel):
        cure = "Train it again" if model.study.vertical else "Use `unpooled predict`"
        raise InputError(
            f"--score needs a model that this release has trained with --vertical, and {path} is "
            f"none. {cure}."
        )
    return model


def scoring_study(model: SplitModel, path: str | Path, given: Mapping[str, Any]) -> Study:
    """Return the study of a run that scores with this model. Options may only repeat its own."""
    trained, options = model.study, all_options()
    given = {name: value for name, value in given.items() if value not in (None, False)}
    coded = [column.name for column in model.schema.columns if isinstance(column, Category)]
    settings = trained.settings() | dict.fromkeys((*_OF_THE_RUN[1:], "holdout"))
    settings |= {
        "joint_scoring": True,
        "categorical": [*dict.fromkeys([*trained.categorical, *coded])],
    }
    for name, value in given.items():
        if name in (*_OF_THE_RUN, "bands", "joint_scoring") or name not in options:
            settings[name] = value
        elif options[name].checked(value) != getattr(trained, name, None):
            flag = options[name].flag
            raise InputError(
                f"The model in {path} is frozen, and has another {flag}. Leave it out."
            )
    study = make_study(settings, trained=True)
    if study.has_bands and not (trained.has_bands and study.band_count <= trained.band_count):
        raise InputError(
            f"The model in {path} was frozen with {trained.band_count * trained.has_bands} bands. "
            f"Leave --bands out, or train it again with --bands {study.band_count}."
        )
    frozen = FrozenModel(Path(path).name, model.scoring.seal)
    return msgspec.structs.replace(study, frozen=frozen, dictionary=trained.dictionary)


def model_places(
    plan: Plan, given: Path | None, out: Path | None, beside: Iterable[Path]
) -> tuple[Path, ...]:
    """List where a party may keep the plan's model: as it says, or where a run would save one.

    A file with the name that the plan gives may also lie here, or `beside` some others.
    """
    if plan.study.frozen is None and given:
        raise InputError("This plan trains a model, and scores with none. Leave --score out.")
    if plan.study.frozen is None or given:
        return (given,) if given else ()
    name = Path(plan.study.frozen.file).name
    return out or Path("model.json"), Path(name), *(path.parent / name for path in beside)


def own_copy(frozen: FrozenModel, paths: Iterable[Path]) -> SplitModel:
    """Return this party's copy of the plan's model, from the first of these files that holds it."""
    others = []
    for path in (path for path in paths if path.is_file()):
        if isinstance(model := load_model(path), SplitModel) and model.scoring.seal == frozen.seal:
            return model
        others.append(f" {path} holds another model.")
    raise InputError(
        f"The plan scores with the model whose seal is {frozen.seal}.{''.join(others[:1])} Pass "
        "--score with the file that this party saved when that model was trained."
    )


def scoring_table(
    table: Table | Matrix, study: Study, model: SplitModel, warn: Warn, party: str
) -> ScoringTable:
    """Hold a party's new table against the columns that it trained with. Nothing is sent."""
    _check_options(study, model)
    ids, owners = ids_of(table, study), model.scoring.owners
    assert isinstance(table, Table)
    stands_for = _whose_columns(table, model, party)
    if stands_for == owners.holder and not model.scoring.is_whole:
        raise InputError(
            f"Only the copy that {owners.holder} saved has the model's leaves, and this is another "
            "party's. Pass that one as --score."
        )
    table, own = as_in_training(table, model.study), owners.part_of(model.schema, stands_for)[0]
    for warning in (*model.caveats(), *table.warnings):
        warn(warning)
    if own.features:
        unscaled(table, own, lambda text: None)
    offsets_of(table, own)
    for column in own.columns:
        _refuse_other_levels(table, column)
    rows = PartyTable(table, tuple(column.name for column in own.columns), None)
    return ScoringTable(rows, ids, study, (), model, stands_for)


async def score(party: Party[Any], table: ScoringTable) -> Result:
    model, study = table.model, party.study
    owners, bands = model.scoring.owners, model.scoring.bands
    joined = await join_for_scoring(party, table, model.schema, owners, table.stands_for)
    part_of = partial(part_of_scores, model.predictor, party, joined)
    if bands is not None and study.band_count < model.study.band_count:
        bands = bands.merged(
            study.band_count, signed=len(model.schema.label.classes) < 3 and not study.regresses
        )
    scores = await joint_scores(party, joined, model.schema.label, part_of, bands)
    return Result(model, [], None, scores, scored=joined.to_score.size)


def _check_options(study: Study, model: SplitModel) -> None:
    """Refuse a plan that has the model's seal but other options, such as a lower `min_count`."""
    assert study.frozen is not None
    chosen = {name: study.settings().get(name) for name in (*_OF_THE_RUN, "bands")}
    if scoring_study(model, study.frozen.file, chosen).settings() != study.settings():
        raise InputError(
            "The plan's options are not those that its model was trained with. Have the plan "
            "written again with --score, and do not edit it."
        )


def _whose_columns(table: Table, model: SplitModel, party: str) -> str:
    """Return the party of the training for whose table this one stands."""
    owners, definitions = model.scoring.owners, Definitions.of(model.study)
    needs = {}
    for name in model.training.parties:
        own = owners.part_of(model.schema, name)[0]
        offset = model.study.named_columns["--offset"] * (name == owners.holder)
        needs[name] = definitions.sources([*(c.name for c in own.columns), *offset], table.names)
    lacks = {name: [k for k in needs[name] if table.find(k) is None] for name in needs}

    def fit(name: str) -> tuple[bool, float, bool]:
        share = 1 - len(lacks[name]) / len(needs[name]) if needs[name] else 1e-9
        return name == party, share, name == owners.holder

    if lacks[best := max(needs, key=fit)]:
        raise InputError(
            f"{table.source} lacks {listed(lacks[best])}, which {best} had when the model was "
            "trained. Add the same columns, or give their names here in a --mapping."
        )
    return best


def _refuse_other_levels(table: Table, column: object) -> None:
    if not isinstance(column, Category) or not column.keys:
        return
    places = ordinal(table, Schema(features=(column,), label=Label()), lambda text: None)
    if np.sum(places == len(column.keys)) >= _TELLING and not np.any(places < len(column.keys)):
        raise InputError(
            f"{table.source}: no cell of {quoted(column.name)} has a level that the model was "
            f"trained with: {listed(column.levels)}. Write them as then, or use a --mapping."
        )
