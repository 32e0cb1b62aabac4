"""What a kind of model must provide. Commands, runs and reports ask this, and never a name."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, cast

import msgspec

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import Evidence, Local, Metrics, Training
from unpooled.formula.nodes import columns_in
from unpooled.formula.terms import parse_formula
from unpooled.models.model import Model, ModelKind
from unpooled.models.predictor import Predictor
from unpooled.models.split_model import Scoring
from unpooled.mpc.opened import Opening
from unpooled.privacy.guard.exposure import Exposure
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.definitions import Definitions
from unpooled.schema.encode import Warn
from unpooled.schema.filtering import unknown_levels
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.party_table import PartyTable, among
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Schema
from unpooled.study.base import PARTY, EstimatorType, Study
from unpooled.study.options import options_of
from unpooled.study.privacy import Privacy, offer_of
from unpooled.text import listed, quoted

S = TypeVar("S", bound=Study)


class JointScores(msgspec.Struct, frozen=True):
    """What joint scoring gave the label's holder."""

    ids: list[str]
    scores: list[list[float]]  # each id's own, or the typical ones of its band
    bands: list[int] | None = None  # each id's, from 1 up; None if the scores are exact


class FittedModel(NamedTuple):
    """What one party has when its family has finished."""

    predictor: Predictor
    training: Training
    evidence: Evidence = Evidence()
    advice: tuple[str, ...] = ()
    local: Local | None = None
    scores: JointScores | None = None
    scoring: Scoring | None = None  # with split columns


class Contender(NamedTuple):
    """One way to a model, in a comparison. It has no predictor if it could not train."""

    predictor: Predictor | None
    rounds: int | None = None
    bytes: int | None = None
    note: str = ""


class Baselines(Protocol):
    """The ways to a model that joint training is compared with, on the same rows."""

    @property
    def pooled(self) -> Predictor: ...

    def others(self) -> Iterator[tuple[str, Contender]]: ...

    def distance(self, predictor: Predictor) -> Metrics:
        """Measure the `gap` and `distance` from the pooled model, where those mean something."""


class Family(ModelKind[S]):
    """One value of `--model`. A new family must write only `fit`, `method` and `releases`."""

    estimator_type: EstimatorType
    Predictor: ClassVar[type[Predictor]]
    Options: ClassVar[type[Study]] = Study
    takes: frozenset[str] = frozenset()  # the selective options that it has
    levels: tuple[Privacy, ...] = (Privacy.BASIC,)  # those that it serves
    has_terms = False  # whether its formula may do more than list columns
    uses_ranges = False  # whether a data dictionary's ranges become its bounds, as they do under dp
    one_trip = True  # False if under `mpc` it asks every party for new inputs as it goes

    @abstractmethod
    async def fit(self, party: Party[S], table: AgreedTable) -> FittedModel:
        """Play one party's part in training, from the agreed columns and levels."""

    @abstractmethod
    def releases(self, study: S) -> list[str]:
        """Say what `fit` sends, in sentences that a party reads before it consents."""

    def openings(self, study: S) -> Sequence[Opening]:
        """List all that `fit` can open under `mpc`, apart from what `--holdout` opens."""
        return ()

    async def fit_split_columns(self, party: Party[S], table: KeyedTable) -> FittedModel:
        """Play one party's part in training on split columns, if the family takes `vertical`."""
        raise NotImplementedError

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> S:
        """Check each option and make the study. A `trained` model's values may be of any size."""
        options = options_of(self.Options)
        given = {"model": self.name, **given}
        values = {name: options[name].checked(value, trained) for name, value in given.items()}
        if "formula" in values:
            values = _with_formula(values)
        study = self.Options(**values, estimator_type=self.estimator_type, takes=self.takes)
        return cast(S, study)

    def conflicts(self, study: S) -> Iterator[str]:
        """Yield each reason why these options cannot go together."""
        if study.privacy.uses_engine and (reason := self.beyond_engine(study)):
            yield reason + offer_of(self.levels_serving(study))
        if study.privacy not in self.levels:
            served = listed(map(str, self.levels), quote=False)
            yield f"--model {self.name} does not run at --privacy {study.privacy}. It has {served}."
        if study.privacy.adds_noise and study.dp_epsilon is None:
            yield "--privacy dp needs a budget. Pass --dp-epsilon, for example --dp-epsilon 1."
        if study.vertical and study.id is None:
            yield "--vertical needs --id, the column by which the parties' rows are matched."
        if study.leave_party_out and (study.holdout or study.cv or among(study.features, PARTY)):
            yield "--leave-party-out goes with neither --holdout, --cv nor a term for the party."
        yield from self._formula_conflicts(study)
        yield from Definitions.of(study).conflicts(study)
        yield from unknown_levels(study)

    def beyond_engine(self, study: S) -> str:
        """Say why secure computation cannot train this model. The text is empty if it can."""
        if Privacy.MPC in self.levels:
            return ""
        return f"Secure computation, the default, does not serve --model {self.name}."

    def levels_serving(self, study: S) -> list[Privacy]:
        """List the levels besides `mpc` that would take this study with its options unchanged."""
        options = options_of(self.Options)
        chosen = [
            name
            for name, value in study.settings().items()
            if value != options[name].default and name not in ("engine", "compute")
        ]
        trials = [
            msgspec.structs.replace(study, privacy=level, dp_epsilon=1.0)
            for level in self.levels
            if not level.uses_engine
        ]
        return [
            trial.privacy
            for trial in trials
            if all(map(trial.fits, chosen)) and not any(self.conflicts(trial))
        ]

    def _formula_conflicts(self, study: S) -> Iterator[str]:
        if (formula := study.parsed_formula) is None:
            return
        if study.label is None and study.supervised:
            yield '--formula lacks its left side. Write it like "y ~ age + arm".'
        if formula.label and not study.supervised:
            yield f"--model {self.name} has no label. Give only the right side of --formula."
        if formula.label and not formula.label.column and not study.regresses:
            yield f"--model {self.name} predicts classes, so the left side must be a bare column."
        if study.label and among(
            Definitions({}, formula.derived).beneath(formula.columns), study.label
        ):
            yield f"{quoted(study.label)} is the outcome, so take it out of the right side."
        if not formula.is_plain and (study.privacy.adds_noise or not self.has_terms):
            what = "--privacy dp" if self.has_terms else f"--model {self.name}"
            yield f'With {what}, --formula can only add up columns, as in "y ~ age + arm".'

    def in_study_file(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Add the defaults that this model has only as an analysis of a study file."""
        return dict(given)

    def alone(self, study: S) -> S:
        """Adapt the study to a single table, which has no secret to keep from anyone."""
        return msgspec.structs.replace(study, privacy=Privacy.BASIC, engine=None, compute=())

    def pair_traffic(self, study: S, rows: int, columns: int) -> float:
        """Forecast the bytes that each of two parties alone sends for a table of this size."""
        return 0.0

    def lacks(self, flag: str, study: S) -> str:
        """Say why it does not serve `--memory` or `--scheduler`, or return "" if it does."""
        return ""

    def check_rows(self, party_table: PartyTable, study: S) -> None:
        """Refuse cells that this model cannot fit, before anything leaves."""

    def exposure(self, party_table: PartyTable, study: S, warn: Warn) -> Exposure | None:
        """Count the rows that the guard leaves at risk, if the family serves `guarded`."""
        return None

    def changes_for(self, level: Privacy, study: S) -> list[str]:
        """List what else must change in the command for `mpc` or `dp` to take it."""
        nearest = "svm" if study.classifies else "elastic-net"
        changes = {
            "pass a budget such as --dp-epsilon 1": level.adds_noise,
            f"use --model {nearest}": level not in self.levels,
            "leave out --intervals": study.intervals and level.adds_noise,
        }
        return [change for change, needed in changes.items() if needed]

    def check_size(self, study: S, schema: Schema, rows: int) -> None:
        """Raise `BeyondEngine` if secure computation cannot hold a table of this shape."""

    def check_secure(self, party_table: PartyTable, study: S) -> None:
        """Raise what `mpc` would refuse of this party's table, as far as it alone can tell."""

    def truth(self, party_table: PartyTable, schema: Schema, study: S) -> Floats:
        """Return the outcomes with which `measure` compares a party's scores."""
        return labels_of(party_table, schema.label, study, lambda text: None)

    def variants(self, study: S) -> dict[str, dict[str, Any]]:
        """Name the joint trainings that `compare` runs, each with the options that it changes."""
        return {"joint": {}}

    def baselines(
        self, model: Model, tables: Mapping[str, PartyTable], earlier: Baselines | None
    ) -> Baselines:
        """Build the models to compare with.

        `earlier` has the last seed's, whose tuning may be kept.
        """
        raise InputError(f"compare does not serve --model {self.name}. Use simulate --holdout.")


def _with_formula(values: dict[str, Any]) -> dict[str, Any]:
    """Add the options that a formula stands for."""
    if clash := [name for name in ("label", "features", "drop") if values.get(name)]:
        raise InputError(f"--formula names the columns itself. Leave out --{clash[0]}.")
    formula = parse_formula(values["formula"])
    coded = dict.fromkeys((*values.get("categorical", ()), *formula.categorical))
    label = formula.label and columns_in(formula.label.expressions[0])[0]
    named: dict[str, Any] = {
        "label": label,
        "features": formula.columns,
        "categorical": tuple(coded),
    }
    used = [*formula.columns, label]
    if levels := {name: own.levels for name, own in formula.derived if own.levels and name in used}:
        named["levels"] = levels | values.get("levels", {})
    return {"missing": "drop", **values, **named}
