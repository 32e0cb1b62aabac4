"""Running several protocols side by side at one party, so that they share their waiting.

Those who compute run a study's analyses in waves. Each analysis goes on until it has a job for the
engine, and then all those jobs are run as one. Which jobs meet follows from the study and from the
shapes of the inputs, so it is the same at every role, and again after a restart.

Who sends what, who learns what, and what is assumed: as for each protocol alone.
"""

import math
import types
from collections.abc import Callable, Coroutine, Generator, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from unpooled.protocols.link import OrAnyOther
from unpooled.protocols.party import Party
from unpooled.protocols.secure import SecureStep, compute_together

T = TypeVar("T")
Part: TypeAlias = Coroutine[Any, Any, T]

_MOST_NUMBERS = 2**22  # handed in for the analyses under way, beyond which no other begins


class _Running(Generic[T]):
    """Protocols that have begun."""

    def __init__(self) -> None:
        self.parts: dict[str, Part[T]] = {}
        self.steps: dict[str, SecureStep] = {}  # of those that have a job ready
        self.answers: dict[str, bytes] = {}  # for those whose job has been run
        self.results: dict[str, T] = {}

    @types.coroutine
    def advance(self) -> Generator[OrAnyOther, None, None]:
        """Run each until it has ended or has a job ready."""
        while True:
            awaited = []
            for name in [name for name in self.parts if name not in self.steps]:
                try:
                    wanted = self.parts[name].send(self.answers.pop(name, None))
                except StopIteration as end:
                    self.results[name] = end.value
                    del self.parts[name]
                    continue
                if isinstance(wanted, SecureStep):
                    self.steps[name] = wanted
                else:
                    awaited.append(wanted)
            if not awaited:
                return
            yield OrAnyOther(awaited[0])

    def close(self) -> None:
        for part in self.parts.values():
            part.close()


async def side_by_side(parts: Mapping[str, Part[T]]) -> dict[str, T]:
    """Run each protocol as far as it can go before waiting. None may have a role in a job."""
    running = _Running[T]()
    running.parts |= parts
    try:
        await running.advance()
    finally:
        running.close()
    return {name: running.results[name] for name in parts}


async def in_waves(party: Party[Any], parts: Mapping[str, Callable[[], Part[T]]]) -> dict[str, T]:
    """Run analyses in whose jobs this party has a role. They begin in order, as memory allows."""
    running, due, sizes = _Running[T](), list(parts), dict[str, int]()
    party.calls.are_gathered = True
    try:
        while due or running.parts:
            steps = running.steps
            sizes |= {name: max(sizes.get(name, 0), _size(step)) for name, step in steps.items()}
            first = [name for name, step in steps.items() if step.job.program.goes_first]
            if due and not first and sum(sizes[name] for name in steps) < _MOST_NUMBERS:
                name = due.pop(0)
                running.parts[name] = parts[name]()
            else:
                wave = first or [name for name in running.parts if name in steps]
                answers = await compute_together(party, [steps.pop(name) for name in wave])
                running.answers |= zip(wave, answers, strict=True)
            await running.advance()
    finally:
        party.calls.are_gathered = False
        running.close()
    return {name: running.results[name] for name in parts}


def _size(step: SecureStep) -> int:
    layouts = (shares.layout.values() for shares in step.job.shares)
    return sum(math.prod(shape) for layout in layouts for shape, _ in layout)
