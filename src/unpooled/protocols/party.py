"""One party's place in a run: who the others are, and the ways in which it may speak to them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import msgspec

from unpooled.learners.rows import HOME, Crew
from unpooled.listener import Listener, Progress
from unpooled.privacy.gate import WEIGHED, Gate, Release
from unpooled.privacy.masks import Masks
from unpooled.protocols.link import Link
from unpooled.protocols.task import Task
from unpooled.study import Study

T = TypeVar("T")

MOST_RECORDED = 2**17

# From a task, the number of parties and, if columns are split, their joint width: the expected time
# and traffic of secure computation, in words. It refuses what the engine could not hold.
Forecaster = Callable[[Task, int, int | None], str]


class Party:
    masks: Masks  # set by masked_sum.share_masks
    forecaster: Forecaster | None = None  # set by a host that has the secure engine
    crew: Crew = HOME  # set by a host that has a cluster
    looks_locally = True  # a host that would not show a result's local figures can spare their pass

    def __init__(
        self, names: Sequence[str], study: Study, link: Link, gate: Gate, listener: Listener
    ) -> None:
        self.names, self.study, self.link, self.gate = tuple(names), study, link, gate
        self.listener = listener
        self.name = link.name
        self.index = self.names.index(self.name)
        self.first, self.leads = self.names[0], self.index == 0
        self.others = [name for name in self.names if name != self.name]
        self.history: list[Progress] = []  # of the latest training
        self.has_released = False  # anything beyond the names of its columns

    def report(self, progress: Progress) -> None:
        self.history.append(progress)
        self.listener.progress(progress)

    def release(self, tag: str, kind: type[T], compute: Callable[[], Release[T]]) -> T | None:
        """Put something computed from rows through the gate. None means that it may not leave."""
        stored = cast(Any, Release)[kind]
        fresh: list[Release[T]] = []

        def prepare() -> Release[T]:
            fresh.append(self.gate.prepare(compute()))
            return _lean(fresh[0])

        release: Release[T] = self.link.record(tag, stored, prepare)
        self.has_released |= release.kind != "header"
        if self.gate.withholds and release.kind in WEIGHED and release.row_weights is None:
            admitted = self.gate.admit(fresh[0] if fresh else compute())
        else:
            admitted = self.gate.admit(release)
        return release.value if self.link.record(f"{tag}?", bool, lambda: admitted) else None

    async def exchange(self, tag: str, kind: type[T], own: T, about: str) -> list[T]:
        """Tell everyone `own`, and get what each party told, in the order of the ring."""
        self.link.send(self.others, tag, own, about)
        told = await self.link.receive_all(self.others, tag, kind)
        told.insert(self.index, own)
        return told

    async def announce(self, tag: str, kind: type[T], decided: T | None, about: str) -> T:
        """Everyone gets what the first party has `decided`; the others pass None."""
        if not self.leads:
            return await self.link.receive(self.first, tag, kind)
        message = self.link.record(tag, kind, lambda: cast(T, decided))
        self.link.send(self.others, tag, message, about)
        return message


def _lean(release: Release[T]) -> Release[T]:
    """Very many row weights are cheaper to work out again after a restart than to record."""
    if release.row_weights is None or release.row_weights.size <= MOST_RECORDED:
        return release
    return msgspec.structs.replace(release, row_weights=None)
