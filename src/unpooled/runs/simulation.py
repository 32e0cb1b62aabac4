"""Every party in one process. They run the real protocols, and share nothing but encoded bytes."""

from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import msgspec

from unpooled.arrays.rows import LOCAL, Executor
from unpooled.errors import InputError, PeerError
from unpooled.listener import Listener, Progress
from unpooled.models.registry import family_of
from unpooled.models.split_model import SplitModel
from unpooled.mpc.channel import Channel
from unpooled.mpc.local import Traffic, run_locally
from unpooled.mpc.opened import Opening
from unpooled.mpc.roles import run_job
from unpooled.mpc.spu.host import require_spu
from unpooled.protocols.helper import take_part_as_helper
from unpooled.protocols.link import GAVE_UP, Link, OrAnyOther, Slot
from unpooled.protocols.party import Party
from unpooled.protocols.secure import SecureStep
from unpooled.runs.analyses import checked_tables, take_part_in_all
from unpooled.runs.log import Sent
from unpooled.runs.openings import openings_of
from unpooled.runs.protocol import checked_table, take_part
from unpooled.runs.result import Failed, Result, StudyResult, with_whole_model
from unpooled.runs.scoring import scoring_table
from unpooled.schema.keyed import KeyedTable
from unpooled.study.base import MAX_PARTIES, Study
from unpooled.study.file import StudyFile
from unpooled.tables.table import Matrix, Table

T = TypeVar("T")


class MemoryLink(Link):
    """With `keeps`, it holds on to all that its party received and recorded, as a journal would."""

    def __init__(self, name: str, network: "Network", keeps: bool) -> None:
        super().__init__(name)
        self.inbox: dict[Slot, bytes] = {}
        self.records: dict[tuple[int, str], Any] = {}
        self.sent: list[Sent] = []
        self.turn = 0  # the longest chain of messages that this party has waited for
        self.turns: dict[Slot, int] = {}  # the place of each unread message in such a chain
        self._network, self._keeps = network, keeps

    def record(self, slot: Slot, kind: type[T], compute: Callable[[], T]) -> T:
        value = compute()
        if self._keeps:
            self.records[slot.round, slot.tag] = value
        return value

    def observe(self, slot: Slot, value: object) -> None:
        self.record(slot, object, lambda: value)

    def _post(self, recipients: Sequence[str], slot: Slot, content: bytes, about: str) -> None:
        for recipient in recipients:
            self.sent.append(Sent(recipient, slot.round, slot.tag, len(content), about))
            self._network.deliver(recipient, slot, content)

    def _holds(self, slot: Slot) -> bool:
        return slot in self.inbox

    def _fetch(self, slot: Slot) -> bytes:
        self.turn = max(self.turn, self.turns.pop(slot, 0))
        return self.inbox[slot] if self._keeps else self.inbox.pop(slot)


def play_role(channel: Channel, step: SecureStep, progress: Callable[[int], None]) -> bytes:
    return run_job(channel, step.job, progress)


class Network:
    def __init__(
        self, names: Sequence[str], keeps: bool = False, listener: Listener | None = None
    ) -> None:
        if len(names) > MAX_PARTIES:
            raise InputError(f"There are {len(names):,} parties, and the limit is {MAX_PARTIES}.")
        self.links = {name: MemoryLink(name, self, keeps) for name in names}
        self._awaited: dict[str, set[Slot]] = {}
        self._wakeful: dict[str, bool] = {}  # whether any message lets a party go on
        self._ready: deque[str] = deque()
        self._listener = listener or Listener()
        self.play_role = play_role  # the audit puts in one that notes what a helper is shown

    @property
    def turns(self) -> int:
        """The longest chain of messages of which each has waited for the one before."""
        return max(link.turn for link in self.links.values())

    def deliver(self, recipient: str, slot: Slot, content: bytes) -> None:
        inbox = self.links[recipient].inbox
        assert slot not in inbox, f"{slot} was filled twice"
        inbox[slot] = content
        self.links[recipient].turns[slot] = self.links[slot.sender].turn + 1
        if awaited := self._awaited.get(recipient):
            awaited.discard(slot)
            if not awaited or slot.tag == GAVE_UP or self._wakeful[recipient]:
                awaited.clear()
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
                if not isinstance(wanted, SecureStep):
                    self._awaited[name] = set(wanted)
                    self._wakeful[name] = isinstance(wanted, OrAnyOther)
                    continue
                steps[name] = wanted
                if steps.keys() >= set(roles := wanted.job.roles):
                    answers |= self._compute({role: steps.pop(role) for role in roles})
                    self._ready.extend(roles)
        finally:
            for coroutine in coroutines.values():
                coroutine.close()
        assert len(results) == len(coroutines), f"deadlock: {self._awaited}"
        return {name: results[name] for name in coroutines}

    def _compute(self, steps: Mapping[str, SecureStep]) -> dict[str, bytes]:
        def play(step: SecureStep, channel: Channel) -> bytes:
            listener = Listener() if step.until else self._listener
            return self.play_role(channel, step, lambda n: listener.progress(Progress(n)))

        traffic = Traffic(turns=max(self.links[name].turn for name in steps))
        answers = run_locally({name: partial(play, step) for name, step in steps.items()}, traffic)
        for name in steps:
            self.links[name].turn = traffic.turns
        for (sender, to), size in sorted(traffic.sizes.items()):
            step = steps[sender]
            self.links[sender].sent.append(Sent(to, step.round, "stream", size, step.about))
        return answers


@dataclass
class Simulation:
    """A study on several parties' tables. The order of `tables` is the order of the ring."""

    tables: Mapping[str, Table | Matrix]
    study: Study
    listener: Listener = field(default_factory=Listener)
    keeps: bool = False
    plays_helper: bool = True  # wherever the built-in engine can use one
    frozen: SplitModel | None = None  # the model that the study scores with

    def __post_init__(self) -> None:
        names = list(self.tables)
        if len(names) == 1:
            self.study = _alone(self.study)
        self.study, self.helper = self.study.with_engine(), None
        needs_helper = len(names) == 2 or self.study.hides_matches
        if self.study.engine == "builtin" and needs_helper and self.plays_helper:
            self.helper = next(name for name in ("helper", "dealer", "third") if name not in names)
        if self.study.privacy.uses_engine:
            self.study.check_parties(names, self.helper is not None)
        require_spu(self.study)
        self.network = Network([*names, *filter(None, [self.helper])], self.keeps, self.listener)
        self._held = {name: self._checked(table, name) for name, table in self.tables.items()}
        if self.study.vertical and not self.study.compute:
            self.study = self._with_label_holder_computing()
        self.party_tables = {
            n: own.party_table if isinstance(own, KeyedTable) else own
            for n, own in self._held.items()
        }
        self.parties = {
            name: Party(names, self.study, self.network.links[name], self.listener, self.helper)
            for name in names
        }
        for party in self.parties.values():
            party.openings = self._openings()

    def _with_label_holder_computing(self) -> Study:
        """Only a party that computes can be given scores."""
        chosen = sorted(self.tables, key=lambda name: not self._holds_label(name))[
            : 2 if self.helper else 3
        ]
        if set(chosen) <= set(self.study.roles(list(self.tables), self.helper)):
            return self.study
        return msgspec.structs.replace(self.study, compute=tuple(chosen))

    def _holds_label(self, party: str) -> bool:
        held = self._held[party]
        keyed = held.values() if isinstance(held, Mapping) else [held]
        return any(isinstance(own, KeyedTable) and own.holds_label for own in keyed)

    def _openings(self) -> list[Opening]:
        return openings_of(self.study, len(self.tables))

    def _checked(self, table: Table | Matrix, party: str) -> Any:
        if self.frozen:
            return scoring_table(table, self.study, self.frozen, self.listener.warn, party)
        return checked_table(table, self.study, self.listener.warn, party)

    def play(self, part: Callable[[Party[Any], Any], Coroutine[Any, Any, T]]) -> dict[str, T]:
        """Have every party play `part` on its own table."""
        parts = {name: part(party, self._held[name]) for name, party in self.parties.items()}
        if self.helper:
            helping: Any = take_part_as_helper(
                self.network.links[self.helper], self.study, list(self.tables)
            )
            parts[self.helper] = helping
        results = self.network.drive(parts)
        return {name: results[name] for name in self.parties}

    def run(self, executor: Executor = LOCAL, looks_locally: bool = True) -> dict[str, Result]:
        self._equip(executor, looks_locally)
        return _whole_model_first(self.play(take_part))

    def _equip(self, executor: Executor, looks_locally: bool) -> None:
        for party in self.parties.values():
            party.executor, party.looks_locally = executor, looks_locally
            party.shares_a_terminal = True

    @property
    def logs(self) -> dict[str, list[Sent]]:
        return {name: link.sent for name, link in self.network.links.items()}


def _whole_model_first(results: dict[str, Result]) -> dict[str, Result]:
    """Callers take the model from the first result, and with split columns some lack its leaves."""
    whole = with_whole_model(results.values())
    return dict(sorted(results.items(), key=lambda item: item[1] is not whole))


def _alone(study: Study) -> Study:
    secret = study.privacy.uses_engine and not study.vertical
    return family_of(study).alone(study) if secret else study


class StudySimulation(Simulation):
    """All analyses of a study file."""

    def __init__(
        self,
        tables: Mapping[str, Table | Matrix],
        study_file: StudyFile,
        listener: Listener,
        keeps: bool = False,
        plays_helper: bool = True,
    ) -> None:
        self.study_file = study_file.with_roles(study_file.overall.with_engine())
        if len(tables) == 1:
            analyses = {name: _alone(own) for name, own in study_file.analyses.items()}
            self.study_file = replace(study_file, analyses=analyses)
        super().__init__(tables, self.study_file.overall, listener, keeps, plays_helper)
        if self.study.vertical:
            self.study_file = self.study_file.with_roles(self.study)

    def run_all(
        self, executor: Executor = LOCAL, looks_locally: bool = True
    ) -> dict[str, StudyResult]:
        """Every party is here, so each gets the cause of a failure from the one that saw it."""
        self._equip(executor, looks_locally)
        results = self.play(partial(take_part_in_all, study_file=self.study_file))
        causes: dict[str, Failed] = {}
        for result in results.values():
            for name, failed in result.failures.items():
                if name not in causes or causes[name].exit_code == PeerError.exit_code:
                    causes[name] = failed
        return {party: StudyResult(own.analyses | causes) for party, own in results.items()}

    def _openings(self) -> list[Opening]:
        return []  # each analysis has its own

    def _checked(self, table: Table | Matrix, party: str) -> Any:
        return checked_tables(table, self.study_file, self.listener, party)
