"""One simulated run, and what each attacker gets out of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from unpooled.arrays import Flags
from unpooled.audit.attempt import Allowance, Attempt, Guess
from unpooled.audit.marking import Recovered, Truth
from unpooled.audit.results.tally import teams_of
from unpooled.listener import Listener
from unpooled.models.registry import family_of
from unpooled.runs.result import Result
from unpooled.runs.simulation import Simulation
from unpooled.schema.folds import held_out
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import Schema
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table

FEWEST_TESTED = 10  # rows that took no part, for a test of membership


class Recovery(NamedTuple):
    name: str
    title: str
    attempt: Callable[..., Attempt]  # of what `Trial.seen_by` gives, and an allowance
    work: float = 0.0  # its allowance in one run, for all attackers together
    unit: Literal["row", "cell", "label"] = "row"
    from_result: bool = False  # then secure computation does not stop it


class Trial(ABC):
    recoveries: ClassVar[tuple[Recovery, ...]]
    precision = "exactly"  # to which a row is recovered

    schema: Schema
    rows: int
    outcome: Result | None

    def __init__(self, tables: Mapping[str, Table | Matrix], study: Study, listener: Listener):
        self.simulation = Simulation(tables, study, listener, keeps=True)
        self.family, self.names = family_of(study), list(tables)
        self.play(listener)
        self.truths: dict[str, Truth] = {}
        share = None if study.privacy.adds_noise else study.holdout
        for name, own in self.simulation.party_tables.items():
            out = held_out(own.n_rows, share, study.seed) if share else None
            self.truths[name] = self.truth_of(own, out)
        self.teams = teams_of(self.names)

    @abstractmethod
    def play(self, listener: Listener) -> None:
        """Run the study, and set `schema`, `rows` and `outcome`."""

    @abstractmethod
    def truth_of(self, own: PartyTable, held_out: Flags | None = None) -> Truth: ...

    @abstractmethod
    def readable(self, guess: Guess) -> dict[str, float | str]: ...

    @abstractmethod
    def seen_by(self, members: Sequence[str]) -> tuple[Any, ...]:
        """What these parties received and hold."""

    @abstractmethod
    def membership_auc(self, members: Sequence[str], absent: Mapping[str, Truth]) -> float | None:
        """How well the outsiders' rows can be told from like rows that were kept out of the run."""

    def lacks(self, recovery: Recovery) -> str:
        """Why it cannot be tried on this study, if it cannot."""
        return ""

    def attacks(self) -> dict[str, dict[str, Recovered]]:
        """By attacker, and then by recovery.

        Coalitions know most, so they go first. No attacker takes over half of an allowance.
        """
        left = {recovery.name: recovery.work for recovery in self.recoveries}
        attacks: dict[str, dict[str, Recovered]] = {name: {} for name in self.teams}
        for name, members in sorted(self.teams.items(), key=lambda team: -len(team[1])):
            seen = self.seen_by(members)
            outsiders = {n: truth for n, truth in self.truths.items() if n not in members}
            for recovery in self.recoveries:
                allowance = Allowance(granted := min(left[recovery.name], recovery.work / 2))
                reason = self.lacks(recovery)
                attempt = Attempt.none(reason) if reason else recovery.attempt(*seen, allowance)
                left[recovery.name] -= granted - allowance.left
                attacks[name][recovery.name] = Recovered.of(attempt, outsiders)
        return attacks

    @property
    def roles(self) -> tuple[str, ...]:
        """Those who ran the secure engine, any helper included."""
        first = self.simulation.parties[self.names[0]]
        return first.roles if first.study.privacy.uses_engine else ()
