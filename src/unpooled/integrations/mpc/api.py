"""Secure computation from one party's side. Every call blocks, and all parties make it together."""

from collections.abc import Callable, Sequence

from unpooled.arrays import Floats
from unpooled.integrations.mpc.channel import Channel
from unpooled.integrations.mpc.results import Estimate, SecureFit
from unpooled.protocols.task import Task
from unpooled.study import Study

__all__ = ["Estimate", "SecureFit"]


def require_engine() -> None:
    raise NotImplementedError


def default_iterations(study: Study) -> int:
    return 100


def check_range(task: Task) -> None:
    raise NotImplementedError


def estimate(task: Task, parties: int, vertical: bool = False) -> Estimate:
    raise NotImplementedError


def fit_rows(
    channel: Channel, task: Task, computing: Sequence[str], progress: Callable[[int], None]
) -> SecureFit:
    raise NotImplementedError


def intersect(channel: Channel, ids: Sequence[str]) -> list[str]:
    raise NotImplementedError


def fit_columns(
    channel: Channel, task: Task, label_holder: str, progress: Callable[[int], None]
) -> SecureFit:
    raise NotImplementedError


def score_columns(channel: Channel, partial_scores: Floats, label_holder: str) -> Floats | None:
    raise NotImplementedError
