"""A simulated study with all that each role received, and one attacker's view of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from unpooled.audit.results.sites import Scale, Site, Sites, label_of
from unpooled.errors import InputError, PrivacyError
from unpooled.listener import Listener
from unpooled.models.family import JointScores
from unpooled.models.model import Model
from unpooled.models.registry import family_of
from unpooled.mpc.builtin.dealer import Dealer
from unpooled.mpc.channel import Channel
from unpooled.mpc.job import Program
from unpooled.mpc.opened import Opening
from unpooled.mpc.secret import Secret
from unpooled.protocols.agreement import Names
from unpooled.protocols.party import ROUNDS_EACH, Party
from unpooled.protocols.secure import SecureStep, dismiss_helper
from unpooled.runs.analyses import OwnTables
from unpooled.runs.leave_party_out import study_for_refit
from unpooled.runs.log import Sent
from unpooled.runs.protocol import begin, finish, rows_of
from unpooled.runs.result import Failed, Result, with_whole_model
from unpooled.runs.simulation import Simulation, StudySimulation, play_role
from unpooled.schema.conformance import as_declared
from unpooled.schema.folds import held_out
from unpooled.schema.party_table import PartyTable
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.tables.table import Matrix, Table

Tables = Mapping[str, Table | Matrix]

ONLY = ""  # the name of an analysis that is not part of a study file


class Watched(NamedTuple):
    """One job as the helper saw it."""

    program: Program
    decisions: list[tuple[Opening, Any]]


@dataclass
class Analysis:
    """A result, with the rows that it rests on."""

    name: str
    model: Model
    sites: dict[str, Site]
    outcome: Result | None = None  # the first party's
    scores: dict[str, JointScores] = field(default_factory=dict)  # by the party that got them
    refits: list["Analysis"] = field(default_factory=list)  # the models without one party
    _scales: dict[str, Scale] = field(default_factory=dict)

    def scale(self, column: str) -> Scale:
        if column not in self._scales:
            holders = Sites([site for site in self.sites.values() if site.has(column)])
            self._scales[column] = Scale.of(holders.cells(column))
        return self._scales[column]

    def held_by(self, parties: Sequence[str]) -> Sites:
        return Sites([self.sites[party] for party in parties])


@dataclass(frozen=True)
class Seen:
    """What one attacker has of one analysis."""

    name: str
    model: Model
    own: Sites
    scale: Callable[[str], Scale]
    granted: Sites  # the others' rows less their labels, for a recovery with side knowledge
    scores: JointScores | None
    names: Mapping[str, Names]  # what each of the others named
    refits: Sequence["Seen"]
    watched: Sequence[Watched] = ()  # if the attacker is the helper

    @property
    def label(self) -> str:
        return label_of(self.model)

    @property
    def outsiders(self) -> int:
        return self.model.training.rows - len(self.own)

    @property
    def few(self) -> int:
        """A count under this is small, whether or not the study lowered `min_count`."""
        return max(self.model.study.min_count, Study().min_count)


class StudyRun:
    """One simulation of an analysis or a study file. An analysis that fails has no result."""

    def __init__(self, tables: Tables, plan: Study | StudyFile, listener: Listener) -> None:
        self.parties, self.failures = list(tables), dict[str, Failed]()
        self.analyses: dict[str, Analysis] = {}
        self.helper: str | None = None
        self.logs: Mapping[str, Sequence[Sent]] = {}
        self.roles: tuple[str, ...] = ()  # of the secure engine
        self._watched: dict[str, list[Watched]] = {}
        self._names: dict[str, dict[str, Names]] = {}
        self._tables = tables
        if isinstance(plan, StudyFile):
            self._tables = {k: as_declared(table, plan.dictionary) for k, table in tables.items()}
            self._play_all(StudySimulation(tables, plan, listener, keeps=True))
            return
        try:
            simulation = self._watching(Simulation(tables, plan, listener, keeps=True), [ONLY])
            results = simulation.run(looks_locally=False)
        except (InputError, PrivacyError) as error:
            self.failures[ONLY] = Failed.of(error)
            return
        self._note_messages(simulation)
        self._add(ONLY, results, simulation.party_tables)

    def seen_by(self, members: Sequence[str], analysis: Analysis) -> Seen:
        others = [party for party in self.parties if party not in members]
        named = self._names.get(analysis.name, {})
        return Seen(
            analysis.name,
            analysis.model,
            analysis.held_by([party for party in members if party in self.parties]),
            analysis.scale,
            replace(analysis.held_by(others), withheld=label_of(analysis.model)),
            next((analysis.scores[party] for party in members if party in analysis.scores), None),
            {party: named[party] for party in others if party in named},
            [self.seen_by(members, refit) for refit in analysis.refits],
            self._watched.get(analysis.name, ()) if self.helper in members else (),
        )

    def outside(self, members: Sequence[str]) -> dict[str, Sites]:
        """Return the others' rows in each analysis, which serve only to mark the claims."""
        others = [party for party in self.parties if party not in members]
        every = [one for own in self.analyses.values() for one in (own, *own.refits)]
        return {analysis.name: analysis.held_by(others) for analysis in every}

    def _play_all(self, simulation: StudySimulation) -> None:
        self._watching(simulation, [ONLY, *simulation.study_file.analyses])
        results = simulation.run_all(looks_locally=False)
        self._note_messages(simulation)
        self.failures = results[self.parties[0]].failures
        held = cast(dict[str, OwnTables], simulation.party_tables)
        for name in results[self.parties[0]].results:
            of_each = {party: own.results[name] for party, own in results.items()}
            self._add(name, of_each, {party: rows_of(own[name]) for party, own in held.items()})

    def _add(self, name: str, results: Mapping[str, Result], held: dict[str, PartyTable]) -> None:
        model = (first := with_whole_model(results.values())).model
        study, sites = model.study, {}
        for party, rows in held.items():
            share = 0.0 if study.vertical else study.holdout or 0.0
            sites[party] = Site(party, rows.keep(~held_out(rows.n_rows, share, study.seed)), model)
        scores = {party: own.scores for party, own in results.items() if own.scores}
        self.analyses[name] = Analysis(
            name, model, sites, first, scores, [*self._refits(name, model)]
        )

    def _refits(self, name: str, model: Model) -> Iterator[Analysis]:
        """Train again each model that `--leave-party-out` opened, since no result keeps them."""
        for absent in model.evidence.by_party or ():

            async def part(party: Party[Any], table: PartyTable, absent: str = absent) -> Site:
                agreed = await begin(party, table)
                rows = agreed.local.keep(np.full(table.n_rows, party.name != absent))
                fitted = await family_of(party.study).fit(party, agreed._replace(local=rows))
                dismiss_helper(party)
                return Site(party.name, rows, (await finish(party, fitted)).model)

            sites = Simulation(self._tables, study_for_refit(model.study)).play(part)
            yield Analysis(f"{name} without {absent}", sites[absent].model, sites)

    def _note_messages(self, simulation: Simulation) -> None:
        """Keep the logs, and what each party named. It tells every other party the same."""
        self.logs, first = simulation.logs, simulation.parties[self.parties[0]]
        self.roles = first.roles if first.study.privacy.uses_engine else ()
        for party in self.parties:
            released = simulation.network.links[party].records.get((0, "names"))
            named = released.value if released else {}
            for name, names in ({ONLY: named} if isinstance(named, Names) else named).items():
                self._names.setdefault(name, {})[party] = names

    def _watching(self, simulation: Simulation, blocks: Sequence[str]) -> Simulation:
        """Note what a helper is shown. `blocks` names each block of rounds."""
        self.helper = simulation.helper

        def play(channel: Channel, step: SecureStep, progress: Callable[[int], None]) -> bytes:
            if channel.name != self.helper:
                return play_role(channel, step, progress)
            watched = {job.round: Watched(job.program, []) for job in step.job.parts}
            for round_, seen in watched.items():
                name = blocks[min(round_ // ROUNDS_EACH, len(blocks) - 1)]
                self._watched.setdefault(name, []).append(seen)
            return step.job.run_on(_WatchingDealer(channel, watched))

        simulation.network.play_role = play
        return simulation


class _WatchingDealer(Dealer):
    def __init__(self, channel: Channel, watched: Mapping[int, Watched]) -> None:
        super().__init__(channel)
        self._watched = watched  # by the round of the job

    def decide(self, opening: Opening, flags: Secret) -> Any:
        assert self.opened.permit is not None
        decisions = self._watched[self.opened.permit.round].decisions
        decisions.append((opening, seen := super().decide(opening, flags)))
        return seen


def with_min_count(plan: Study | StudyFile, min_count: int) -> Study | StudyFile:
    if isinstance(plan, Study):
        return msgspec.structs.replace(plan, min_count=min_count)
    analyses = {
        name: msgspec.structs.replace(study, min_count=min_count)
        for name, study in plan.analyses.items()
    }
    return replace(plan, analyses=analyses)
