"""The options of linear models."""

from typing import Annotated, Any, Literal

from unpooled.arrays import Floats
from unpooled.formula.nodes import Spline, Variable
from unpooled.formula.terms import Factor, Formula
from unpooled.models.weighting import Estimand, Propensity, propensity_columns
from unpooled.study.base import EXACT_ROWS, NO_NOISE, Study
from unpooled.study.options import ABOVE_ZERO, FROM_ZERO, About, Rule
from unpooled.study.privacy import Privacy
from unpooled.tables.spelling import name_key
from unpooled.tables.table import Table

MAX_COMPONENTS = 65_536

_RBF: Rule = (lambda study: study.kernel == "rbf", "--kernel rbf")
_OPEN_MODELS: Rule = (
    lambda study: study.privacy in (Privacy.MPC, Privacy.BASIC) and not study.vertical,
    "--privacy mpc or basic, and no --vertical",
)


class LinearStudy(Study, frozen=True, kw_only=True):
    # fmt: off
    solver: Annotated[Literal["lbfgs", "newton", "pegasos", "pegasos-dual"], About(
        ("lbfgs", "newton", "pegasos", "pegasos-dual"),
        "Summed gradients (lbfgs), Hessians too (newton), or a relay.", selective=True,
    )] = "lbfgs"
    alpha: Annotated[float, About(
        "numbers", "Strength of the penalty on the weights; with --cv, a list.", selective=True,
        valid=(lambda value: value == 0 or 1e-30 <= value <= 1e30,
               "a finite number, 0 or between 1e-30 and 1e30"),
    )] = 1e-3
    epsilon: Annotated[float, About(
        "number", "Half-width of the tube in which errors cost nothing.", selective=True,
        valid=FROM_ZERO,
    )] = 0.1
    nu: Annotated[float, About(
        "number", "Share of the training rows to flag as outliers.", selective=True,
        valid=(lambda value: 1e-12 <= value <= 1, "above 0 (1e-12 or more), at most 1"),
    )] = 0.5
    metric: Annotated[str | None, About(
        ("log_loss", "brier", "auc", "accuracy", "hinge_loss", "r2", "rmse", "deviance"),
        "What --cv goes by; the model's own loss if not given.", selective=True,
        only=(lambda study: study.cv is not None, "--cv"),
    )] = None
    l1_ratio: Annotated[float, About(
        "number", "Share of the penalty that is the lasso's; 0 for logistic.", selective=True,
        valid=(lambda value: 0 <= value <= 1, "between 0 and 1"),
    )] = 0.5
    kernel: Annotated[Literal["linear", "rbf"], About(
        ("linear", "rbf"), "The kernel; one-class defaults to rbf.",
    )] = "linear"
    gamma: Annotated[float | None, About(
        "number", "Narrowness of the RBF kernel; 1 / encoded columns if not given.",
        only=_RBF, valid=ABOVE_ZERO,
    )] = None
    components: Annotated[int, About(
        "integer", "Fourier features that stand in for the RBF kernel.", only=_RBF,
        valid=(lambda value: 1 <= value <= MAX_COMPONENTS, f"between 1 and {MAX_COMPONENTS}"),
    )] = 1024
    average: Annotated[bool, About(
        "switch", "Return the weights averaged over all steps.", selective=True,
    )] = False
    shuffle: Annotated[bool, About(
        "switch", "Whether a relay shuffles each party's rows before each pass.",
    )] = True
    standardize: Annotated[bool, About(
        "switch", "Whether numbers are put on their joint mean and spread.",
    )] = True
    intercept: Annotated[bool, About(
        "switch", "Whether the model has an intercept.", selective=True,
    )] = True
    errors: Annotated[Literal["model", "robust"] | None, About(
        ("model", "robust"), "Standard errors; robust for poisson and for fractional --weights.",
        selective=True, only=NO_NOISE,
    )] = "model"  # None until the parties know whether all their weights are whole numbers
    cluster: Annotated[str | None, About(
        "text", "Robust errors for rows that share a value of this column within a party.",
        selective=True, only=EXACT_ROWS, metavar="COLUMN",
    )] = None
    subgroups: Annotated[tuple[str, ...], About(
        "names", "Columns, or party, within whose levels the first term's effect is estimated.",
        selective=True, only=_OPEN_MODELS,
    )] = ()
    propensity: Propensity = None
    estimand: Estimand = "ate"
    # fmt: on

    within: str | None = None  # the one of `subgroups` for whose sake this model is fitted
    alphas: tuple[float, ...] = ()  # the list that `alpha` was given as; `alpha` is its first

    @property
    def parsed_formula(self) -> Formula | None:
        """For a subgroup, the first term comes last instead, with an effect `within` each level."""
        formula = super().parsed_formula
        if formula is None or self.within is None:
            return formula
        (first, *others), key = formula.terms, name_key(self.within)
        group = Factor(self.within, (Variable(self.within),))
        others = [term for term in others if [name_key(own.name) for own in term] != [key]]
        return formula._replace(terms=((group,), *others, (group, *first)))

    @property
    def absorbed_terms(self) -> list[str]:
        """The terms that the model allows for without a coefficient."""
        return []

    @property
    def has_splines(self) -> bool:
        factors = self.parsed_formula.factors if self.parsed_formula else ()
        return any(isinstance(factor.expressions[0], Spline) for factor in factors)

    @property
    def used_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().used_columns, *self.subgroups]))

    @property
    def hessian_option(self) -> str:
        """The option for whose sake a Hessian has to be inverted; empty if there is none."""
        if self.intervals:
            return "--intervals"
        return "--solver newton" if self.solver == "newton" else ""

    @property
    def has_leverage_checked(self) -> bool:
        """Whether the disclosure check looks for combinations of terms that single out a row."""
        wanted = self.formula or self.hessian_option or 0 in (self.alpha, *self.alphas)
        return bool(wanted) and self.kernel != "rbf"

    @property
    def how_often(self) -> str:
        """The most rounds, in words."""
        return "once" if self.max_rounds == 1 else f"{self.max_rounds:,} times"

    @property
    def how_to_drop_intervals(self) -> str:
        return "pass --no-intervals" if self.solver == "newton" else "leave out --intervals"

    @property
    def how_to_read_all_rows(self) -> str:
        """How to leave an online learner for a method that fits all rows at once."""
        return "leave out --solver" if "solver" in self.takes else "use --model svm"

    @property
    def needs_event(self) -> bool:
        if not {"positive", "errors"} <= self.takes:
            return False
        return not self.classifies or self.intervals or self.formula is not None

    @property
    def centres(self) -> bool:
        """Whether standardising may move 0. A regression through the origin must keep it."""
        return self.standardize and (
            self.intercept or not (self.formula or self.solver == "newton")
        )

    @property
    def sets_levels_aside(self) -> bool:
        """Whether a level whose outcome never varies leaves the other estimates standing."""
        return self.solver == "newton" and "positive" in self.takes

    @property
    def how_to_penalise(self) -> str:
        unfit = "--errors, --cluster and --intervals" if self.errors == "robust" else "--intervals"
        return f"an --alpha above 0{f' without {unfit}' if self.intervals else ''}"

    @property
    def grouping(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.cluster]))

    @property
    def named_columns(self) -> dict[str, tuple[str, ...]]:
        cluster = tuple(filter(None, [self.cluster]))
        return super().named_columns | {
            "--cluster": cluster,
            "--propensity": propensity_columns(self),
        }

    def row_keys(self, table: Table) -> dict[str, Floats]:
        """Return the numbers by which rows are grouped or ordered, keyed by option name."""
        if self.cluster is None:
            return {}
        return {"cluster": table.require(self.cluster, "--cluster").levels().codes.astype(float)}

    def settings(self) -> dict[str, Any]:
        values = super().settings() | ({"alpha": self.alphas} if self.alphas else {})
        if self.privacy.uses_engine and self.solver == "lbfgs":
            values.pop("solver", None)  # the engine chooses its own optimiser
        return values
