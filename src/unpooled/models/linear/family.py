"""What all linear models share. A subclass says which objective it minimises."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, cast

import msgspec

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import Local, Training, Validation
from unpooled.formula.terms import parse_formula
from unpooled.models.family import Baselines, Family, FittedModel
from unpooled.models.linear import wording
from unpooled.models.linear.baselines import LinearBaselines
from unpooled.models.linear.cures import check_size
from unpooled.models.linear.design import Design, outputs_of
from unpooled.models.linear.extras import refuse_far_offsets
from unpooled.models.linear.fit import prepare, train_and_conclude
from unpooled.models.linear.holdout import joint_metrics, own_metrics
from unpooled.models.linear.inference import check_clusters
from unpooled.models.linear.likelihood import Likelihood
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.openings import linear_openings
from unpooled.models.linear.options import RELAYS, SOLVERS, LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.rehearsal import rehearse_engine, rehearse_guard
from unpooled.models.linear.secure.fit import fit_in_secret
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import LinearTraining
from unpooled.models.linear.split_columns import fit_split_columns
from unpooled.models.linear.task import Task
from unpooled.models.model import Model
from unpooled.models.regression.baselines import NewtonBaselines
from unpooled.models.regression.protocol import likelihood_of, settle_errors
from unpooled.models.regression.secure import RegressionTraining
from unpooled.mpc.opened import Opening
from unpooled.privacy.guard.exposure import Exposure
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.encode import Warn
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import Schema
from unpooled.stats.links import IDENTITY, LOGIT
from unpooled.study.base import PARTY, USUAL_TOL
from unpooled.study.options import options_of
from unpooled.study.privacy import Privacy

ITERATIVE = frozenset({"tol", "max_rounds"})
VALIDATED = frozenset({"holdout", "leave_party_out"})
SUPERVISED = ITERATIVE | VALIDATED | {"intercept"}
PENALISED = frozenset({"solver", "alpha", "cv", "metric"})
INTERVALS = frozenset({"intervals", "reference"})
BY_NEWTON = INTERVALS | {"weights", "offset", "errors", "cluster"}

_ALPHAS = (1e-3, 1e-1, 1e-2, 1e-4)  # for --cv; the guard falls back on the first
_SECURE_HINGE_TOL = 5e-4  # the last digit of a proof would cost most of the rounds


class LinearFamily(Family[LinearStudy]):
    Options, Predictor = LinearStudy, LinearPredictor
    levels: tuple[Privacy, ...] = tuple(Privacy)
    has_terms = True
    robust = False  # whether its standard errors are the sandwich's unless told otherwise
    defaults: ClassVar[dict[str, Any]] = {}  # where they differ from those of `Options`

    @abstractmethod
    def objective(self, study: LinearStudy, outputs: int) -> Objective: ...

    @abstractmethod
    def title(self, study: LinearStudy) -> str:
        """What is fitted, with its settings, to follow "We fitted"."""

    def reference(self, study: LinearStudy, rows: int) -> Any:
        """scikit-learn's equal for the pooled rows. With None, `compare` uses our own optimiser."""
        return None

    def program(self, study: LinearStudy, settings: Settings) -> LinearTraining:
        """What the secure engine runs."""
        return (RegressionTraining if settings.only_newton else LinearTraining)(settings=settings)

    async def fit(self, party: Party[LinearStudy], table: AgreedTable) -> FittedModel:
        if self.link is not IDENTITY:
            refuse_far_offsets(table.own, table.schema)
        if party.study.cluster == PARTY and table.own.named_party:
            check_clusters(len(party.names))
        if party.study.privacy.uses_engine:
            return await fit_in_secret(party, self, table)
        if party.study.errors is None:
            party.study = await settle_errors(party, table.own)
        return await self.train(party, await prepare(party, self, table))

    async def train(self, party: Party[LinearStudy], design: Design) -> FittedModel:
        """In the clear."""
        return await train_and_conclude(party, self, design)

    async def validate(
        self, party: Party[LinearStudy], design: Design, predictor: LinearPredictor
    ) -> Validation | None:
        return await joint_metrics(party, design, predictor)

    def look_locally(self, design: Design, weights: Floats) -> Local | None:
        """Nothing is sent."""
        return own_metrics(design, weights)

    def likelihood(self, task: Task) -> Likelihood:
        """What Newton's method descends."""
        return likelihood_of(task)

    async def fit_split_columns(self, party: Party[LinearStudy], table: KeyedTable) -> FittedModel:
        return await fit_split_columns(party, table, self)

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> LinearStudy:
        given = self._with_defaults(dict(given))
        option = options_of(LinearStudy)["alpha"]
        alpha = given.pop("alpha", option.default)
        several = (alpha or [None]) if isinstance(alpha, list | tuple) else [alpha]
        alphas = tuple(dict.fromkeys(option.checked(alpha, trained) for alpha in several))
        study = super().make_study(given, trained)
        changes: dict[str, Any] = {"alpha": alphas[0], "alphas": alphas if len(alphas) > 1 else ()}
        if (
            "tol" not in given
            and study.privacy.uses_engine
            and self.objective(study, 1).loss.kinked
        ):
            changes["tol"] = _SECURE_HINGE_TOL
        by_newton = study.intervals and study.solver == "newton"
        if "errors" not in given and by_newton and (self.robust or study.weights):
            changes["errors"] = "robust" if self.robust else None
        if "max_rounds" not in given and (study.privacy.adds_noise or study.relays):
            changes["max_rounds"] = 60 if study.privacy.adds_noise else 100
        return msgspec.structs.replace(study, **changes)

    def _with_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        """Those that depend on other options."""
        secret = given.get("privacy", Privacy.MPC) == Privacy.MPC
        if secret and given.get("solver") == "lbfgs":
            del given["solver"]  # the engine chooses its own optimiser
        formula = given.get("formula")
        through_origin = isinstance(formula, str) and not parse_formula(formula).intercept
        if through_origin and "intercept" in self.takes:
            given["intercept"] = False
        if "errors" in self.takes:
            if given.get("cluster"):
                given.setdefault("errors", "robust")
            if given.get("errors") == "robust":
                given.setdefault("intervals", True)
            exact = given.get("intervals") or secret
            needs = (exact and given.get("weights")) or given.get("offset")
            needs = needs or given.get("errors") == "robust"
            if needs or (formula and given.get("intervals") and not given.get("vertical")):
                given.setdefault("solver", "newton")
        if given.get("cv") or given.get("intervals"):
            given.setdefault("alpha", 0.0 if given.get("intervals") else _ALPHAS)
        if self.defaults.get("intervals"):
            unpenalised = given.get("alpha", 0) in (0, [0], (0,)) and given.get("kernel") != "rbf"
            given.setdefault("intervals", unpenalised)
        return self.defaults | given

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        yield from self._newton_conflicts(study)
        smooth = not self.objective(study, 1).loss.kinked
        if study.vertical and (study.kernel == "rbf" or study.columns):
            yield (
                "--vertical needs a linear model and files with headers. Pass --kernel linear, and "
                "leave out --columns."
            )
        if study.metric and study.metric not in (served := self.metrics(study)):
            yield f"--metric must be one of {', '.join(served)} for this model and --privacy."
        if self.objective(study, 1).lasso and study.solver == "newton":
            yield "--l1-ratio goes with neither --solver newton nor --offset. Leave it out."
        if study.alphas and not study.cv:
            yield "--alpha takes a list only with --cv, which picks one. Pass --cv 5, or one alpha."
        plain = study.alpha == 0 and study.kernel == "linear"
        plain &= study.intercept or study.solver == "newton"
        if study.intervals and not (plain and study.cv is None and study.class_weight is None):
            yield (
                "--intervals needs an unpenalised, unweighted linear model with an intercept. Use "
                "--alpha 0, without --cv, --class-weight, --kernel rbf or --no-intercept."
            )
        if study.intervals and study.privacy.adds_noise:
            yield (
                "--privacy dp gives no --intervals, which would have to be exact. For those, leave "
                "out --privacy, --dp-epsilon and --dp-delta."
            )
        if smooth and study.relays:
            yield (
                f"--solver {study.solver} serves svm, svr and one-class. "
                f"Use --solver lbfgs for {self.name}."
            )
        if 0 in (study.alpha, *study.alphas) and not smooth:
            yield f"--alpha must be above 0 for {self.name}. Only logistic and elastic-net allow 0."
        if study.privacy.adds_noise and study.relays:
            yield (
                "--privacy dp adds noise to summed gradients, so it serves neither the Perceptron "
                "nor Pegasos. Use --model svm with --solver lbfgs."
            )
        yield from super().conflicts(study)

    def beyond_engine(self, study: LinearStudy) -> str:
        if not study.relays:
            return super().beyond_engine(study)
        what, instead = "The Perceptron", "Use --model svm"
        if "solver" in self.takes:
            what, instead = f"With --solver {study.solver} the model", "Leave out --solver"
        return (
            f"{what} is handed from party to party, which secure computation, the default, does "
            f"not serve. {instead} to keep every row secret."
        )

    def metrics(self, study: LinearStudy) -> tuple[str, ...]:
        """Those that --cv can go by, its default first."""
        loss = self.objective(study, 1).loss
        if not study.classifies:
            return ("r2", "rmse") if loss.link is IDENTITY else ("deviance",)
        ranked = () if study.privacy.adds_noise else ("auc",)
        return (loss.name, *["brier"] * (loss.link is LOGIT), *ranked, "accuracy")

    def _newton_conflicts(self, study: LinearStudy) -> Iterator[str]:
        if study.solver == "newton" and "errors" not in self.takes:
            yield "--solver newton serves logistic, linear, poisson and cox. Leave it out."
        if study.solver == "newton" and study.privacy.adds_noise and not study.intervals:
            yield "--privacy dp adds noise to gradients, and serves no --solver newton."
        if study.solver != "newton" and (study.offset or study.errors == "robust"):
            yield "--offset, --errors and --cluster need --solver newton."
        if study.solver == "lbfgs" and study.weights and study.intervals:
            yield "With --intervals, --weights needs --solver newton."
        if study.cluster and study.errors == "model":
            yield "--cluster gives robust errors. Leave out --errors model."
        if study.errors == "robust" and not study.intervals:
            yield "Robust errors are for intervals. Leave out --no-intervals."
        if study.weights and (study.cv or study.holdout or study.class_weight):
            yield "--weights does not go with --cv, --holdout or --class-weight. Leave one out."
        formula = study.parsed_formula
        if formula and formula.intercept != study.intercept:
            cure = 'End --formula with "- 1" instead' if formula.intercept else 'Leave out "- 1"'
            yield f"--formula and the model disagree about the intercept. {cure}."

    def method(self, study: LinearStudy) -> str:
        if study.privacy.uses_engine:
            return "secure multi-party computation" + (
                " on split columns" if study.vertical else ""
            )
        return (
            "clipped, noisy summed gradients" if study.privacy.adds_noise else SOLVERS[study.solver]
        )

    def releases(self, study: LinearStudy) -> list[str]:
        return list(wording.releases(study))

    def openings(self, study: LinearStudy) -> list[Opening]:
        return linear_openings(study)

    def exposure(self, party_table: PartyTable, study: LinearStudy, warn: Warn) -> Exposure:
        return rehearse_guard(self, party_table, study, warn)

    def changes_for(self, level: Privacy, study: LinearStudy) -> list[str]:
        unfit = {"--average": study.average, "--solver": study.solver in RELAYS}
        own = [f"leave out {flag}" for flag, given in unfit.items() if given]
        return [*super().changes_for(level, study), *own]

    def check_size(self, study: LinearStudy, schema: Schema, rows: int) -> None:
        # The class weights may name classes that only other parties hold.
        check_size(msgspec.structs.replace(study, class_weight=None), schema, rows, self.objective)

    def check_secure(self, party_table: PartyTable, study: LinearStudy) -> None:
        rehearse_engine(self, party_table, study)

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
        return wording.details(model, study, self.objective(study, outputs_of(model.schema)))

    def variants(self, study: LinearStudy) -> dict[str, dict[str, Any]]:
        objective = self.objective(study, 1)
        if not (objective.loss.kinked and objective.has_optimum and study.privacy.shows_training):
            return super().variants(study)
        plain = self.make_study({"solver": study.solver, "privacy": study.privacy})
        usual = plain.max_rounds == study.max_rounds
        rounds = {"max_rounds": None} if usual else {}
        solvers = study.solver, "lbfgs", *RELAYS
        return {f"joint, {name}": {"solver": name, **rounds} for name in solvers}

    def baselines(
        self, model: Model, tables: Mapping[str, PartyTable], earlier: Baselines | None
    ) -> Baselines:
        study = cast(LinearStudy, model.study)
        if study.weights and outputs_of(model.schema) > 1:
            raise InputError("compare takes --weights only with two classes. Leave it out.")
        if study.solver == "newton" or study.weights:
            return NewtonBaselines(self, model, tables)
        rate = earlier.fedavg_rate if isinstance(earlier, LinearBaselines) else None
        return LinearBaselines(self, model, tables, rate)


def chosen_study(model: Model) -> LinearStudy:
    """With the alpha that the model was trained with."""
    study, search = cast(LinearStudy, model.study), model.evidence.search
    return msgspec.structs.replace(study, alpha=search.alpha) if search else study
