"""Every party in one process. They run the real protocols, and share nothing but encoded bytes."""

from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from unpooled.data.keyed import Keyed
from unpooled.data.table import Matrix, Table
from unpooled.disclosure import Sent
from unpooled.errors import InputError
from unpooled.learners.rows import HOME, Crew
from unpooled.listener import Listener
from unpooled.protocols.link import Link, Slot
from unpooled.protocols.party import Forecaster, Party
from unpooled.protocols.run import carry_on, make_party, prepare
from unpooled.protocols.secure import SecureStep
from unpooled.protocols.start import hold_any, run_any
from unpooled.result import Result
from unpooled.study import MAX_PARTIES, Study

T = TypeVar("T")


class Secure(NamedTuple):
    """The secure engine, as a simulation needs it."""

    forecaster: Forecaster
    # Makes every party's call at once. Gives each one's result, and the bytes it sent to whom.
    run_together: Callable[[Mapping[str, SecureStep]], Mapping[str, tuple[Any, Mapping[str, int]]]]


class MemoryLink(Link):
    """With `keeps`, it holds on to all that its party received and recorded, as a journal would."""

    def __init__(self, name: str, network: "Network", keeps: bool) -> None:
        super().__init__(name)
        self.inbox: dict[Slot, bytes] = {}
        self.records: dict[tuple[int, str], Any] = {}
        self.sent: list[Sent] = []
        self._network, self._keeps = network, keeps

    def record(self, tag: str, kind: type[T], compute: Callable[[], T]) -> T:
        value = compute()
        if self._keeps:
            self.records[self.round, tag] = value
        return value

    def _post(self, recipients: Sequence[str], slot: Slot, content: bytes, about: str) -> None:
        for recipient in recipients:
            self.sent.append(Sent(recipient, slot.round, slot.tag, len(content), about))
            self._network.deliver(recipient, slot, content)

    def _holds(self, slot: Slot) -> bool:
        return slot in self.inbox

    def _fetch(self, slot: Slot) -> bytes:
        return self.inbox[slot] if self._keeps else self.inbox.pop(slot)


class Network:
    def __init__(
        self, names: Sequence[str], keeps: bool = False, secure: Secure | None = None
    ) -> None:
        if len(names) > MAX_PARTIES:
            raise InputError(f"There are {len(names):,} parties, and the limit is {MAX_PARTIES}.")
        self.links = {name: MemoryLink(name, self, keeps) for name in names}
        self._awaited: dict[str, set[Slot]] = {}
        self._ready: deque[str] = deque()
        self._secure = secure

    def deliver(self, recipient: str, slot: Slot, content: bytes) -> None:
        inbox = self.links[recipient].inbox
        assert slot not in inbox, f"{slot} was filled twice"
        inbox[slot] = content
        if slot in (awaited := self._awaited.get(recipient, set())):
            awaited.remove(slot)
            if not awaited:
                self._ready.append(recipient)

    def drive(self, coroutines: Mapping[str, Coroutine[Any, Any, T]]) -> dict[str, T]:
        """Run each party until it waits, and again whenever all that it waits for has come."""
        results: dict[str, T] = {}
        steps: dict[str, SecureStep] = {}
        answers: dict[str, Any] = {}
        self._ready.extend(coroutines)
        try:
            while self._ready:
                name = self._ready.popleft()
                try:
                    wanted = coroutines[name].send(answers.pop(name, None))
                except StopIteration as end:
                    results[name] = end.value
                    continue
                if isinstance(wanted, SecureStep):
                    steps[name] = wanted
                else:
                    self._awaited[name] = set(wanted)
                if len(steps) == len(coroutines):
                    answers, steps = self._compute({name: steps[name] for name in coroutines}), {}
                    self._ready.extend(coroutines)
        finally:
            for coroutine in coroutines.values():
                coroutine.close()
        assert len(results) == len(coroutines), f"deadlock: {self._awaited}"
        return {name: results[name] for name in coroutines}

    def _compute(self, steps: Mapping[str, SecureStep]) -> dict[str, Any]:
        assert self._secure is not None
        done = self._secure.run_together(steps)
        for name, (_, sizes) in done.items():
            link = self.links[name]
            link.sent += [
                Sent(to, link.round, "stream", size, steps[name].about)
                for to, size in sizes.items()
            ]
        return {name: answer for name, (answer, _) in done.items()}


@dataclass
class Simulation:
    """A study on several parties' tables. The order of `tables` is the order of the ring."""

    tables: Mapping[str, Table | Matrix]
    study: Study
    listener: Listener = field(default_factory=Listener)
    keeps: bool = False
    secure: Secure | None = None

    def __post_init__(self) -> None:
        self.network = Network(list(self.tables), self.keeps, self.secure)
        warn, names = self.listener.warn, list(self.tables)
        self._held = {
            name: hold_any(table, self.study, warn) for name, table in self.tables.items()
        }
        self.holdings = {
            n: own.holding if isinstance(own, Keyed) else own for n, own in self._held.items()
        }
        self.parties = {
            name: make_party(names, self.study, link, self.listener)
            for name, link in self.network.links.items()
        }
        for party in self.parties.values():
            party.forecaster = self.secure.forecaster if self.secure else None

    def play(self, part: Callable[[Party, Any], Coroutine[Any, Any, T]]) -> dict[str, T]:
        """Have every party play `part` on its own table."""
        parts = {name: part(party, self._held[name]) for name, party in self.parties.items()}
        return self.network.drive(parts)

    def run(self, crew: Crew = HOME, looks_locally: bool = True) -> dict[str, Result]:
        for party in self.parties.values():
            party.crew, party.looks_locally = crew, looks_locally
        if self.study.vertical:
            return self.play(run_any)
        self.agreed = self.play(prepare)
        rest = {name: carry_on(party, self.agreed[name]) for name, party in self.parties.items()}
        return self.network.drive(rest)

    @property
    def logs(self) -> dict[str, list[Sent]]:
        return {name: link.sent for name, link in self.network.links.items()}
