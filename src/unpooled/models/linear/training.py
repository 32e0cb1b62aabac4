"""Choosing the protocol that trains a study."""

from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Fit, Task
from unpooled.models.penalised.noisy_gradients import noisy_gradients
from unpooled.models.penalised.summed_gradients import summed_gradients
from unpooled.models.regression.protocol import likelihood_of, newton
from unpooled.models.relays.protocol import relay
from unpooled.privacy.dp.gate import NoiseGate
from unpooled.privacy.releases import Budget
from unpooled.protocols.party import Party
from unpooled.protocols.validation import VALIDATION_SHARE


async def train(party: Party[LinearStudy], task: Task, budget: Budget | None = None) -> Fit:
    """Under dp with no `budget`, this spends all that validation does not need."""
    party.history = []
    if isinstance(party.gate, NoiseGate):
        rest = party.gate.unspent - (VALIDATION_SHARE if party.study.holdout else 0.0)
        return await noisy_gradients(party, task, budget or Budget("gradients", rest))
    if task.study.solver == "newton":
        return await newton(party, task, likelihood_of(task))
    return await (relay if task.study.relays else summed_gradients)(party, task)
