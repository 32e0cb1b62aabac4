"""The scores of split columns, of which each party knows only its own part."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import Opening, Rule
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input, RowInput
from unpooled.mpc.sorting import merged
from unpooled.protocols.secure import Matched

Work: TypeAlias = tuple[Program, dict[str, Input]]  # with one party's inputs

LARGEST_SCORE, SCORE_BITS = 1e18, 60

EXACT_SCORES = Opening(
    "scores",
    "Only if the disclosure check is off and `--bands` is not given: the joint score of each "
    "scored or held-out row, at the label's holder. Less its own part, that is the others' part.",
    Rule("Never opened while the check is on."),
)


class ScoreSum(Program, frozen=True):
    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        return Findings.of(Figure(EXACT_SCORES, joint_scores(inputs)))


class Leads(NamedTuple):
    """Each row's predicted class, and by how much its score leads the next class's."""

    classes: Secret
    leads: Secret


class SecretPart(Protocol):
    """A part of the scores that only the engine can work out, from inputs of every party."""

    @property
    def size(self) -> float:
        """A bound on it, as far as this party knows it."""

    def added(
        self, program: Program, inputs: Mapping[str, Input], name: str, factor: float
    ) -> Work:
        """Have the engine first add so many times this part to the last columns of an input."""


class Part(NamedTuple):
    """What one party adds to the scores of some shared rows."""

    scores: Floats  # what it can work out alone, with a column for each output
    matched: Matched | None
    secret: SecretPart | None = None

    @property
    def size(self) -> float:
        return float(np.abs(self.scores).max(initial=0.0)) + (
            self.secret.size if self.secret else 0
        )

    def work(self, program: Program, inputs: Mapping[str, Input], name: str, factor: float) -> Work:
        """Complete a program whose input of this name has `scores` times the factor in it."""
        check_scores(np.array(self.size))
        if self.secret is None:
            return program, dict(inputs)
        return self.secret.added(program, inputs, name, factor)

    def as_scores(self, program: Program, further: Mapping[str, Input]) -> Work:
        """Complete a program that takes the `joint_scores`."""
        return self.work(
            program, {"scores": RowInput(self.scores, SCORE_BITS), **further}, "scores", 1.0
        )


def check_scores(scores: Floats) -> None:
    if not (np.abs(scores) <= LARGEST_SCORE).all():
        raise InputError(
            f"A score is beyond {LARGEST_SCORE:g}, which secure computation cannot add. "
            "Look for outliers in the rows to be scored."
        )


def joint_scores(inputs: Inputs) -> Secret:
    """Add up the parties' parts."""
    return stack([party["scores"] for party in inputs]).sum(axis=0)


def leads_of(scores: Secret) -> Leads:
    """Return two columns. A single output counts as one class, whose lead is the score itself."""
    rows, outputs = scores.shape
    classes = scores.engine.constant(np.tile(np.arange(outputs), (rows, 1)).T[..., np.newaxis], 0)
    if outputs == 1:
        return Leads(classes[0], scores)
    rising, classes = merged([scores.T[..., np.newaxis], classes], [1] * outputs)
    return Leads(classes[-1], rising[-1] - rising[-2])


def marked(classes: Secret, count: int) -> Secret:
    """Turn a column of classes into a column of zeros and ones for each of `count` classes."""
    if count == 1:
        return 1 - classes
    beyond = classes > np.arange(count - 1)
    return concatenate([0 * classes + 1, beyond], axis=1) - concatenate([beyond, 0 * classes], 1)
