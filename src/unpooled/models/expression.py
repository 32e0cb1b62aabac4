"""A model's scores as arithmetic on its columns, or as trees, for export."""

from typing import NamedTuple, TypeAlias

import msgspec

from unpooled.arrays import Floats


class Cosines(NamedTuple):
    """The Fourier features `cos(columns @ frequencies + phases)`."""

    frequencies: Floats
    phases: Floats


class Affine(NamedTuple):
    """The scores `inputs @ weights.T + intercepts`, with a row of weights for each output."""

    weights: Floats
    intercepts: Floats
    inputs: Cosines | None = None  # None: the encoded columns themselves

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return sum(part.size for part in (self.weights, self.intercepts, *(self.inputs or ())))


RAREST = 1e-15  # the probability that stands in for 0, so that every score is finite


class Node(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """A leaf has a `value`. A split has a `column`, and `children` that lie side by side."""

    share: float = 1.0  # of a row at its parent that lacks the parent's column
    column: int | None = None
    threshold: float | None = None  # up to which a number takes the first branch; None: all do
    routes: tuple[int, ...] = ()  # the branch of each level, and then of any other
    children: tuple[int, ...] = ()
    value: tuple[float, ...] = ()


Tree: TypeAlias = tuple[Node, ...]  # the root first


class Forest(NamedTuple):
    """Trees on the table's own columns.

    It is one tree of probabilities, or with a `start` for each output, trees that are added to the
    outputs in turn.
    """

    trees: tuple[Tree, ...]
    start: tuple[float, ...]

    @property
    def size(self) -> int:
        return sum(1 + len(node.value) + len(node.routes) for tree in self.trees for node in tree)


Graph: TypeAlias = Affine | Forest
