"""One party's place in a run: who the others are, its gate, and the rounds that it has come to."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from unpooled.arrays.rows import LOCAL, Executor
from unpooled.errors import InputError
from unpooled.listener import Listener, Progress
from unpooled.privacy.dp.gate import NoiseGate
from unpooled.privacy.gate import EngineGate, Gate
from unpooled.privacy.guard.gate import Guard
from unpooled.privacy.masks import Masks
from unpooled.privacy.releases import Cost
from unpooled.protocols.link import Link
from unpooled.protocols.scope import Scope
from unpooled.study.base import Study

S = TypeVar("S", bound=Study)

ROUNDS_EACH = 10**7  # the analyses of a study file begin their rounds this far apart


@dataclass
class Calls:
    """How many messages the helper has been sent. All analyses of a study file share one."""

    count: int = 0


class Party(Generic[S]):
    masks: Masks  # set by masked_sum.share_masks
    executor: Executor = LOCAL  # set by a host that has a cluster
    looks_locally = True  # a host that would not show a result's local figures can spare their pass
    shares_a_terminal = False  # in a simulation, where one party's notes will do for all
    title = ""  # of an analysis in a study file; it goes before each entry in the log

    def __init__(
        self,
        names: Sequence[str],
        study: S,
        link: Link,
        listener: Listener,
        helper: str | None = None,
        first_round: int = 0,
    ) -> None:
        """`names` are those that hold tables. A `helper` holds none, and only deals."""
        self.helper, self.calls = helper, Calls()
        self.names, self.study, self.link, self.listener = tuple(names), study, link, listener
        self.name = link.name
        self.index = self.names.index(self.name)
        self.first = self.online[0]
        self.leads = self.name == self.first
        self.others = [name for name in self.names if name != self.name]
        self.gate = self._gate()
        self.opening = self.latest = Scope(self, first_round)  # agreement is in that round
        self.history: list[Progress] = []  # of the latest training
        self.has_released = False  # anything beyond the names of its columns
        self.analyses: list[Party[Any]] = []  # this party in each of a study file's

    @property
    def roles(self) -> tuple[str, ...]:
        """Those who run the secure engine, its leader first."""
        return self.study.roles(self.names, self.helper)

    @property
    def online(self) -> tuple[str, ...]:
        """The parties that have a part in every step: under `mpc`, only those who compute."""
        roles = self.roles if self.study.privacy.uses_engine else self.names
        return tuple(name for name in roles if name != self.helper)

    def next_round(self, name: str = "") -> Scope:
        """`name` goes before each of the round's tags."""
        if self.title and not (self.latest.round + 1) % ROUNDS_EACH:
            raise InputError(f"It has taken {ROUNDS_EACH:,} rounds. Lower max_rounds.")
        self.latest = Scope(self, self.latest.round + 1, name)
        return self.latest

    def rounds(self) -> Iterator[tuple[int, Scope]]:
        """As many further rounds as a loop takes, numbered from 1."""
        return ((number, self.next_round()) for number in itertools.count(1))

    def report(self, progress: Progress) -> None:
        self.history.append(progress)
        self.listener.progress(progress)

    def joint_noise(self, cost: Cost) -> float:
        """The standard deviation of the noise in a sum over all parties."""
        assert isinstance(self.gate, NoiseGate)
        return self.gate.sigma(cost) * math.sqrt(len(self.names))

    def _gate(self) -> Gate:
        study = self.study
        if study.privacy.adds_noise:
            assert study.dp_epsilon is not None
            return NoiseGate(study.dp_epsilon, study.dp_delta)
        if study.privacy.uses_engine:
            return EngineGate()
        return Guard(self.name) if study.privacy.has_guard and self.others else Gate()
