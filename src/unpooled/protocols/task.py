"""What a training protocol is given, and what it gives back."""

from dataclasses import dataclass

import msgspec

from unpooled.arrays import Floats
from unpooled.learners.descent import Shape
from unpooled.learners.objective import Objective, Rows
from unpooled.model import Stopped
from unpooled.study import Study


@dataclass(frozen=True)
class Task:
    study: Study
    objective: Objective
    rows: Rows  # this party's own
    total_rows: int
    shape: Shape
    heaviest_class: float = 1.0  # the largest class weight


class Fit(msgspec.Struct, frozen=True, kw_only=True):
    weights: Floats | None  # None: a guard refused before the first round was complete
    rounds: int
    stopped: Stopped
    objective: float | None = None
    gap_bound: float | None = None
    refused_by: tuple[str, ...] = ()
