"""Running several parts of a program side by side, each of which stops to see decided bits.

Each part has a thread, but only one runs at a time, until it must wait for a turn. They are resumed
in a fixed order, so every role still asks for the same operations in the same order.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from unpooled.mpc.opened import OpenedValues, Permit
from unpooled.mpc.schedule import Schedule
from unpooled.mpc.secret import RangeTests

T = TypeVar("T")


class _Engine(Protocol):
    """The state of an engine that each strand has for itself."""

    range_tests: RangeTests
    opened: OpenedValues


class _Abandoned(BaseException):
    """Ends a strand because another has failed."""


class _Strand:
    def __init__(self, part: Callable[[], Any], permit: Permit | None) -> None:
        self.can_go_on: Callable[[], bool] = lambda: True
        self.range_tests, self.permit, self.has_ended = RangeTests(), permit, False
        self.result: Any = None
        self._part, self._is_abandoned = part, False
        self._error: BaseException | None = None
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, daemon=True).start()

    def resume(self) -> None:
        """Let it run until it waits or ends, and raise any error that it ends with."""
        self._resumed.release()
        self._paused.acquire()
        if self._error is not None:
            raise self._error

    def abandon(self) -> None:
        self._is_abandoned = True
        self._resumed.release()

    def wait(self, can_go_on: Callable[[], bool]) -> None:
        """Called in the strand's own thread, in place of taking turns."""
        self.can_go_on = can_go_on
        self._paused.release()
        self._sleep()

    def _sleep(self) -> None:
        self._resumed.acquire()
        if self._is_abandoned:
            raise _Abandoned

    def _run(self) -> None:
        try:
            self._sleep()
            self.result = self._part()
        except BaseException as error:
            self._error = error
        self.has_ended = True
        self._paused.release()


def side_by_side(
    engine: _Engine, schedule: Schedule, parts: Sequence[Callable[[], T]], at_once: int
) -> list[T]:
    """Run the parts in the same turns. Each looks only at its own range tests."""
    tests, permit, wait = engine.range_tests, engine.opened.permit, schedule.wait
    strands: list[_Strand] = []
    running: list[_Strand] = []

    def any_can_go_on() -> bool:
        return any(strand.can_go_on() for strand in running)

    try:
        while running or len(strands) < len(parts):
            due = parts[len(strands) :][: at_once - len(running)]
            fresh = [_Strand(part, permit) for part in due]
            strands += fresh
            running += fresh
            wait(any_can_go_on)
            for strand in running:
                if strand.can_go_on():
                    engine.range_tests, schedule.wait = strand.range_tests, strand.wait
                    engine.opened.permit = strand.permit
                    strand.resume()
                    strand.range_tests, strand.permit = engine.range_tests, engine.opened.permit
            running = [strand for strand in running if not strand.has_ended]
    finally:
        engine.range_tests, engine.opened.permit, schedule.wait = tests, permit, wait
        for strand in running:
            strand.abandon()
    for strand in strands:
        tests.margins += strand.range_tests.margins
        tests.failures += strand.range_tests.failures
    return [strand.result for strand in strands]
