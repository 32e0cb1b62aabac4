"""Who a party is in a run: its name among the others, its link to them, and its gate."""

import math
from collections.abc import Sequence
from typing import Generic, TypeVar

from unpooled.listener import Listener
from unpooled.privacy.dp.gate import NoiseGate
from unpooled.privacy.gate import EngineGate, Gate
from unpooled.privacy.guard.gate import Guard
from unpooled.privacy.masks import Masks
from unpooled.privacy.releases import Cost
from unpooled.protocols.link import Link
from unpooled.study.base import Study

S = TypeVar("S", bound=Study)


class Member(Generic[S]):
    """The part of a `Party` that a round may use. It cannot begin another round."""

    masks: Masks  # set by masked_sum.share_masks
    title = ""  # of an analysis in a study file; it goes before each entry in the log

    def __init__(
        self, names: Sequence[str], study: S, link: Link, listener: Listener, helper: str | None
    ) -> None:
        self.names, self.study, self.link, self.listener = tuple(names), study, link, listener
        self.helper = helper
        self.name = link.name
        self.index = self.names.index(self.name)
        self.first = self.online[0]
        self.leads = self.name == self.first
        self.others = [name for name in self.names if name != self.name]
        self.gate = self._gate()
        self.has_released = False  # anything beyond the names of its columns

    @property
    def roles(self) -> tuple[str, ...]:
        """The names of those who run the secure engine, its leader first."""
        return self.study.roles(self.names, self.helper)

    @property
    def computes_as_pair(self) -> bool:
        """Whether two parties run the built-in engine alone, on oblivious transfer."""
        return self.study.engine == "builtin" and len(self.roles) == 2

    @property
    def online(self) -> tuple[str, ...]:
        """The parties that have a part in every step: under `mpc`, only those who compute."""
        roles = self.roles if self.study.privacy.uses_engine else self.names
        return tuple(name for name in roles if name != self.helper)

    def joint_noise(self, cost: Cost) -> float:
        """Return the standard deviation of the noise in a sum over all parties."""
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
