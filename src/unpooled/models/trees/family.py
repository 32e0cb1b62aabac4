"""The three kinds of tree model."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import msgspec

from unpooled.evidence import Training
from unpooled.models.family import Baselines, Family, FittedModel
from unpooled.models.model import Model
from unpooled.models.trees.baselines import TreeBaselines
from unpooled.models.trees.boosting.start import check_labels
from unpooled.models.trees.fit import fit_trees
from unpooled.models.trees.forecast import PAIR_BYTES_A_COLUMN, pair_traffic
from unpooled.models.trees.openings import tree_openings
from unpooled.models.trees.options import MAX_BOOSTED_DEPTH, SPLIT_COLUMN_BINS, TreeStudy
from unpooled.models.trees.predictor import TreePredictor
from unpooled.models.trees.split_columns.fit import fit_split_columns
from unpooled.mpc.opened import Opening
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.party_table import PartyTable
from unpooled.stats.links import IDENTITY, LOGIT
from unpooled.study.base import EstimatorType
from unpooled.study.options import options_of
from unpooled.study.privacy import Privacy
from unpooled.text import counted

BOOSTED_DEFAULTS = {"min_leaf": 20, "max_depth": 5}

_BOOSTING = ("trees", "learning_rate", "alpha", "cv", "patience", "weights")
_USUAL_DEPTH = 30  # for the progress bar of a tree that has no limit
_REFUSALS = {
    Privacy.GUARDED: "the guard cannot make a histogram safe, since a row that is alone in its bin "
    "shows there whatever else is withheld",
    Privacy.DP: "the budget would be spread over every depth of every tree, and the noise would "
    "swamp the histograms of all but the first nodes",
}


class TreeFamily(Family[TreeStudy]):
    Options, Predictor = TreeStudy, TreePredictor
    levels: tuple[Privacy, ...] = (Privacy.MPC, Privacy.BASIC)
    one_trip, shares_rows = False, False
    sums: str  # what is added up for each bin

    async def fit(self, party: Party[TreeStudy], table: AgreedTable) -> FittedModel:
        return (await fit_trees(party, table))[0]

    async def fit_split_columns(self, party: Party[TreeStudy], table: KeyedTable) -> FittedModel:
        return await fit_split_columns(party, table, self)

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> TreeStudy:
        bins = {"bins": SPLIT_COLUMN_BINS} if given.get("vertical") else {}
        return super().make_study({**bins, **given}, trained)

    def holds_rows(self, study: TreeStudy) -> bool:
        return study.vertical

    def conflicts(self, study: TreeStudy) -> Iterator[str]:
        if study.vertical and study.columns:
            yield "--vertical needs files with headers. Leave out --columns."
        if reason := _REFUSALS.get(study.privacy):
            yield (
                f"--model {self.name} does not run at --privacy {study.privacy}: {reason}. Leave "
                "out --privacy: secure computation, the default, opens no histogram."
            )
        yield from super().conflicts(study)

    def pair_traffic(self, study: TreeStudy, rows: int, columns: int) -> float:
        """Suppose that every column is a number, and that there are two classes."""
        bins = columns * min(study.bins, max(rows // (4 * study.min_count), 2))
        return columns * PAIR_BYTES_A_COLUMN + pair_traffic(study, rows, bins, 2)

    def lacks(self, flag: str, study: TreeStudy) -> str:
        return "histograms use all cores of one machine" if flag == "--scheduler" else ""

    def method(self, study: TreeStudy) -> str:
        return "histograms added up " + (
            "in secret" if study.privacy.uses_engine else "under masks"
        )

    def releases(self, study: TreeStudy) -> list[str]:
        if study.vertical:
            return [
                f"Up to {study.bins - 1} thresholds for each number: round numbers near its "
                f"quantiles here, with {counted(study.min_count, 'row')} or more between them. And "
                "whether as many rows lack each column.",
                "Secret shares of the bin or level of each cell, and of any labels.",
                "The label's holder gets the whole model. The others get its splits and a salted "
                "hash of it, and no leaf's value.",
            ]
        what = (
            "counts of rows between round numbers, from which the thresholds follow; and for each "
            f"node of a tree, {self.sums} in each bin of each column."
        )
        if not study.privacy.uses_engine:
            return [
                f"In masked sums, which the first party sees: {what} Rows can be worked out from "
                "these. The other parties see the thresholds and the trees."
            ]
        return [
            f"Secret shares of sums, and of no row: {what}",
            f"No leaf's value rests on fewer than {study.min_count:,} rows from outside any one "
            "party, unless on none. But a leaf whose rows are alike tells the label of someone who "
            "is known to be in it."
            if study.checks_disclosure
            else "A leaf can tell the label of someone who is known to be in it, however few its "
            "rows are.",
        ]

    def hidden_or_rounded(self, model: Model) -> Iterator[str]:
        few = f"under {model.study.min_count:,} rows"
        few = f"there were {few}" if model.study.vertical else f"a party had {few} from the others,"
        yield (
            f"Wherever {few} in a bin, a branch or a leaf, those rows did not count. Where that "
            "happened was not opened. A higher --min-leaf makes it rarer."
        )

    def openings(self, study: TreeStudy) -> list[Opening]:
        return tree_openings(study)

    def changes_for(self, level: Privacy, study: TreeStudy) -> list[str]:
        return [] if level in self.levels else super().changes_for(level, study)

    def unfinished(self, study: TreeStudy, training: Training) -> bool:
        return False

    def details(self, model: Model) -> Iterator[str]:
        study = cast(TreeStudy, model.study)
        quantiles = "quantiles at its own party" if study.vertical else "joint quantiles"
        yield (
            f"Each number was cut into at most {study.bins} bins, at round numbers near its "
            f"{quantiles}. No leaf's value rests on fewer than {counted(study.min_count, 'row')}."
        )

    def baselines(
        self, model: Model, tables: Mapping[str, PartyTable], earlier: Baselines | None
    ) -> Baselines:
        return TreeBaselines(model, tables)


class C45(TreeFamily):
    name, estimator_type, link = "tree", "classifier", LOGIT
    takes = frozenset({"confidence", "positive", "holdout", "leave_party_out", "vertical"})
    sums = "the weight of each class"

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> TreeStudy:
        study = super().make_study(given, trained)
        return msgspec.structs.replace(study, max_rounds=study.max_depth or _USUAL_DEPTH)

    def description(self, model: Model) -> str:
        study = cast(TreeStudy, model.study)
        depth = f", a depth of at most {study.max_depth}" if study.max_depth else ""
        return (
            f"a C4.5 decision tree (Quinlan, 1993), with at least {counted(study.min_leaf, 'row')} "
            f"in two branches of each split{depth} and error-based pruning at a confidence of "
            f"{study.confidence:g} without subtree raising,"
        )

    def ending(self, model: Model) -> str:
        (tree,) = cast(TreePredictor, model.predictor).trees
        leaves = sum(node.column is None for node in tree)
        return f"The tree was pruned to {counted(leaves, 'leaf', 'leaves')}."

    def hidden_or_rounded(self, model: Model) -> Iterator[str]:
        yield from super().hidden_or_rounded(model)
        yield (
            "The shares of branches and of classes were rounded to steps of up to four rows, so "
            "those of small leaves are coarse. --min-count 1 gives them to 8 binary digits, with "
            "no protection."
        )


class Boosting(TreeFamily):
    sums = "the rows and their gradients"

    def __init__(self, name: str, estimator_type: EstimatorType) -> None:
        self.name, self.estimator_type = name, estimator_type
        self.link, classes = (
            (LOGIT, {"positive", "class_weight"})
            if estimator_type == "classifier"
            else (IDENTITY, ())
        )
        self.takes = frozenset({*_BOOSTING, "holdout", "leave_party_out", "vertical", *classes})

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> TreeStudy:
        given, option = {**BOOSTED_DEFAULTS, **given}, options_of(TreeStudy)["alpha"]
        alphas = option.each_checked(given.pop("alpha", option.default), trained)
        study, several = super().make_study(given, trained), alphas if len(alphas) > 1 else ()
        return msgspec.structs.replace(
            study, max_rounds=study.trees, alpha=alphas[0], alphas=several
        )

    def conflicts(self, study: TreeStudy) -> Iterator[str]:
        if study.depth > MAX_BOOSTED_DEPTH:
            yield f"--max-depth must be at most {MAX_BOOSTED_DEPTH} for boosting. Lower it."
        if study.patience and (study.vertical or study.cv):
            yield "--patience goes with neither --vertical nor --cv. Let --cv 5 choose the rounds."
        if study.alphas and not study.cv:
            yield "--alpha takes a list only with --cv, which picks one. Pass --cv 5, or one alpha."
        if study.patience and not study.holdout:
            yield "--patience goes by the loss on held-out rows. Pass --holdout too, such as 0.1."
        yield from super().conflicts(study)

    def check_rows(self, party_table: PartyTable, study: TreeStudy) -> None:
        if self.estimator_type == "regressor" and party_table.n_rows and party_table.label:
            check_labels(party_table.label.numbers(), party_table.table.source)

    def releases(self, study: TreeStudy) -> list[str]:
        stop = (
            "For --patience, likewise: each round's held-out loss. All learn when it has stalled."
        )
        folds = (
            f"For --cv, all of that {study.trainings - 1} times more, without one fold each time, "
            "and each round's loss on that fold."
        )
        return [*super().releases(study), *[stop] * bool(study.patience), *[folds] * bool(study.cv)]

    def description(self, model: Model) -> str:
        study, trees = cast(TreeStudy, model.study), cast(TreePredictor, model.predictor).trees
        loss = "log loss" if study.classifies else "squared error"
        alpha = model.evidence.search.alpha if model.evidence.search else study.alpha
        penalty = f", an L2 penalty of {alpha:g}" * bool(alpha)
        return (
            f"{counted(len(trees), 'gradient-boosted tree')} for the {loss}, of depth at most "
            f"{study.depth}, with at least {counted(max(study.min_leaf, study.min_count), 'row')} "
            f"in a leaf{penalty} and a learning rate of {study.learning_rate:g},"
        )

    def details(self, model: Model) -> Iterator[str]:
        yield from super().details(model)
        if model.study.weights:
            yield "Rows were weighted in training, and not in any metric."
        if weights := model.study.class_weight:
            how = "inversely to their sizes" if weights == "balanced" else "as given"
            yield f"Classes were weighted {how}, so the probabilities are not those of the table."
        if model.study.cv:
            yield "Cross-validation chose the number of rounds."
        if cast(TreeStudy, model.study).patience:
            yield "The held-out rows also chose the number of trees, which flatters their metrics."

    def hidden_or_rounded(self, model: Model) -> Iterator[str]:
        yield from super().hidden_or_rounded(model)
        trees, study = cast(TreePredictor, model.predictor).trees, model.study
        values = [node.value[0] for tree in trees for node in tree if node.value]
        zeros = f", which made {values.count(0):,} of {counted(len(values), 'leaf', 'leaves')} 0"
        yield (
            "The start and the leaves were rounded to about four standard errors"
            f"{zeros * bool(values)}. More rows give finer leaves, and --min-count 1 unprotected "
            "ones."
        )
        cut = ["residuals"] * study.regresses + ["weights"] * bool(study.weights)
        if cut:
            low = ", so a label with a long upper tail is predicted a little low" * study.regresses
            yield f"Any extreme {' and '.join(cut)} that only a few rows had were cut off{low}."

    def ending(self, model: Model) -> str:
        predictor, rounds = cast(TreePredictor, model.predictor), model.training.rounds
        if model.training.stopped != "converged":
            return f"Boosting ran for {counted(rounds, 'round')}."
        if model.study.cv:
            return f"Cross-validation ended boosting after {counted(rounds, 'round')}."
        if (kept := len(predictor.trees) // predictor.outputs) == rounds:
            return (
                f"Boosting ended after {counted(rounds, 'round')}, when the disclosure check "
                "rounded every leaf to 0."
            )
        return f"The held-out loss was least after {counted(kept, 'round')}, which were kept."


TREE = C45()
BOOSTED_CLASSIFIER = Boosting("boosted-classifier", "classifier")
BOOSTED_REGRESSOR = Boosting("boosted-regressor", "regressor")
MODELS = (TREE, BOOSTED_CLASSIFIER, BOOSTED_REGRESSOR)
