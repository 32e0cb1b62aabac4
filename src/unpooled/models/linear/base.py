"""What the shared steps of fitting ask of a linear model, and of the solver that trains it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.evidence import Estimate, Evidence, Local, Validation
from unpooled.models.family import Family
from unpooled.models.linear.design import Design
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import LinearTraining
from unpooled.models.linear.task import Fit, Task
from unpooled.models.model import Model
from unpooled.privacy.releases import Budget
from unpooled.protocols.party import Party


class Conclusion(NamedTuple):
    """What a solver finds out after training. The sequences hold encoded columns."""

    fit: Fit
    estimates: tuple[Estimate, ...] | None = None
    separating: Sequence[int] = ()
    collinear: Sequence[int] = ()
    evidence: Evidence = Evidence()  # its tests and curves


class Solver(ABC):
    """One value of `--solver`: a protocol in the clear, and what stands for it under `mpc`."""

    method: str  # in a few words
    first_release = "very first update, which would have singled out a row"
    better = ""  # the options that choose a solver which is faster and mixes more rows
    rules_out_dp = False  # whether a study that needs it has no counterpart under `dp`
    rounding = "by less than a hundredth of their standard errors"  # of the coefficients, by `mpc`

    @abstractmethod
    async def train(self, party: Party[LinearStudy], task: Task, budget: Budget | None) -> Fit:
        """Play one party's part in training. `budget` is a share of that of `dp`."""

    @abstractmethod
    def train_alone(self, task: Task, rows: Rows) -> Floats:
        """Return the weights that these rows alone give. Nothing is sent."""

    @abstractmethod
    def releases(self, study: LinearStudy) -> Iterator[str]:
        """Describe, one sentence at a time, what `train` and `conclude` send."""

    def program(self, study: LinearStudy, settings: Settings) -> LinearTraining:
        """Return what the secure engine runs."""
        raise NotImplementedError

    def defaults(self, study: LinearStudy) -> dict[str, Any]:
        """Return the defaults that it sets for other options."""
        return {}

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        yield from ()

    async def prepare(self, party: Party[LinearStudy], design: Design) -> Design:
        """Refuse before training what could not be done after it, and adapt the rows."""
        return design

    async def conclude(self, party: Party[LinearStudy], design: Design, fit: Fit) -> Conclusion:
        return Conclusion(fit)

    def details(self, model: Model) -> Iterator[str]:
        """Add sentences to a methods paragraph."""
        yield from ()


class LinearModel(Family[LinearStudy]):
    """A model whose score is a weighted sum of the encoded columns."""

    solvers: Mapping[str, Solver]

    @abstractmethod
    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        """Return what training minimises."""

    @abstractmethod
    async def validate(
        self, party: Party[LinearStudy], design: Design, predictor: LinearPredictor
    ) -> Validation | None:
        """Measure the model on all parties' held-out rows."""

    @abstractmethod
    def look_locally(self, design: Design, weights: Floats) -> Local | None:
        """Measure the model on this party's rows. Nothing is sent."""

    def solver(self, study: LinearStudy) -> Solver:
        """Return the study's solver. One that this model lacks is refused by `conflicts`."""
        return self.solvers.get(study.solver) or next(iter(self.solvers.values()))

    def program(self, study: LinearStudy, settings: Settings) -> LinearTraining:
        """Return what the secure engine runs."""
        return self.solver(study).program(study, settings)

    def reference(self, study: LinearStudy, rows: int) -> Any:
        """Return scikit-learn's equal for the pooled rows. With None, `compare` uses the solver."""
        return None

    def advice(self, study: LinearStudy, fit: Fit, label_spread: float) -> Iterator[str]:
        """Say what the user should know about how this model in particular came out."""
        yield from ()


def fit_alone(solver: Solver, task: Task, rows: Rows) -> Floats | None:
    """Return the weights that these rows alone give, or None if they hold a single class."""
    if task.study.classifies and (rows.targets == rows.targets[:, :1]).all():
        return None
    return solver.train_alone(task, rows)
