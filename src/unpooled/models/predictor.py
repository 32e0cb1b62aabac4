"""What a trained model must provide in order to predict, be shown and be stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import msgspec

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.evidence import CurvePoint, Evidence, Training
from unpooled.models.expression import Graph
from unpooled.models.naming import Naming
from unpooled.schema.encode import Warn
from unpooled.schema.types import Schema
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted

NO_PREDICTIONS = "This result is a table, and predicts nothing. Read it with `unpooled show`."


class ResultTable(NamedTuple):
    """Plain values, which the command and the report each lay out."""

    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[object]]
    legend: str = ""
    left: int = 1  # how many columns hold text
    records: Sequence[Mapping[str, object]] = ()  # for CSV, if `rows` are set out for reading
    is_supplement: bool = False  # then `show --out` writes it only if it is asked for

    def columns(self) -> dict[str, list[Any]]:
        """Return the columns to write as CSV, leaving out any that is empty in all records."""
        if not self.records:
            return {head: [row[k] for row in self.rows] for k, head in enumerate(self.heads)}
        names = dict.fromkeys(name for record in self.records for name in record)
        columns = {name: [record.get(name) for record in self.records] for name in names}
        return {name: cells for name, cells in columns.items() if any(v is not None for v in cells)}


class Bars(NamedTuple):
    """A bar chart of what matters most to a model."""

    names: list[str]
    values: list[float]
    axis: str
    caption: str


class SurvivalPlot(NamedTuple):
    """Survival curves, with their numbers at risk."""

    curves: Mapping[str, Sequence[CurvePoint]]  # by the name of the group
    time: str  # the name of the axis
    by: str  # what the groups are levels of
    caption: str


class GroupSize(NamedTuple):
    """One of the groups that a result compares. A count that is suppressed or not made is None."""

    name: str
    rows: int | None
    events: int | None = None
    events_rounded: bool = False


class Branch(NamedTuple):
    """A line in the outline of a tree."""

    depth: int
    condition: str
    prediction: str
    probability: float
    share: float  # of all rows
    is_leaf: bool


class Predictor(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a model that predicts. A subclass need only write `scores`.

    Its fields are stored at the top level of the model file.
    """

    schema: Schema
    predicts: ClassVar[bool] = True  # else its tables and figures are the result

    def scores(self, table: Table | Matrix, study: Study, warn: Warn) -> Floats:
        """Return the scores, with a row for each of the table's and a column for each output.

        There is one output for each class, or just one for a number or for two classes, which is
        above 0 for the second. An outlier's is below 0.
        """
        raise NotImplementedError

    def tables(self, model: "ModelRecord") -> list[ResultTable]:
        """Return the tables that `show` and the report lay out."""
        return []

    def figures(self, model: "ModelRecord") -> dict[str, Any]:
        """Return the figures that `show --json` prints."""
        return {}

    def bars(self, model: "ModelRecord") -> Bars | None:
        return None

    def survival_plot(self, model: "ModelRecord") -> SurvivalPlot | None:
        return None

    def group_sizes(self) -> list[GroupSize]:
        """List the groups that the result compares, if it has any."""
        return []

    def outline(self, model: "ModelRecord") -> list[Branch]:
        """List the branches for the report to draw, if the model is one tree."""
        return []

    def reordered(self, order: Indices) -> Self:
        """Return this classifier with its scores for the classes in this order."""
        raise NotImplementedError

    def graph(self) -> Graph:
        """Return the scores as an expression, which ONNX and SQL both render."""
        if not self.predicts:
            raise InputError(NO_PREDICTIONS)
        raise InputError("This kind of model cannot be exported. Use `unpooled predict`.")

    def stored(self) -> dict[str, Any]:
        """Return plain values to store.

        Raises ValueError, with the reason, if they would not load.
        """
        return dict(msgspec.to_builtins(self))

    @classmethod
    def load(cls, content: Mapping[str, Any]) -> Self:
        """Rebuild it from stored values.

        Raises ValueError or ValidationError if they are damaged.
        """
        return msgspec.convert(content, cls)


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """What a model file holds: a predictor, and how it was made."""

    study: Study
    predictor: Predictor
    training: Training
    evidence: Evidence = field(default_factory=Evidence)
    naming: Naming = field(default_factory=Naming)  # the report sets this; it is never stored

    @property
    def schema(self) -> Schema:
        return self.predictor.schema

    def suppressed(self) -> list[str]:
        """List the encoded columns that rest on too few rows for their figures to be shown."""
        names = self.schema.encoded_names() if self.evidence.rare else []
        return [names[k] for k in self.evidence.rare]

    def suppression(self) -> str:
        """Name the suppressed columns in a table's legend, which is empty if there are none."""
        if not (names := self.suppressed()):
            return ""
        if self.training.checked:
            return f"Suppressed by the disclosure check: {self.naming.listed(names)}."
        fewest = counted(self.study.min_count, "row")
        return f"Suppressed, as resting on fewer than {fewest}: {self.naming.listed(names)}."
