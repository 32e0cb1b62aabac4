"""Putting off work that needs messages, so that all independent work shares them.

A program does not wait for an operation. It gets a `Pending` array, and goes on. Only when it must
see a value does the `Schedule` take turns, and in each it advances every protocol whose input has
come. So a program takes as many turns as its longest chain of operations, however it is written.

The order of the work follows from the shapes alone, so it is the same at every role.
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc.ring import ABSENT, ELEMENT, Ring, Shape

Message: TypeAlias = list[NDArray[Any]]
# A protocol's run. For each turn it yields what it sends, and is given the like from its peer.
Turns: TypeAlias = Generator[Message, Message, Sequence[NDArray[Any]]]
Protocol: TypeAlias = Callable[..., Turns]  # takes a flat array, and returns some of that length

_MOST_BACKLOG = 2**22  # numbers that wait for a protocol, which bounds the memory in use
_LEAST_SIZE = 2**9  # that an operation counts for in the backlog
_JOINED_SIZE = 2**14  # up to which the inputs of one protocol are joined, to be run as one


class Pending:
    """Stands in for an array that has yet to be worked out. Only its shape can be used."""

    __slots__ = ("blank", "schedule", "shape", "size", "turn", "value", "waiting")

    def __init__(self, schedule: "Schedule", shape: Shape, turn: int) -> None:
        self.turn = turn  # about when it will have come
        self.schedule, self.shape, self.size = schedule, shape, math.prod(shape)
        self.blank = np.empty(shape, ABSENT)
        self.value: Ring | None = None
        self.waiting: list[_Step] = []


class _Step:
    """A call that is made once all its arrays have come. Any `result` gets what it returns."""

    __slots__ = ("arrays", "function", "missing", "result")

    def __init__(
        self, function: Callable[..., Any], arrays: Sequence[Any], result: Pending | None
    ) -> None:
        self.function, self.arrays, self.result, self.missing = function, arrays, result, 0
        for array in arrays:
            if _is_awaited(array):
                array.waiting.append(self)
                self.missing += 1


class Request:
    """A protocol that is to be run on some values. Until it has begun, another may replace it."""

    __slots__ = ("has_begun", "options", "protocol", "results", "values")

    def __init__(
        self, protocol: Protocol, values: Ring, results: list[Ring], options: tuple[Any, ...]
    ) -> None:
        self.protocol, self.values, self.results, self.options = protocol, values, results, options
        self.has_begun = False

    def replace(self, protocol: Protocol, further: int) -> list[Ring]:
        """Run a protocol that gives so many `further` results too, and return those."""
        first = cast(Pending, self.results[0])
        more = [
            cast(Ring, Pending(first.schedule, first.shape, first.turn)) for _ in range(further)
        ]
        self.protocol, self.results = protocol, self.results + more
        return more


def later(function: Callable[..., Ring], *arrays: Ring, shape: Shape | None = None) -> Ring:
    """Apply a function that needs no message, now or else as soon as its arrays have come.

    Unless the result's `shape` is given, the function is first tried on arrays with no content.
    """
    for array in arrays:
        if _is_awaited(array):
            break
    else:
        return function(*map(_value, arrays))
    if shape is None:
        shape = function(*map(_blank, arrays)).shape
    result = Pending(cast(Pending, array).schedule, shape, max(map(turn_of, arrays)))
    _Step(function, arrays, result)
    return cast(Ring, result)


def turn_of(array: Any) -> int:
    """Return about in which turn an array will have come. It is 0 for one that always was there."""
    return array.turn if type(array) is Pending else 0


def awaited(array: Ring) -> Ring:
    """Return an array's content, after as many turns as that takes. All roles must do so alike."""
    if _is_awaited(array):
        cast(Pending, array).schedule.wait(lambda: not _is_awaited(array))
    return _value(array)


class Schedule:
    def __init__(self, exchange: Callable[[Message], Message]) -> None:
        """`exchange` takes one turn: it sends some arrays, and returns the peer's."""
        self._exchange, self._backlog, self.turn = exchange, 0, 0
        # Returns once a condition holds. A strand puts its own way of waiting here while it runs.
        self.wait: Callable[[Callable[[], bool]], None] = self._run_until
        self._ready: list[Request] = []
        self._running: list[tuple[Turns, Message, list[Request]]] = []

    def request(self, protocol: Protocol, values: Ring, results: int, *options: Any) -> list[Ring]:
        """Have a protocol run on each of the values, and return so many arrays of their shape."""
        if not values.size:
            return [np.zeros(values.shape, ELEMENT) for _ in range(results)]
        return self.enter(protocol, values, results, options).results

    def enter(
        self, protocol: Protocol, values: Ring, count: int, options: tuple[Any, ...], turns: int = 1
    ) -> Request:
        """Do as `request` does, for a protocol that takes about so many `turns`."""
        turn = max(turn_of(values), self.turn) + turns
        results = [cast(Ring, Pending(self, values.shape, turn)) for _ in range(count)]
        request = Request(protocol, values, results, options)
        if not _Step(lambda _: self._ready.append(request), [values], None).missing:
            self._ready.append(request)
        self._backlog += max(values.size, _LEAST_SIZE)
        if self._backlog > _MOST_BACKLOG:
            self.wait(lambda: self._backlog <= _MOST_BACKLOG // 2)
        return request

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self._take_turn()

    def _take_turn(self) -> None:
        batches: dict[tuple[Any, ...], list[Request]] = {}
        for place, request in enumerate(self._ready):
            alone = place if request.values.size > _JOINED_SIZE else None
            batches.setdefault((request.protocol, request.options, alone), []).append(request)
            request.has_begun = True
        self._ready, self.turn = [], self.turn + 1
        for (protocol, options, _), requests in batches.items():
            flat = [_value(request.values).ravel() for request in requests]
            turns = protocol(np.concatenate(flat) if len(flat) > 1 else flat[0], *options)
            self._running.append((turns, next(turns), requests))
        running, self._running = self._running, []
        assert running, "a value is awaited that no protocol will give"
        received = iter(self._exchange([part for _, sent, _ in running for part in sent]))
        for turns, sent, requests in running:
            try:
                self._running.append((turns, turns.send([next(received) for _ in sent]), requests))
            except StopIteration as stop:
                self._hand_out(stop.value, requests)

    def _hand_out(self, arrays: Sequence[Ring], requests: list[Request]) -> None:
        start = 0
        for request in requests:
            shape, size = request.values.shape, request.values.size
            del request.values  # a secret may keep the request for long
            for result, array in zip(request.results, arrays, strict=True):
                _fill(cast(Pending, result), array[start : start + size].reshape(shape))
            start += size
            self._backlog -= max(size, _LEAST_SIZE)


def _fill(pending: Pending, value: Ring) -> None:
    """Give an array its content, and make every call that has waited for no more than that."""
    filled = [(pending, value)]
    while filled:
        pending, pending.value = filled.pop()
        steps, pending.waiting = pending.waiting, []
        for step in steps:
            step.missing -= 1
            if not step.missing:
                found, step.arrays = step.function(*map(_value, step.arrays)), ()
                if step.result is not None:
                    filled.append((step.result, found))


def _is_awaited(array: Any) -> bool:
    return type(array) is Pending and array.value is None


def _value(array: Any) -> Ring:
    return array.value if type(array) is Pending else array  # type: ignore[return-value]


def _blank(array: Any) -> Ring:
    return array.blank if type(array) is Pending else np.empty(array.shape, ABSENT)
