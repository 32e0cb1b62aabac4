"""One party's whole part in a run: agree, train, and hold the final model.

Who sends what, who learns what, and what is assumed: see each protocol that this calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unpooled.data.holding import Holding
from unpooled.errors import InputError
from unpooled.listener import Listener
from unpooled.model import Model, Training
from unpooled.privacy.gate import Gate
from unpooled.privacy.guard import Guard
from unpooled.privacy.noise import NoiseGate
from unpooled.protocols.advice import advice_on, no_model_error
from unpooled.protocols.agree import agree
from unpooled.protocols.agreed import Agreed
from unpooled.protocols.link import Link
from unpooled.protocols.masked_sum import share_masks
from unpooled.protocols.noisy_agree import agree_with_noise
from unpooled.protocols.noisy_gradients import noisy_gradients
from unpooled.protocols.party import Party
from unpooled.protocols.relay import relay
from unpooled.protocols.summed import summed_gradients
from unpooled.protocols.task import Fit, Task
from unpooled.study import Study


@dataclass(frozen=True)
class Outcome:
    model: Model
    agreed: Agreed  # holds this party's rows


def make_party(names: Sequence[str], study: Study, link: Link, listener: Listener) -> Party:
    gate = Gate()
    if study.privacy == "dp":
        assert study.dp_epsilon is not None
        gate = NoiseGate(study.dp_epsilon, study.dp_delta)
    elif study.privacy == "guarded" and len(names) > 1:
        gate = Guard(link.name)
    return Party(names, study, link, gate, listener)


async def prepare(party: Party, holding: Holding) -> Agreed:
    await share_masks(party)
    if isinstance(party.gate, NoiseGate):
        return await agree_with_noise(party, holding)
    return await agree(party, holding)


async def train(party: Party, task: Task) -> Fit:
    if isinstance(party.gate, NoiseGate):
        return await noisy_gradients(party, task, party.gate.unspent)
    return await (relay if task.study.relays else summed_gradients)(party, task)


async def conclude(party: Party, agreed: Agreed, fit: Fit) -> Model:
    if fit.weights is None:
        raise no_model_error(fit, party.study)
    if not np.isfinite(fit.weights).all():
        raise InputError("The weights overflowed. Standardise the columns, or raise --alpha.")
    training = Training(
        parties=party.names,
        rows=agreed.task.total_rows,
        rounds=fit.rounds,
        stopped=fit.stopped,
        objective=fit.objective,
        gap_bound=fit.gap_bound,
        dp=party.gate.spending() if isinstance(party.gate, NoiseGate) else None,
    )
    # One party's account, so that all write the same bytes whatever their libraries round.
    training = await party.announce("training", Training, training, "a summary of the run")
    for text in advice_on(fit, party.study, len(party.names)):
        party.listener.warn(text)
    return Model(study=party.study, schema=agreed.schema, training=training, weights=fit.weights)


async def run(party: Party, holding: Holding) -> Outcome:
    return await carry_on(party, await prepare(party, holding))


async def carry_on(party: Party, agreed: Agreed) -> Outcome:
    """All that follows agreement."""
    fit = await train(party, agreed.task)
    return Outcome(await conclude(party, agreed, fit), agreed)
