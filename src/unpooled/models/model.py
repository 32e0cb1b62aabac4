"""A trained model: its predictor, and how it was made. It holds no rows."""

from dataclasses import dataclass, field
from typing import Any

from unpooled.evidence import Evidence, Training
from unpooled.models.family import Family
from unpooled.models.predictor import Predictor
from unpooled.schema.types import Schema
from unpooled.stats.links import ProbabilityLink
from unpooled.study.base import Study
from unpooled.text import counted, listed

_MANY_CLUSTERS = 30


@dataclass(frozen=True, kw_only=True)
class Model:
    family: Family[Any]
    study: Study
    predictor: Predictor
    training: Training
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def schema(self) -> Schema:
        return self.predictor.schema

    @property
    def method(self) -> str:
        return self.family.method(self.study)

    @property
    def unfinished(self) -> bool:
        return self.family.unfinished(self.study, self.training)

    @property
    def engine(self) -> str | None:
        """The secure engine that made it. A model that names none was made when SPU stood alone."""
        return (self.study.engine or "spu") if self.study.privacy.uses_engine else None

    @property
    def event(self) -> dict[str, str | None] | None:
        """The outcome's column and the value that counts as the event, if the outcome has one."""
        label = self.schema.label
        return None if label.event is None else {"column": label.name, "value": label.event}

    @property
    def event_in_words(self) -> str:
        """The same as text, which is empty if the outcome has no event."""
        label = self.schema.label
        return "" if label.event is None else f"{label.name or 'the label'} = {label.event}"

    @property
    def gives_probabilities(self) -> bool:
        return isinstance(self.family.link, ProbabilityLink)

    @property
    def optimum(self) -> str:
        """What the gap bound is measured against, in words."""
        training = self.training
        uncounted = training.withheld is None and self.study.privacy.has_guard
        partial = uncounted or training.withheld or training.withheld_cells
        return "the optimum on the data trained on" if partial else "the pooled optimum"

    def withholding(self) -> str:
        """What the guards kept back, in words; empty if nothing."""
        counts = {"row": self.training.withheld, "cell": self.training.withheld_cells}
        return " and ".join(counted(count, noun) for noun, count in counts.items() if count)

    def caveats(self) -> list[str]:
        """Why this model needs care, to be said wherever it is shown or used."""
        training, said = self.training, []
        if self.unfinished:
            cause = "a guard" if training.stopped == "guard" else "--max-rounds"
            said.append(
                f"This model is unfinished: {cause} ended its training early, so its "
                "coefficients may be far from the pooled model's, even in sign."
            )
        if withheld := self.withholding():
            said.append(
                f"The guards withheld {withheld} from training, so this model can differ from "
                "that of the whole pooled table."
            )
        if training.separating:
            names = listed(training.separating)
            said.append(
                f"{self.study.separation} by {names}: some rows are predicted perfectly, so "
                "those coefficients have no finite estimate, and their size means nothing."
            )
        if training.unvaried:
            none = "all rows are of one class" if self.study.classifies else "there are no events"
            said.append(
                f"In {listed(training.unvaried)} {none}, so a comparison with such a level has no "
                "finite estimate, and none is shown. The other estimates, the intercept too, are "
                "those of the remaining rows."
            )
        if training.clusters is not None and training.clusters < _MANY_CLUSTERS:
            said.append(
                f"There are only {counted(training.clusters, 'cluster')}. With under "
                f"{_MANY_CLUSTERS}, clustered errors tend to be too small."
            )
        if training.collinear:
            said.append(
                f"There is collinearity among {listed(training.collinear)}, so their coefficients "
                "cannot be told apart, and the fit can fall short of the pooled one. Leave one "
                f"out {self.study.how_to_drop}, centre a column before taking its powers, or use "
                "an --alpha above 0."
            )
        return said

    def suppressed(self) -> list[str]:
        """The encoded columns that rest on too few rows for their figures to be shown."""
        names = self.schema.encoded_names() if self.evidence.rare else []
        return [names[k] for k in self.evidence.rare]

    def suppression(self) -> str:
        """The same, as a table's legend."""
        if not (names := self.suppressed()):
            return ""
        fewest = counted(self.study.min_count, "row")
        return f"Suppressed, as resting on fewer than {fewest}: {listed(names)}."
