"""Every party in one process. They run the real protocols, and share nothing but encoded bytes."""

from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from unpooled.data.holding import Holding, hold
from unpooled.data.table import Matrix, Table
from unpooled.disclosure import Sent
from unpooled.errors import InputError
from unpooled.listener import Listener
from unpooled.protocols.link import Link, Slot
from unpooled.protocols.party import Party
from unpooled.protocols.run import carry_on, make_party, prepare
from unpooled.result import Result
from unpooled.study import MAX_PARTIES, Study

T = TypeVar("T")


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
    def __init__(self, names: Sequence[str], keeps: bool = False) -> None:
        if len(names) > MAX_PARTIES:
            raise InputError(f"There are {len(names):,} parties, and the limit is {MAX_PARTIES}.")
        self.links = {name: MemoryLink(name, self, keeps) for name in names}
        self._awaited: dict[str, set[Slot]] = {}
        self._ready: deque[str] = deque()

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
        self._ready.extend(coroutines)
        try:
            while self._ready:
                name = self._ready.popleft()
                try:
                    self._awaited[name] = set(coroutines[name].send(None))
                except StopIteration as end:
                    results[name] = end.value
        finally:
            for coroutine in coroutines.values():
                coroutine.close()
        assert len(results) == len(coroutines), f"deadlock: {self._awaited}"
        return {name: results[name] for name in coroutines}


@dataclass
class Simulation:
    """A study on several parties' tables. The order of `tables` is the order of the ring."""

    tables: Mapping[str, Table | Matrix]
    study: Study
    listener: Listener = field(default_factory=Listener)
    keeps: bool = False

    def __post_init__(self) -> None:
        self.network = Network(list(self.tables), self.keeps)
        self.holdings = {
            name: hold(table, self.study, self.listener.warn) for name, table in self.tables.items()
        }
        self.parties = {
            name: make_party(list(self.tables), self.study, link, self.listener)
            for name, link in self.network.links.items()
        }

    def play(self, part: Callable[[Party, Holding], Coroutine[Any, Any, T]]) -> dict[str, T]:
        """Have every party play `part` on its own holding."""
        parts = {name: part(party, self.holdings[name]) for name, party in self.parties.items()}
        return self.network.drive(parts)

    def run(self) -> dict[str, Result]:
        self.agreed = self.play(prepare)
        return self.network.drive(
            {name: carry_on(party, self.agreed[name]) for name, party in self.parties.items()}
        )

    @property
    def logs(self) -> dict[str, list[Sent]]:
        return {name: link.sent for name, link in self.network.links.items()}
