"""Training under secure computation, in which no intermediate value is shown.

Who sends what: after agreement, each party says that it is ready, and then hands its rows to the
engine as secret shares. The engine runs a number of iterations fixed in the plan.

Who learns what: the final model and how far it converged; docs/privacy.md has the whole list.

Assumes: parties follow the engine's protocol, and of three that compute, no two collude.
"""

import types
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from unpooled.arrays import Floats
from unpooled.listener import Progress
from unpooled.protocols.party import Party
from unpooled.protocols.task import Fit, Task

T = TypeVar("T")


class Engine(Protocol):
    """One party's end of an engine. All parties make each blocking call together."""

    def fit_rows(
        self, task: Task, computing: Sequence[str], tell: Callable[[int], None]
    ) -> Fit: ...

    def fit_columns(self, task: Task, holder: str, tell: Callable[[int], None]) -> Fit: ...

    def intersect(self, ids: Sequence[str]) -> list[str]: ...

    def add_scores(self, scores: Floats, holder: str) -> Floats | None: ...


class SecureStep(NamedTuple):
    """What a protocol yields when it needs the engine. The host sends back the call's result."""

    call: Callable[[Engine], Any]
    about: str  # for the party's log


@types.coroutine
def _hand_over(step: SecureStep) -> Generator[SecureStep, Any, Any]:
    return (yield step)


async def securely(party: Party, call: Callable[[Engine], T], about: str) -> T:
    """Make a call to the engine, once every party has come this far."""
    party.link.round += 1
    party.has_released = True
    await party.exchange("ready", bool, True, "that this party is ready for the engine")
    result: T = await _hand_over(SecureStep(call, about))
    return result


def forecast(party: Party, task: Task, joint_width: int | None = None) -> Callable[[int], None]:
    """Tell the user what is to come, and give the callback that shows its progress."""
    assert party.forecaster is not None
    party.listener.note(party.forecaster(task, len(party.names), joint_width))
    return lambda done: party.listener.progress(Progress(done))


async def secure_fit(party: Party, task: Task) -> Fit:
    tell, computing = forecast(party, task), party.study.compute or party.names[:3]
    about = "secret shares of the encoded rows and of each step of training"
    return await securely(party, lambda engine: engine.fit_rows(task, computing, tell), about)
