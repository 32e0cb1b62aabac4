"""What all linear models share. A subclass says what it minimises, and by which solvers."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, cast

import msgspec

from unpooled.arrays import Floats
from unpooled.evidence import Local, RatioKind, Training, Validation
from unpooled.formula.terms import parse_formula
from unpooled.models.family import Baselines, FittedModel
from unpooled.models.linear import wording
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.baselines import LinearBaselines
from unpooled.models.linear.design import Design, outputs_of, with_kernel
from unpooled.models.linear.fit import prepare, train_and_conclude
from unpooled.models.linear.holdout import joint_metrics, local_metrics
from unpooled.models.linear.objective import Intercept
from unpooled.models.linear.openings import linear_openings
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.other_levels import check_size
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.rehearsal import rehearse_engine, rehearse_guard
from unpooled.models.linear.secure.fit import fit_in_secret
from unpooled.models.linear.secure.settings import Settings, needs_only_moments
from unpooled.models.linear.secure.split_columns import fit_split_columns
from unpooled.models.model import Model
from unpooled.mpc.opened import Opening
from unpooled.privacy.guard.exposure import Exposure
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.encode import Warn
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import Label, Number, Schema
from unpooled.stats.links import IDENTITY, LOGIT
from unpooled.study.base import USUAL_TOL
from unpooled.study.options import options_of
from unpooled.study.privacy import Privacy

ITERATIVE = frozenset({"tol", "max_rounds"})
VALIDATED = frozenset({"holdout", "leave_party_out"})
SUPERVISED = ITERATIVE | VALIDATED | {"intercept"}
PENALISED = frozenset({"solver", "alpha", "cv", "metric"})
INTERVALS = frozenset({"intervals", "reference"})
CLASSIFIER = SUPERVISED | {"class_weight", "positive"}

_ALPHAS = (1e-3, 1e-1, 1e-2, 1e-4)  # for --cv; the guard falls back on the first
_SECURE_HINGE_TOL = 5e-4  # the last digit of a proof would cost most of the rounds


class LinearFamily(LinearModel):
    Options, Predictor = LinearStudy, LinearPredictor
    levels: tuple[Privacy, ...] = tuple(Privacy)
    has_terms = True
    defaults: ClassVar[dict[str, Any]] = {}  # where they differ from those of `Options`

    @abstractmethod
    def title(self, study: LinearStudy) -> str:
        """Name the model and its settings, in words that follow "We fitted"."""

    async def fit(self, party: Party[LinearStudy], table: AgreedTable) -> FittedModel:
        if party.study.privacy.uses_engine:
            return await fit_in_secret(party, self, table)
        return await self.train(party, await prepare(party, self, table))

    async def train(self, party: Party[LinearStudy], design: Design) -> FittedModel:
        """Train in the clear, and gather the evidence."""
        return await train_and_conclude(party, self, design)

    async def validate(
        self, party: Party[LinearStudy], design: Design, predictor: LinearPredictor
    ) -> Validation | None:
        return await joint_metrics(party, design, predictor)

    def look_locally(self, design: Design, weights: Floats) -> Local | None:
        return local_metrics(self.solver(design.task.study), design, weights)

    async def fit_split_columns(self, party: Party[LinearStudy], table: KeyedTable) -> FittedModel:
        return await fit_split_columns(party, table, self)

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> LinearStudy:
        given = dict(given)
        if given.get("privacy", Privacy.MPC) == Privacy.MPC and given.get("solver") == "lbfgs":
            del given["solver"]  # the engine chooses its own optimiser
        given = self.with_defaults(given)
        option = options_of(LinearStudy)["alpha"]
        alphas = option.each_checked(given.pop("alpha", option.default), trained)
        study = super().make_study(given, trained)
        changes = {k: value for k, value in self.late_defaults(study).items() if k not in given}
        changes |= {"alpha": alphas[0], "alphas": alphas if len(alphas) > 1 else ()}
        return msgspec.structs.replace(study, **changes)

    def with_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        """Add the defaults that depend on which other options were given."""
        formula = given.get("formula")
        through_origin = isinstance(formula, str) and not parse_formula(formula).intercept
        if through_origin and "intercept" in self.takes:
            given["intercept"] = False
        if given.get("cv") or given.get("intervals"):
            given.setdefault("alpha", 0.0 if given.get("intervals") else _ALPHAS)
        if self.defaults.get("intervals"):
            unpenalised = given.get("alpha", 0) in (0, [0], (0,)) and given.get("kernel") != "rbf"
            given.setdefault("intervals", unpenalised)
        return self.defaults | given

    def late_defaults(self, study: LinearStudy) -> dict[str, Any]:
        """Return the defaults that depend on the checked values of other options."""
        secure_hinge = study.privacy.uses_engine and self.objective(study, 1).loss.kinked
        return self.solver(study).defaults(study) | (
            {"tol": _SECURE_HINGE_TOL} if secure_hinge else {}
        )

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        if "solver" in self.takes and study.solver not in self.solvers:
            yield (
                f"--model {self.name} has no --solver {study.solver}. Leave it out, or pass "
                f"--solver {' or '.join(self.solvers)}."
            )
        formula = study.parsed_formula
        if formula and formula.intercept != study.intercept:
            remedy = 'End --formula with "- 1" instead' if formula.intercept else 'Leave out "- 1"'
            yield f"--formula and the model disagree about the intercept. {remedy}."
        if study.vertical and (study.kernel == "rbf" or study.columns):
            yield (
                "--vertical needs a linear model and files with headers. Pass --kernel linear, and "
                "leave out --columns."
            )
        if study.metric and study.metric not in (served := self.metrics(study)):
            yield f"--metric must be one of {', '.join(served)} for this model and --privacy."
        if study.alphas and not study.cv:
            yield "--alpha takes a list only with --cv, which picks one. Pass --cv 5, or one alpha."
        yield from self.solver(study).conflicts(study)
        if study.intervals and (
            study.alpha or study.cv or study.class_weight or study.kernel == "rbf"
        ):
            yield (
                "--intervals needs an unpenalised, unweighted linear model. Use --alpha 0, without "
                "--cv, --class-weight or --kernel rbf."
            )
        if study.intervals and study.privacy.adds_noise:
            yield (
                "--privacy dp gives no --intervals, which would have to be exact. For those, leave "
                "out --privacy, --dp-epsilon and --dp-delta."
            )
        if 0 in (study.alpha, *study.alphas) and self.objective(study, 1).loss.kinked:
            yield f"--alpha must be above 0 for {self.name}. Leave it out, or pass --alpha 0.001."
        yield from super().conflicts(study)

    def metrics(self, study: LinearStudy) -> tuple[str, ...]:
        """List the metrics that --cv can go by, its default first."""
        loss = self.objective(study, 1).loss
        if not study.classifies:
            return ("r2", "rmse") if loss.link is IDENTITY else ("deviance",)
        ranked = () if study.privacy.adds_noise else ("auc",)
        return (loss.name, *["brier"] * (loss.link is LOGIT), *ranked, "accuracy")

    def method(self, study: LinearStudy) -> str:
        if study.privacy.uses_engine:
            return "secure multi-party computation" + (
                " on split columns" if study.vertical else ""
            )
        return self.solver(study).method

    def holds_rows(self, study: LinearStudy) -> bool:
        return not needs_only_moments(study, self.objective(study, 1).loss)

    def releases(self, study: LinearStudy) -> list[str]:
        return list(wording.releases(study, self.solver(study), self.holds_rows(study)))

    def openings(self, study: LinearStudy) -> list[Opening]:
        return linear_openings(study)

    def exposure(self, party_table: PartyTable, study: LinearStudy, warn: Warn) -> Exposure:
        return rehearse_guard(self, party_table, study, warn)

    def check_size(self, study: LinearStudy, schema: Schema, rows: int) -> None:
        # The class weights may name classes that only other parties hold.
        check_size(self, msgspec.structs.replace(study, class_weight=None), schema, rows)

    def check_secure(self, party_table: PartyTable, study: LinearStudy) -> None:
        rehearse_engine(self, party_table, study)

    def pair_traffic(self, study: LinearStudy, rows: int, columns: int) -> float:
        label = Label(classes=("no", "yes") if study.classifies else ())
        schema = Schema(tuple(Number(str(k)) for k in range(columns)), label)
        study = msgspec.structs.replace(study, class_weight=None)
        settings = Settings.of(study, with_kernel(schema, study), "table", self.objective)
        return self.program(study, settings).expense(rows, "builtin", 2).bytes

    def unfinished(self, study: LinearStudy, training: Training) -> bool:
        objective, gap = self.objective(study, 1), training.gap_bound
        provable = objective.provable and objective.loss.kinked
        if training.stopped == "converged" or study.privacy.adds_noise:
            return False
        if not objective.has_optimum:
            return training.stopped == "guard"
        if training.settled is not None:
            return not training.settled
        if gap is not None:
            return gap > (study.tol or USUAL_TOL)
        return training.stopped == "guard" or study.tol > 0 or provable

    def description(self, model: Model) -> str:
        return self.title(chosen_study(model))

    def details(self, model: Model) -> Iterator[str]:
        study = chosen_study(model)
        objective = self.objective(study, outputs_of(model.schema))
        return wording.details(model, study, objective, self.solver(study))

    def ratio(self, study: LinearStudy) -> RatioKind | None:
        return self.objective(study, 1).loss.ratio

    def notes_on_tests(self, model: Model) -> Iterator[str]:
        return wording.notes_on_tests(model, chosen_study(model))

    def hidden_or_rounded(self, model: Model) -> Iterator[str]:
        study = chosen_study(model)
        return wording.hidden_or_rounded(model, study, self.solver(study))

    def baselines(
        self, model: Model, tables: Mapping[str, PartyTable], earlier: Baselines | None
    ) -> Baselines:
        rate = earlier.fedavg_rate if isinstance(earlier, LinearBaselines) else None
        return LinearBaselines(self, model, tables, rate)


def chosen_study(model: Model) -> LinearStudy:
    """Return the study with the alpha that the model was trained with."""
    study, search = cast(LinearStudy, model.study), model.evidence.search
    return msgspec.structs.replace(study, alpha=search.alpha) if search else study


def intercept_of(study: LinearStudy, kind: Literal["free", "penalised"]) -> Intercept:
    return kind if study.intercept else "none"
