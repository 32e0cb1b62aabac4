"""The relay as a solver."""

from collections.abc import Iterator
from typing import Any

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.models.linear.base import Solver
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Fit, Task
from unpooled.models.model import Model
from unpooled.models.relays.online import OnlineLearner
from unpooled.models.relays.protocol import relay
from unpooled.privacy.releases import Budget
from unpooled.protocols.party import Party


class Relay(Solver):
    """An online learner that is handed from party to party."""

    def __init__(self, method: str, better: str) -> None:
        self.method, self.better = method, better

    async def train(self, party: Party[LinearStudy], task: Task, budget: Budget | None) -> Fit:
        return await relay(party, task)

    def train_alone(self, task: Task, rows: Rows) -> Floats:
        learner = OnlineLearner(task.study, task.objective, len(task.statistics.mean))
        state = learner.start()
        for number in range(task.study.max_rounds):
            state = learner.turn(state, rows, (task.study.seed, number)).state
        return learner.weights(state)

    def releases(self, study: LinearStudy) -> Iterator[str]:
        yield (
            f"To the next party, at most {study.how_often}: the model after a pass over the rows, "
            "with its count of steps. Now and then all see the model, and the loss and a tally of "
            "the updates go into a masked sum."
        )

    def defaults(self, study: LinearStudy) -> dict[str, Any]:
        return {"max_rounds": 100}

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        if study.privacy.adds_noise:
            yield (
                "--privacy dp adds noise to summed gradients, so it serves neither the Perceptron "
                "nor Pegasos. Use --model svm with --solver lbfgs."
            )

    def details(self, model: Model) -> Iterator[str]:
        if len(model.training.parties) > 1:
            yield "The model was handed from party to party."


class Pegasos(Relay):
    """The Pegasos relay. It heads for an optimum, which a party alone finds by a faster solver."""

    def __init__(self, method: str, alone: Solver) -> None:
        super().__init__(method, "--solver lbfgs")
        self._alone = alone

    def train_alone(self, task: Task, rows: Rows) -> Floats:
        return self._alone.train_alone(task, rows)


def not_in_secret(what: str, instead: str) -> str:
    return (
        f"{what} is handed from party to party, which secure computation, the default, does "
        f"not serve. {instead} to keep every row secret."
    )
