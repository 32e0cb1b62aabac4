"""Secure computation from one party's side. Every call blocks, and all parties make it together.

SPU and JAX are loaded only in the engine's own process. `OPENED` lists all that the calls show.
"""

import importlib.util
import platform
import sys
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.integrations.mpc.channel import Channel
from unpooled.integrations.mpc.costs import estimate
from unpooled.integrations.mpc.disclosure import OPENED
from unpooled.integrations.mpc.host import run_job
from unpooled.integrations.mpc.pipe import Done, Job
from unpooled.integrations.mpc.problem import check_range, problem_of
from unpooled.integrations.mpc.results import Estimate, SecureFit
from unpooled.integrations.mpc.training import Trained
from unpooled.protocols.task import Task
from unpooled.wire.codec import decode, encode

__all__ = [
    "OPENED",
    "Estimate",
    "SecureFit",
    "check_range",
    "estimate",
    "fit_columns",
    "fit_rows",
    "intersect",
    "require_engine",
    "score_columns",
]

_LARGEST_SCORE = 1e18


def require_engine() -> None:
    """Say how to get SPU, if it is missing."""
    if importlib.util.find_spec("spu") is not None:
        return
    needs = "Secure computation needs SecretFlow's SPU"
    install = 'pip install ".[mpc]"'
    system = platform.system(), platform.machine()
    if system not in (("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")):
        raise InputError(
            f"{needs}, which runs only on Linux (WSL will do) and on macOS with Apple silicon. "
            f"There, in the clone of unpooled and with Python 3.11, run: {install}"
        )
    if sys.version_info[:2] != (3, 11):
        raise InputError(
            f"{needs}, which runs only on Python 3.11. In the clone of unpooled, run: "
            f"python3.11 -m venv .venv-mpc && .venv-mpc/bin/{install}, "
            "and then use .venv-mpc/bin/unpooled."
        )
    raise InputError(f"{needs}. In the clone of unpooled, run: {install}")


def fit_rows(
    channel: Channel, task: Task, computing: Sequence[str], progress: Callable[[int], None]
) -> SecureFit:
    """Train on all parties' rows. `progress` is told the number of iterations done.

    Two or three parties all compute. Of more, the three in `computing` do.
    """
    names = channel.names
    if len(names) < 2:
        raise InputError("Secure computation needs two parties or more.")
    chosen = names if len(names) <= 3 else tuple(name for name in names if name in computing)
    if len(names) > 3 and len(chosen) != 3:
        raise InputError(f"Name three of the {len(names)} parties to compute for all.")
    return _fit(channel, "rows", task, chosen, chosen[0], progress)


def fit_columns(
    channel: Channel, task: Task, label_holder: str, progress: Callable[[int], None]
) -> SecureFit:
    """Train on all parties' columns of the same rows, which are in the same order at each."""
    _check_split(channel, label_holder)
    if task.study.kernel != "linear":
        raise InputError("Split columns serve only a linear model. Pass --kernel linear.")
    return _fit(channel, "columns", task, channel.names, label_holder, progress)


def intersect(channel: Channel, ids: Sequence[str]) -> list[str]:
    """The ids that every party holds, sorted."""
    _check_split(channel, channel.name)
    distinct = sorted(set(ids))
    content = [id_.encode("utf-8", "surrogatepass") for id_ in distinct]
    done, _ = _call(channel, "intersect", content, channel.names, channel.names[0])
    return [distinct[at] for at in sorted(decode(done.content, list[int]))]


def score_columns(channel: Channel, partial_scores: Floats, label_holder: str) -> Floats | None:
    """The sum of all parties' partial scores, at the label's holder; None at the others."""
    _check_split(channel, label_holder)
    if not (np.abs(partial_scores) <= _LARGEST_SCORE).all():
        raise InputError(
            f"A score is beyond {_LARGEST_SCORE:g}, which secure computation cannot add. "
            "Look for outliers in the rows to be scored."
        )
    holds = channel.name == label_holder
    if not partial_scores.size:
        return np.zeros(partial_scores.shape) if holds else None
    done, _ = _call(channel, "score", partial_scores, channel.names, label_holder)
    return decode(done.content, np.ndarray) if holds else None


def _check_split(channel: Channel, label_holder: str) -> None:
    if len(channel.names) not in (2, 3):
        raise InputError(
            f"Split columns serve two or three parties, and there are {len(channel.names)}."
        )
    if label_holder not in channel.names:
        raise InputError(f'The label\'s holder, "{label_holder}", is not one of the parties.')


def _fit(
    channel: Channel,
    call: Literal["rows", "columns"],
    task: Task,
    computing: tuple[str, ...],
    leader: str,
    progress: Callable[[int], None],
) -> SecureFit:
    check_range(task)
    done, sent = _call(channel, call, problem_of(task, len(computing)), computing, leader, progress)
    trained = decode(done.content, Trained)
    return SecureFit(
        weights=trained.weights,
        iterations=task.study.max_rounds,
        objective=trained.objective,
        gap_bound=trained.gap_bound,
        residual=trained.residual,
        opened=done.opened,
        bytes_sent=sent,
    )


def _call(
    channel: Channel,
    call: Literal["rows", "columns", "intersect", "score"],
    content: object,
    computing: tuple[str, ...],
    leader: str,
    progress: Callable[[int], None] = lambda done: None,
) -> tuple[Done, int]:
    require_engine()
    job = Job(
        call=call,
        name=channel.name,
        names=channel.names,
        computing=computing,
        leader=leader,
        content=encode(content),
    )
    return run_job(channel, job, progress)
