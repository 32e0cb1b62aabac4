"""The options that studies of every family share."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import msgspec

from unpooled.errors import InputError
from unpooled.formula.conditions import columns_tested, parse_condition
from unpooled.formula.nodes import Expression, columns_in
from unpooled.formula.syntax import parse_offset
from unpooled.formula.terms import Formula, parse_formula
from unpooled.study.dictionary import Entry
from unpooled.study.options import FROM_ZERO, About, Rule, options_of
from unpooled.study.privacy import Privacy

EstimatorType = Literal["classifier", "regressor", "outlier_detector", "survival", "description"]

MAX_PARTIES = 256
USUAL_TOL = 1e-4
USUAL_BANDS = 10
PARTY = "party"  # stands for each party's name, unless a column has this name

_DP: Rule = (lambda study: study.privacy.adds_noise, "--privacy dp")
_VERTICAL: Rule = (lambda study: study.vertical, "--vertical")
NO_NOISE: Rule = (lambda study: not study.privacy.adds_noise, "any --privacy but dp")
EXACT_ROWS: Rule = (
    lambda study: not (study.privacy.adds_noise or study.vertical),
    "any --privacy but dp, and no --vertical",
)


def _usable_weights(value: str | dict[str, float]) -> bool:
    weights = [] if isinstance(value, str) else list(value.values())
    return all(0 <= weight <= 1e12 for weight in weights) and (len(weights) < 2 or any(weights))


class FrozenModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The model with which a run scores, instead of training one."""

    file: str  # its name where the plan was written
    seal: str


class Study(msgspec.Struct, frozen=True, kw_only=True):
    """Every choice that shapes a model. A family's `make_study` builds one and checks it."""

    # fmt: off
    label: Annotated[str | None, About("text", "The column to predict.", metavar="COLUMN")] = None
    model: Annotated[str, About("text", "What to fit.")] = "svm"
    formula: Annotated[str | None, About(
        "text", 'Instead of --label and --features, as in "y ~ age + arm * sex".',
    )] = None
    reference: Annotated[dict[str, str], About(
        "pairs", "The level that a column's others are measured against.", only=NO_NOISE,
        selective=True,
    )] = {}
    where: Annotated[str | None, About(
        "text", "The rows to use, as in \"age >= 65 and arm == 'T'\".", only=EXACT_ROWS,
        metavar="CONDITION",
    )] = None
    weights: Annotated[str | None, About(
        "text", "The column of each row's weight.", selective=True, only=EXACT_ROWS,
        metavar="COLUMN",
    )] = None
    offset: Annotated[str | None, About(
        "text", 'A term whose coefficient is 1, as in "log(years)".', selective=True,
        only=NO_NOISE, metavar="TERM",
    )] = None
    privacy: Annotated[Privacy, About(
        tuple(map(str, Privacy)), "How much the other parties may learn; mpc opens the least.",
    )] = Privacy.MPC
    dp_epsilon: Annotated[float | None, About(
        "number", "Privacy budget of the whole run, for every row.",
        only=_DP, valid=(lambda value: 1e-3 <= value <= 100, "between 0.001 and 100"),
    )] = None
    dp_delta: Annotated[float, About(
        "number", "Chance that the privacy budget is exceeded.",
        only=_DP, valid=(lambda value: 1e-15 <= value <= 0.01, "between 1e-15 and 0.01"),
    )] = 1e-5
    tol: Annotated[float, About(
        "number", "Relative gap at which to stop; 0 runs every round.",
        selective=True, valid=FROM_ZERO,
    )] = USUAL_TOL
    max_rounds: Annotated[int, About(
        "integer", "Most rounds; relays and dp have their own defaults.",
        selective=True, valid=(lambda value: 1 <= value <= 1_000_000, "between 1 and 1000000"),
    )] = 500
    class_weight: Annotated[Literal["balanced"] | dict[str, float] | None, About(
        ("balanced",), "Give every class the same total weight.", selective=True,
        valid=(_usable_weights, "balanced, or weights from 0 to 1e12 that are not all 0"),
    )] = None
    seed: Annotated[int, About(
        "integer", "Seeds shuffling and Fourier features; never masks or noise.",
        valid=(lambda value: 0 <= value < 2**32, "between 0 and 4294967295"),
    )] = 0
    features: Annotated[tuple[str, ...], About("names", "Use only these columns.")] = ()
    drop: Annotated[tuple[str, ...], About("names", "Leave these columns out.")] = ()
    categorical: Annotated[tuple[str, ...], About("names", "Columns whose numbers are codes.")] = ()
    columns: Annotated[tuple[str, ...], About(
        "names", "Column names, for files without a header.",
    )] = ()
    positive: Annotated[tuple[str, ...], About(
        "names", "The label values that make the positive class.", selective=True, metavar="V,W",
    )] = ()
    missing: Annotated[Literal["mean", "drop"], About(
        ("mean", "drop"), "Fill a missing number with the mean, or drop its row.",
    )] = "mean"
    min_count: Annotated[int, About(
        "integer", "The fewest rows that a name or figure may rest on; 1 checks nothing.",
        valid=(lambda value: 1 <= value <= 10**12, "1 or more, at most 1e12"),
    )] = 5
    bounds: Annotated[dict[str, tuple[float, float]], About(
        "bounds", "A column's range, declared in advance; values are clipped to it.",
        valid=(lambda value: all(-math.inf < a < b < math.inf for a, b in value.values()),
               "finite, with LOW below HIGH"),
    )] = {}
    levels: Annotated[dict[str, tuple[str, ...]], About(
        "levels", "A column's levels, or the label's classes, declared in advance.",
        valid=(lambda value: all(value.values()), "at least one level for each column"),
    )] = {}
    holdout: Annotated[float | None, About(
        "number", "Share of each party's rows kept out, for joint metrics.", selective=True,
        metavar="FRACTION", valid=(lambda value: 0 < value <= 0.9, "above 0, at most 0.9"),
    )] = None
    cv: Annotated[int | None, About(
        "integer", "Pick alpha by this many folds, made inside each party.", selective=True,
        metavar="K", valid=(lambda value: 2 <= value <= 20, "between 2 and 20"),
    )] = None
    leave_party_out: Annotated[bool, About(
        "switch", "Also train without each party in turn, and measure on its rows.", selective=True,
        only=(lambda study: study.privacy in (Privacy.MPC, Privacy.BASIC) and not study.vertical,
              "--privacy mpc or basic, and no --vertical"),
    )] = False
    intervals: Annotated[bool, About(
        "toggle", "Standard errors and confidence intervals.", selective=True,
    )] = False
    compute: Annotated[tuple[str, ...], About(
        "names", "The three that compute for all; two, beside a helper.", metavar="A,B,C",
        only=(lambda study: study.privacy.uses_engine, "--privacy mpc"),
        valid=(lambda value: len(value) in (2, 3), "three names, or two beside a helper"),
    )] = ()
    engine: Annotated[Literal["builtin", "spu"] | None, About(
        ("builtin", "spu"), "The secure engine; spu is for two parties with large tables.",
        only=(lambda study: study.privacy.uses_engine, "--privacy mpc"),
    )] = None
    vertical: Annotated[bool, About(
        "switch", "The parties hold different columns of the same people.", selective=True,
        only=(lambda study: study.privacy.uses_engine, "--privacy mpc, which it implies"),
    )] = False
    id: Annotated[str | None, About(
        "text", "The column by which rows are matched.", only=_VERTICAL, metavar="COLUMN",
    )] = None
    reveal_matches: Annotated[bool, About(
        "switch", "Match the ids with no helper, and show every party the shared ones.",
        only=_VERTICAL,
    )] = False
    joint_scoring: Annotated[bool, About(
        "switch", "Give the label's holder predictions for unlabelled ids.", only=_VERTICAL,
    )] = False
    bands: Annotated[int | None, About(
        "integer", f"Joint scoring gives one of this many bands, {USUAL_BANDS} unless given.",
        only=_VERTICAL, metavar="N",
        valid=(lambda value: 2 <= value <= 100, "between 2 and 100"),
    )] = None
    # fmt: on

    # These come from the model's family.
    estimator_type: EstimatorType = "classifier"
    takes: frozenset[str] = frozenset()
    # Plans before version 3, and study files of version 1, order levels and classes by alphabet.
    by_alphabet: bool = False
    is_part: bool = False  # whether it has been cut down to one party's share of split columns
    frozen: FrozenModel | None = None
    # These come from the study file, if there is one.
    title: str = ""
    dictionary: dict[str, Entry] = {}  # with the derived columns, and with labels and units

    @property
    def classifies(self) -> bool:
        return self.estimator_type == "classifier"

    @property
    def regresses(self) -> bool:
        return self.estimator_type == "regressor"

    @property
    def supervised(self) -> bool:
        return self.estimator_type not in ("outlier_detector", "description")

    @property
    def needs_event(self) -> bool:
        """Whether this is a regression, whose conclusion depends on which outcome is the event."""
        return False

    @property
    def duration(self) -> str | None:
        """Of a survival model, the column of times."""
        return None

    @property
    def checks_disclosure(self) -> bool:
        """Whether every figure is judged in secret before it is opened."""
        return self.privacy.uses_engine and self.min_count > 1

    @property
    def hides_matches(self) -> bool:
        return self.vertical and not self.reveal_matches

    @property
    def scores_jointly(self) -> bool:
        return self.vertical and (self.joint_scoring or self.holdout is not None)

    @property
    def gives_exact_scores(self) -> bool:
        """Whether the label's holder gets each joint score itself, and not only its band."""
        return self.scores_jointly and not self.has_bands

    @property
    def has_bands(self) -> bool:
        """Whether training on split columns ends by dividing the scores into bands."""
        return self.vertical and (self.checks_disclosure or self.bands is not None)

    @property
    def band_count(self) -> int:
        return self.bands or USUAL_BANDS

    @property
    def parsed_formula(self) -> Formula | None:
        if self.formula is None:
            return None
        whole = parse_formula(self.formula)
        return whole.part(self.features, self.label is not None) if self.is_part else whole

    @property
    def parsed_offset(self) -> Expression | None:
        return None if self.offset is None else parse_offset(self.offset)

    @property
    def named_columns(self) -> dict[str, tuple[str, ...]]:
        """By flag, the columns that each row must fill, and that are features only if asked for."""
        offset = () if self.parsed_offset is None else columns_in(self.parsed_offset)
        return {"--weights": tuple(filter(None, [self.weights])), "--offset": offset}

    @property
    def grouping(self) -> tuple[str, ...]:
        """The columns whose cells name groups of rows, and so are read as they are written."""
        return ()

    @property
    def tested_columns(self) -> tuple[str, ...]:
        return () if self.where is None else columns_tested(parse_condition(self.where))

    @property
    def used_columns(self) -> tuple[str, ...]:
        """All that the study names. With no `features` it uses the rest of the table too."""
        named = (name for names in self.named_columns.values() for name in names)
        names = (self.label, *self.features, *named, *self.grouping, *self.tested_columns)
        return tuple(dict.fromkeys(filter(None, names)))

    @property
    def how_to_drop(self) -> str:
        """To follow "Leave it out"."""
        return "of --formula" if self.formula else "with --drop"

    @property
    def separation(self) -> str:
        """To be followed by "by" and a column."""
        return "The classes are separated" if self.classifies else "The events are separated"

    def fits(self, name: str) -> bool:
        """Whether an option bears on this study."""
        about = options_of(type(self))[name].about
        return (name in self.takes or not about.selective) and about.only[0](self)

    def settings(self) -> dict[str, Any]:
        """The options that bear on this study; `make_study` gives the study back from them."""
        values = {name: getattr(self, name) for name in options_of(type(self)) if self.fits(name)}
        values |= {"privacy": str(self.privacy), "leave_party_out": self.leave_party_out or None}
        if self.formula is not None:
            values |= {"label": None, "features": None}
        return {name: value for name, value in values.items() if value not in (None, (), {})}

    def with_engine(self) -> Self:
        """Settle the engine, which is the built-in one unless another is named."""
        if self.engine or not self.privacy.uses_engine:
            return self
        return msgspec.structs.replace(self, engine="builtin")

    def roles(self, parties: Sequence[str], helper: str | None) -> tuple[str, ...]:
        """Those who run the secure engine, its leader first."""
        chosen = self.compute or parties[: 2 if helper else 3]
        return (*(name for name in parties if name in chosen), *filter(None, [helper]))

    def check_parties(self, names: Sequence[str], has_helper: bool) -> None:
        """Refuse parties that secure computation cannot serve."""
        if self.privacy.uses_engine and len(names) < 2:
            raise InputError("Secure computation needs two parties or more. Give a file for each.")
        if self.engine == "spu" and len(names) > 2:
            raise InputError(
                f"--engine spu serves two parties, and there are {len(names)}. Leave the engine "
                "out: the built-in one is faster, and needs nothing installed."
            )
        if self.hides_matches and not has_helper:
            raise InputError(
                "To keep secret which ids are shared, --vertical needs a helper that holds no "
                "table. Give plan --helper NAME.pub, and leave out --no-helper and --engine spu. "
                "Or pass --reveal-matches, and every party learns the shared ids."
            )
        count, word = (2, "two") if has_helper else (3, "three")
        if self.compute and not len(self.compute) == len(set(self.compute) & set(names)) == count:
            raise InputError(f"--compute must name {word} of the parties: {', '.join(names)}.")
