"""What to tell the user about how training ended. Nothing here is sent."""

from collections.abc import Iterator

from unpooled.data.text import counted, listed
from unpooled.errors import PrivacyError
from unpooled.privacy.guard import CHOICES
from unpooled.protocols.task import Fit, Task
from unpooled.study import Study


def no_model_error(fit: Fit, study: Study) -> PrivacyError:
    other = "Try --model svm with --solver lbfgs, whose sums mix more rows. " * study.relays
    return PrivacyError(
        f"The guard at {listed(fit.refused_by, quote=False)} refused the very first update, which "
        f"would have singled out a row, so there is no model. {other}{CHOICES}"
    )


def advice_on(fit: Fit, task: Task, parties: int) -> Iterator[str]:
    study, rounds = task.study, counted(fit.rounds, "round")
    if study.model == "svr" and study.alpha * task.shape.score_scale > 0.5:
        yield (
            f"The label's spread is {task.shape.score_scale:.3g}, so --alpha {study.alpha:g} holds "
            f"the weights near zero. Try --alpha {0.001 / task.shape.score_scale:.0e}, or give "
            "the label in larger units."
        )
    unproven = study.model in ("svm", "svr") and (fit.gap_bound is None or fit.gap_bound > 0.02)
    if study.privacy == "mpc" and (unproven or (fit.residual or 0) > 0.05):
        yield (
            f"After {fit.rounds} iterations the weights may still be far from the optimum. "
            "Raise --max-rounds."
        )
    if parties == 2 and study.privacy in ("basic", "guarded"):
        yield (
            "With two parties, each can take its own term from a sum and so learn the other's. "
            "Masks hide a term only among three or more."
        )
    gap = "No bound on its gap to the pooled optimum is proven."
    if fit.gap_bound is not None and fit.gap_bound > 10:
        gap = "It may be far from the pooled optimum."
    elif fit.gap_bound is not None:
        gap = f"Its objective is at most {fit.gap_bound:.2%} above the pooled optimum."
    if fit.stopped == "guard":
        solver = "--solver lbfgs, " if study.solver != "lbfgs" else ""
        alpha = "a larger --alpha, " if study.model not in ("perceptron", "one-class") else ""
        yield (
            f"The guard at {listed(fit.refused_by, quote=False)} ended training after round "
            f"{fit.rounds}, before a release could single out a row. This is the best model so "
            f"far. {gap} For a tighter one, try {solver}{alpha}fewer columns, more rows at that "
            "party, --privacy mpc, or "
            "--privacy basic if `unpooled audit` shows that it is safe enough."
        )
    elif fit.stopped == "max_rounds" and study.tol > 0 and not study.fixed_rounds:
        if study.model == "perceptron":
            cure = "" if study.average else "--average for steadier weights, or "
            yield (
                f"The Perceptron did not settle in {rounds}; it never will unless a "
                f"plane separates the classes. Use {cure}--model svm."
            )
        else:
            faster = ", or use --solver lbfgs, which is far faster" * study.relays
            yield (f"Training did not converge in {rounds}. {gap} Raise --max-rounds{faster}.")
    if study.model == "one-class" and study.kernel == "linear" and study.standardize:
        yield (
            "A linear one-class model parts the rows from the origin, and standardised rows "
            "surround it. Use --kernel rbf, or --no-standardize."
        )
    if study.model == "logistic" and study.alpha == 0 and (fit.objective or 1) < 1e-6:
        yield "A plane separates the classes, so the weights have no limit. Use an --alpha above 0."
