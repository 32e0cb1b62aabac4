"""What a run can show about its model besides its predictor. A model file keeps the joint parts."""

from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import UNSET, UnsetType

Metrics = dict[str, float | None]

Stopped = Literal["converged", "guard", "max_rounds"]

_TIE = 1e-4  # as a share of the best score; training is no more exact than this


class Mechanism(msgspec.Struct, frozen=True):
    """Gaussian noise that each party added `times` times, in terms that an accountant can check."""

    purpose: str
    sensitivity: float  # the most that one row moves the release, in the L2 norm
    sigma: float
    times: int
    threshold: int | None = None  # a text is named only if its noisy count reaches this
    texts_per_row: int | None = None


class Spending(msgspec.Struct, frozen=True):
    """The differential privacy of a run."""

    epsilon: float
    delta: float
    mechanisms: tuple[Mechanism, ...]


class LeftOut(msgspec.Struct, frozen=True):
    """Rows of all parties that the study did not use, each under the first reason it meets."""

    where: int = 0  # they do not meet --where
    label: int = 0  # they have no outcome
    missing: int = 0  # they lack another cell that the study needs
    weight: int = 0  # their weight is 0; this reason comes second


class Training(msgspec.Struct, frozen=True, kw_only=True):
    """How the run went. Every party knows all of it."""

    parties: tuple[str, ...] = ()
    rows: int
    rounds: int = 1
    stopped: Stopped = "converged"
    objective: float | None = None
    gap_bound: float | None = None
    dp: Spending | None = None
    withheld: int | None = None  # rows that the guards kept back in all; None if it was not counted
    withheld_cells: int = 0  # cells that they treated as missing, in columns that are seldom filled
    left_out: LeftOut | None = None  # before the guard; None if it was not counted
    settled: bool | None = None  # whether it met tol, or the usual one if that is 0; None: unknown
    separating: tuple[str, ...] = ()  # the columns whose weights have no limit
    unvaried: tuple[str, ...] = ()  # the levels in which the outcome never varies
    events: int | None = None  # of a survival model
    clusters: int | None = None
    dispersion: float | None = None  # of a negative binomial: the variance is mean + this * mean**2
    collinear: tuple[str, ...] = ()  # the columns whose weights cannot be told apart
    as_pair: bool = False  # whether two parties ran the built-in engine with no helper
    checked: bool = False  # whether the disclosure check judged every figure
    rounded: tuple[str, ...] = ()  # the counts that it rounded: "events", or fields of `LeftOut`


class Bins(msgspec.Struct, frozen=True):
    """Rows in bins of rising score, for a plot. No bin holds fewer than `min_count` rows."""

    rows: tuple[float, ...]
    positives: tuple[float, ...] = ()  # two classes
    fitted: tuple[float, ...] = ()  # each bin's mean log odds, or else mean score or prediction
    residual: tuple[float, ...] = ()  # regression: its mean residual,
    spread: tuple[float, ...] = ()  # and the residuals' standard deviation


class Validation(msgspec.Struct, frozen=True):
    """On all parties' held-out rows together. A metric that rests on too few rows is None."""

    rows: int
    metrics: Metrics
    bins: Bins | None = None


class Search(msgspec.Struct, frozen=True):
    """Cross-validation over alpha."""

    alpha: float  # the one that the model was trained with
    metric: str  # by scikit-learn's convention, in which a higher score is better
    alphas: tuple[float, ...]
    scores: tuple[float, ...]  # the mean over the folds; empty if the guard could not afford them

    @property
    def complete(self) -> bool:
        """Whether the model has the best alpha, and not one that a guard fell back on."""
        scores = dict(zip(self.alphas, self.scores, strict=False))
        return bool(scores) and scores[self.alpha] >= max(self.scores) - 1e-12

    @property
    def tied(self) -> tuple[float, ...]:
        """The other alphas that scored as well as the one that was chosen."""
        scores = dict(zip(self.alphas, self.scores, strict=False))
        own = scores.pop(self.alpha, None)
        if own is None:
            return ()
        return tuple(a for a, score in scores.items() if abs(score - own) <= _TIE * abs(own))


RatioKind = Literal["odds", "rate", "hazard"]


class Ratio(NamedTuple):
    """A figure that is too large for a float is None."""

    kind: RatioKind
    value: float | None
    low: float
    high: float | None


class Estimate(msgspec.Struct, frozen=True):
    """One coefficient in original units, with its 95% confidence interval."""

    name: str
    reference: str | None  # the level that it is measured against
    estimate: float
    standard_error: float
    low: float
    high: float
    p_value: float
    odds_ratio: float | None = None
    odds_low: float | None = None
    odds_high: float | None = None
    rate_ratio: float | UnsetType | None = UNSET
    rate_low: float | UnsetType | None = UNSET
    rate_high: float | UnsetType | None = UNSET
    hazard_ratio: float | UnsetType | None = UNSET
    hazard_low: float | UnsetType | None = UNSET
    hazard_high: float | UnsetType | None = UNSET
    at: str | UnsetType = UNSET  # the values of other columns at which it holds, if not at all
    # Of a level and of its reference, where the disclosure check allows.
    events: int | UnsetType = UNSET
    rows: int | UnsetType = UNSET
    person_time: float | UnsetType = UNSET
    reference_events: int | UnsetType = UNSET
    reference_rows: int | UnsetType = UNSET
    reference_person_time: float | UnsetType = UNSET

    @property
    def caption(self) -> str:
        """Its name, with the values of other columns at which it holds."""
        return f"{self.name} (at {self.at})" if self.at else self.name

    @property
    def ratio(self) -> Ratio | None:
        """The exponential of the estimate, where that means something."""
        for kind in get_args(RatioKind):
            ratio, low, high = (getattr(self, f"{kind}_{end}") for end in ("ratio", "low", "high"))
            if isinstance(low, float):
                return Ratio(kind, ratio, low, high)
        return None


class HypothesisTest(msgspec.Struct, frozen=True):
    """A chi-squared statistic with its degrees of freedom."""

    name: str
    statistic: float
    df: int
    p_value: float


class CurvePoint(msgspec.Struct, frozen=True):
    """The chance of being free of the event at one time, with its 95% confidence interval."""

    time: float
    at_risk: int | None  # None: suppressed
    survival: float
    low: float
    high: float

    def plain(self, group: str | None = None) -> dict[str, Any]:
        return {"group": group, **msgspec.structs.asdict(self)}


class Baseline(msgspec.Struct, frozen=True):
    """The survival of a row that has this `score` in a proportional hazards model."""

    score: float
    points: tuple[CurvePoint, ...]


class SplinePoint(msgspec.Struct, frozen=True):
    value: float
    estimate: float
    standard_error: float
    low: float
    high: float


class SplineCurve(msgspec.Struct, frozen=True):
    """How far a spline term lies, at each value of its column, from where it is at `reference`."""

    term: str
    column: str
    reference: float
    points: tuple[SplinePoint, ...]


class SubgroupEffect(msgspec.Struct, frozen=True):
    level: str
    effect: Estimate


class Heterogeneity(msgspec.Struct, frozen=True):
    """How much an effect differs between the parties, by DerSimonian and Laird's (1986) method."""

    parties: int
    q: float
    i_squared: float
    tau_squared: float
    effect: Estimate  # the random-effects estimate


class Subgroups(msgspec.Struct, frozen=True, kw_only=True):
    """The effect of the first term within the levels of one column."""

    column: str
    effects: tuple[SubgroupEffect, ...] = ()
    lacking: tuple[str, ...] = ()  # the levels for which an effect is missing
    interaction: HypothesisTest | None = None
    heterogeneity: tuple[Heterogeneity, ...] = ()  # of each effect, if the levels are parties
    failure: str = ""  # why there is no effect at all


class Balance(msgspec.Struct, frozen=True):
    """A covariate's standardised difference between the treated and the others."""

    column: str
    level: str | None
    smd_before: float | None  # None: suppressed
    smd_after: float | None


class Weighting(msgspec.Struct, frozen=True):
    """How the rows were weighted by the inverse probability of treatment."""

    treated: str  # the column and the level, in words
    balance: tuple[Balance, ...]
    omitted: tuple[str, ...] = ()  # the thin columns that the propensity model went without


class Evidence(msgspec.Struct, frozen=True):
    validation: Validation | None = None
    search: Search | None = None
    intervals: tuple[Estimate, ...] | None = None
    rare: tuple[int, ...] = ()  # the encoded columns that rest on too few rows to have a figure
    singling: tuple[int, ...] = ()  # those of them that are hidden because one row stands out
    averaged: bool = False  # whether the intercept takes some of them at their mean, and not at 0
    omitted: bool = False  # whether a penalised model left a thin level or flag out of its few rows
    by_party: dict[str, Validation] | None = None  # on each party, of the model made without it
    tests: tuple[HypothesisTest, ...] | None = None  # None: none was tried
    splines: tuple[SplineCurve, ...] = ()
    subgroups: tuple[Subgroups, ...] = ()
    baseline: Baseline | None = None
    weighting: Weighting | None = None

    def plain(self) -> dict[str, list[dict[str, Any]]]:
        """Return the tests, subgroups and curves as flat records, by their keys in JSON."""
        plain, subgroups = msgspec.to_builtins, self.subgroups
        interactions = [own.interaction for own in subgroups if own.interaction]
        found = {
            "tests": plain([*(self.tests or ()), *interactions]),
            "subgroups": [
                {"column": own.column, "level": part.level, **plain(part.effect)}
                for own in subgroups
                for part in own.effects
            ],
            "heterogeneity": [
                {k: v for k, v in plain(part).items() if k != "effect"} | plain(part.effect)
                for own in subgroups
                for part in own.heterogeneity
            ],
            "splines": [
                {"term": own.term, "column": own.column, "reference": own.reference, **plain(point)}
                for own in self.splines
                for point in own.points
            ],
        }
        if self.weighting is not None:
            found["balance"] = plain(list(self.weighting.balance))
        if self.baseline is not None:
            found["curves"] = [point.plain() for point in self.baseline.points]
        return found


class Local(msgspec.Struct, frozen=True):
    """What one party found on its own rows. It is never sent, and is in no model file."""

    rows: int
    held_out: bool  # False: there was no holdout, and these are the training rows
    joint: Metrics
    alone: Metrics | None  # None: the party cannot train alone; empty: not tried
    bins: Bins | None
