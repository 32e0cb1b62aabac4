"""The relay as a solver."""

from collections.abc import Iterator
from typing import Any

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.models.linear.base import Solver
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.task import Fit, Task
from unpooled.models.model import Model
from unpooled.models.relays.online import OnlineLearner
from unpooled.models.relays.protocol import relay
from unpooled.models.relays.secure.limits import USUAL_PASSES
from unpooled.models.relays.secure.training import OnlineTraining
from unpooled.privacy.releases import Budget
from unpooled.protocols.party import Party
from unpooled.text import counted


class Relay(Solver):
    """An online learner that is handed from party to party, or under `mpc` stays on shares."""

    rounding = "to steps of at most what one typical row's update adds to them"

    def __init__(self, method: str, in_secret: type[OnlineTraining], better: str) -> None:
        self.method, self._in_secret, self.better = method, in_secret, better

    async def train(self, party: Party[LinearStudy], task: Task, budget: Budget | None) -> Fit:
        return await relay(party, task)

    def train_alone(self, task: Task, rows: Rows) -> Floats:
        learner = OnlineLearner(task.study, task.objective, len(task.statistics.mean))
        state = learner.start()
        for number in range(task.study.max_rounds):
            state = learner.turn(state, rows, (task.study.seed, number)).state
        return learner.weights(state)

    def program(self, study: LinearStudy, settings: Settings) -> OnlineTraining:
        return self._in_secret(
            settings=settings,
            shuffle=study.shuffle,
            average=study.average,
            instead=study.how_to_read_all_rows,
        )

    def releases(self, study: LinearStudy) -> Iterator[str]:
        yield (
            f"To the next party, at most {study.how_often}: the model after a pass over the rows, "
            "with its count of steps. Now and then all see the model, and the loss and a tally of "
            "the updates go into a masked sum."
        )

    def defaults(self, study: LinearStudy) -> dict[str, Any]:
        return {"max_rounds": USUAL_PASSES if study.privacy.uses_engine else 100}

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        if study.privacy.adds_noise:
            yield (
                "--privacy dp adds noise to summed gradients, so it serves neither the Perceptron "
                "nor Pegasos. Use --model svm with --solver lbfgs."
            )

    def details(self, model: Model) -> Iterator[str]:
        if model.study.privacy.uses_engine:
            passes = counted(model.training.rounds, "round")
            yield f"An online learner read the rows in turn, in {passes}, with its weights secret."
        elif len(model.training.parties) > 1:
            yield "The model was handed from party to party."


class Pegasos(Relay):
    """The Pegasos relay. It heads for an optimum, which a party alone finds by a faster solver."""

    def __init__(self, method: str, in_secret: type[OnlineTraining], alone: Solver) -> None:
        super().__init__(method, in_secret, "--solver lbfgs")
        self._alone = alone

    def train_alone(self, task: Task, rows: Rows) -> Floats:
        return self._alone.train_alone(task, rows)
