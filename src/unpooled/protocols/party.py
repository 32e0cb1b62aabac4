"""One party in a run, with the rounds that it has come to and the progress that it has made."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from unpooled.arrays.rows import LOCAL, Executor
from unpooled.errors import InputError
from unpooled.listener import Listener, Progress
from unpooled.protocols.link import Link, Unlinked
from unpooled.protocols.member import Member
from unpooled.protocols.scope import Scope
from unpooled.study.base import Study
from unpooled.study.privacy import Privacy

S = TypeVar("S", bound=Study)

ROUNDS_EACH = 10**7  # the analyses of a study file begin their rounds this far apart


@dataclass
class Calls:
    """What a run's secure jobs have used so far. All analyses of a study file share one."""

    count: int = 0  # messages to the helper
    expected_bytes: float = 0.0  # from each of two parties alone
    are_gathered: bool = False  # whether a job now waits for those of other analyses


class Party(Member[S]):
    executor: Executor = LOCAL  # set by a host that has a cluster
    openings: Sequence[str] = ()  # all that the engine may open; set by the host
    looks_locally = True  # a host that would not show a result's local figures can spare their pass
    shares_a_terminal = False  # in a simulation, where one party's notes will do for all

    def __init__(
        self,
        names: Sequence[str],
        study: S,
        link: Link,
        listener: Listener,
        helper: str | None = None,
        first_round: int = 0,
    ) -> None:
        """Set up a party among `names`, which hold tables.

        A `helper` holds none, and only deals.
        """
        super().__init__(names, study, link, listener, helper)
        self.calls = Calls()
        self.opening = self.latest = Scope(self, first_round)  # agreement is in that round
        self.history: list[Progress] = []  # of the latest training
        self.analyses: list[Party[Any]] = []  # this party in each of a study file's

    def next_round(self, name: str = "") -> Scope:
        """Begin the next round. `name` goes before each of its tags."""
        if self.title and not (self.latest.round + 1) % ROUNDS_EACH:
            raise InputError(f"It has taken {ROUNDS_EACH:,} rounds. Lower max_rounds.")
        self.latest = Scope(self, self.latest.round + 1, name)
        return self.latest

    def rounds(self) -> Iterator[tuple[int, Scope]]:
        """Yield as many further rounds as a loop takes, numbered from 1."""
        return ((number, self.next_round()) for number in itertools.count(1))

    def report(self, progress: Progress) -> None:
        self.history.append(progress)
        self.listener.progress(progress)


def party_alone(study: S) -> Party[S]:
    """Return a party that runs a protocol on its own rows, in the clear, and says nothing."""
    study = msgspec.structs.replace(study, privacy=Privacy.BASIC, engine=None, compute=())
    return Party(["alone"], study, Unlinked("alone"), Listener())
