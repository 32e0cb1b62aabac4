"""A trained model: its predictor, and how it was made. It holds no rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Metrics, RatioKind, Training, Weighting
from unpooled.models.naming import Naming
from unpooled.models.predictor import ModelRecord
from unpooled.protocols.validation import metric_notes
from unpooled.schema.types import Schema
from unpooled.stats.links import IDENTITY, LinkFunction, ProbabilityLink
from unpooled.stats.scoring import exact_metrics
from unpooled.stats.tallies import Scored
from unpooled.study.base import Study
from unpooled.text import counted, listed

S = TypeVar("S", bound=Study)

_MANY_CLUSTERS = 30
_MOST_IMBALANCE = 0.1
_LARGEST_SCORE = 700.0  # whose exponential a float holds


class ModelKind(ABC, Generic[S]):
    """What a trained model asks of its family: how to put it in words, and how to measure it."""

    name: str
    link: LinkFunction = IDENTITY  # from the mean, or the classes' probabilities, to the scores
    shares_rows = True  # under `mpc`; else only sums go in, and no party's number of rows shows

    def holds_rows(self, study: S) -> bool:
        """Tell whether the engine holds shares of every row, and not only of sums."""
        return self.shares_rows

    @abstractmethod
    def method(self, study: S) -> str:
        """Say how the model is trained, in a few words."""

    def unfinished(self, study: S, training: Training) -> bool:
        """Tell whether training stopped short of the model that it was heading for."""
        return training.stopped != "converged"

    def description(self, model: "Model") -> str:
        """Say what was fitted, to follow "We fitted" in a methods paragraph."""
        return f"a {self.name} model"

    def ending(self, model: "Model") -> str | None:
        """Say how training ended. An optimiser returns None, since its rounds say that."""
        return None

    def details(self, model: "Model") -> Iterator[str]:
        """Yield further sentences for the methods paragraph."""
        yield from ()

    def ratio(self, study: S) -> RatioKind | None:
        """Say what the exponential of a coefficient is a ratio of, if that means something."""
        return None

    def notes_on_tests(self, model: "Model") -> Iterator[str]:
        """Yield sentences on what the model's tests ask."""
        yield from ()

    def hidden_or_rounded(self, model: "Model") -> Iterator[str]:
        """Yield sentences on what the disclosure check hid or rounded, and on how to get more."""
        yield from ()

    def why_unmeasured(self, study: S) -> str:
        """Say why `measure` does not serve this model. The text is empty if it does."""
        return ""

    def measure(self, scores: Floats, truth: Floats, schema: Schema) -> Metrics:
        """Return the metrics of these rows, for a model that has a label."""
        if classes := len(schema.label.classes):
            return exact_metrics(Scored(scores.T, truth), classes, self.link)
        centre = truth.mean() if self.link is IDENTITY else 0.0
        return exact_metrics(
            Scored(self.link.inverse(scores).T - centre, truth - centre), 0, self.link
        )


@dataclass(frozen=True, kw_only=True)
class Model(ModelRecord):
    """A model's record, with the family that can explain it."""

    family: ModelKind[Any]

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
        """The outcome's column and its event as text, which is empty if it has no event."""
        label = self.schema.label
        name = self.naming.label(label.name) if label.name else "the label"
        return "" if label.event is None else f"{name} = {label.event}"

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

    def risks(self, scores: Floats) -> dict[str, Floats]:
        """Return each row's risk of the event by each time of the baseline, under a column name."""
        if (baseline := self.evidence.baseline) is None:
            return {}
        relative = np.exp(np.minimum(scores[:, 0] - baseline.score, _LARGEST_SCORE))
        return {f"risk_{own.time:.10g}": 1 - own.survival**relative for own in baseline.points}

    def withholding(self) -> str:
        """Say what the guards kept back, or return "" if they kept nothing."""
        counts = {"row": self.training.withheld, "cell": self.training.withheld_cells}
        return " and ".join(counted(count, noun) for noun, count in counts.items() if count)

    def disclosure(self) -> list[str]:
        """Say what the disclosure check hid or rounded. The list is empty if it did not run."""
        if not self.training.checked:
            return []
        return [*self.family.hidden_or_rounded(self), *metric_notes(self.study, self.evidence)]

    def export_caveats(self) -> list[str]:
        """Add to the caveats what `predict` says row by row, which an exported model cannot."""
        if not (self.training.checked and (hidden := self.suppressed())):
            return self.caveats()
        return [
            *self.caveats(),
            f"The disclosure check hid the weight of {listed(hidden)}. Such a level counts as an "
            "unseen one, and any other such term is left out of the predictions.",
        ]

    def caveats(self) -> list[str]:
        """List the reasons why this model needs care, to be said wherever it is shown or used."""
        training, listed_terms, said = self.training, self.naming.listed, []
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
            names = listed_terms(training.separating)
            said.append(
                f"{self.study.separation} by {names}: some rows are predicted perfectly, so "
                "those coefficients have no finite estimate, and their size means nothing."
            )
        if training.unvaried:
            none = "all rows are of one class" if self.study.classifies else "there are no events"
            said.append(
                f"In {listed_terms(training.unvaried)} {none}, so a comparison with such a level "
                "has no finite estimate, and none is shown. The other estimates, the intercept "
                "too, are those of the remaining rows."
            )
        if training.clusters is not None and training.clusters < _MANY_CLUSTERS:
            said.append(
                f"There are only {counted(training.clusters, 'cluster')}. With under "
                f"{_MANY_CLUSTERS}, clustered errors tend to be too small."
            )
        if training.dispersion == 0 and not self.unfinished:
            said.append(
                "The counts show no overdispersion, so the dispersion is 0 and this is Poisson's "
                "fit."
            )
        if weighting := self.evidence.weighting:
            said += _weighting_caveats(weighting, self.naming)
        if training.collinear:
            said.append(
                f"There is collinearity among {listed_terms(training.collinear)}, so their "
                "coefficients cannot be told apart, and the fit can fall short of the pooled one. "
                f"Leave one out {self.study.how_to_drop}, centre a column before taking its "
                "powers, or use an --alpha above 0."
            )
        return said


def _weighting_caveats(weighting: Weighting, naming: Naming) -> Iterator[str]:
    uneven = (own.column for own in weighting.balance if abs(own.smd_after or 0) > _MOST_IMBALANCE)
    if columns := dict.fromkeys(uneven):
        yield (
            f"After weighting, the groups still differ by over {_MOST_IMBALANCE} standard "
            f"deviations in {naming.listed(columns)}. Add terms to --propensity, or try "
            "--estimand overlap."
        )
    if weighting.omitted:
        yield (
            f"The propensity model went without {naming.listed(weighting.omitted)}, which too few "
            "rows hold. Those rows are weighted as if they did not."
        )
