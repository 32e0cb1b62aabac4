"""One simulated run, and what each attacker gets out of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from unpooled.audit.differences import guesses_from_differences
from unpooled.audit.knowledge import Guess, Knowledge
from unpooled.audit.marking import Truth, sampled_rows
from unpooled.audit.membership import membership_scores
from unpooled.audit.rare import guesses_from_hessian, guesses_from_rare_columns
from unpooled.audit.view import Stream, hessian, streams
from unpooled.data.holding import Holding
from unpooled.data.table import Matrix, Table
from unpooled.errors import PrivacyError
from unpooled.evaluation.metrics import auc
from unpooled.learners.rows import Rows
from unpooled.listener import Listener
from unpooled.protocols.agreed import Agreed
from unpooled.protocols.party import Party
from unpooled.protocols.run import carry_on, prepare
from unpooled.result import Result
from unpooled.runtime.simulation import MemoryLink, Simulation
from unpooled.study import Study

_WIDEST_MEMBERSHIP = 2500
_FEWEST_TESTED = 10


@dataclass
class Haul:
    """One attacker's guesses, marked."""

    rows: dict[tuple[str, int], Guess] = field(default_factory=dict)  # by holder and row
    labels: set[tuple[str, int]] = field(default_factory=set)
    wrong: list[Guess] = field(default_factory=list)


class Trial:
    def __init__(self, tables: Mapping[str, Table | Matrix], study: Study, listener: Listener):
        self.simulation = Simulation(tables, study, listener, keeps=True)
        self.names = list(tables)

        async def part(party: Party, holding: Holding) -> tuple[Agreed, Result | None]:
            agreed = await prepare(party, holding)
            try:
                return agreed, await carry_on(party, agreed)
            except PrivacyError as error:  # what left before the refusal still has to be audited
                listener.warn(str(error))
                return agreed, None

        self._agreed, self.outcome = self.simulation.play(part)[self.names[0]]
        self.schema = self._agreed.schema
        holdings = self.simulation.holdings
        self.truths = {name: Truth.of(holding, self.schema) for name, holding in holdings.items()}

    def attack(self, members: Sequence[str]) -> Haul:
        own = [self.truths[name] for name in members]
        sample = np.vstack([truth.dense(truth.sample(len(own))) for truth in own])
        knowledge = Knowledge(self.schema, self._agreed.task, sample)
        guesses = []
        for stream in self._streams(members):
            guesses += guesses_from_differences(stream, knowledge)
            guesses += guesses_from_rare_columns(stream, knowledge)
        links = self._links(members)
        if (curved := hessian(links, self.names, self.schema.inputs + 1)) is not None:
            guesses += guesses_from_hessian(curved, links[0].round, knowledge)
        return self._marked(sorted(guesses, key=lambda guess: guess.round), members)

    def membership_auc(self, members: Sequence[str], absent: Mapping[str, Truth]) -> float | None:
        """How well the outsiders' rows can be told from like rows that were kept out of the run."""
        outsiders = [name for name in self.names if name not in members and name in absent]
        seen = self._streams(members)
        if not (outsiders and seen) or self.schema.inputs > _WIDEST_MEMBERSHIP:
            return None
        own = sampled_rows([self.truths[name] for name in members], len(members))
        objective, results = self._agreed.task.objective, []
        for name in outsiders:  # party by party, or differences between sites would pass for a leak
            sides = [
                sampled_rows([side[name]], 3 * len(outsiders)) for side in (self.truths, absent)
            ]
            tested = Rows(
                np.vstack([side.features for side in sides]),
                np.hstack([side.targets for side in sides]),
            )
            scores = np.sum([membership_scores(s, objective, own, tested) for s in seen], axis=0)
            results.append((auc(scores, np.arange(len(tested)) < len(sides[0])), len(sides[1])))
        areas, counts = np.array(results).T
        return float(np.average(areas, weights=counts)) if counts.sum() >= _FEWEST_TESTED else None

    def _streams(self, members: Sequence[str]) -> list[Stream]:
        return streams(self._links(members), self.names, self._agreed.task)

    def _links(self, members: Sequence[str]) -> list[MemoryLink]:
        return [self.simulation.network.links[name] for name in members]

    def _marked(self, guesses: Sequence[Guess], members: Sequence[str]) -> Haul:
        haul = Haul()
        outsiders = {name: truth for name, truth in self.truths.items() if name not in members}
        for guess in guesses:
            if not any(len(truth.matches(guess)) for truth in outsiders.values()):
                haul.wrong.append(guess)
            for name, truth in outsiders.items():
                for row in truth.personal_matches(guess).tolist():
                    haul.rows.setdefault((name, row), guess)
                    if np.isclose(guess.label, truth.labels[row], rtol=1e-5, atol=1e-6):
                        haul.labels.add((name, row))
        return haul
