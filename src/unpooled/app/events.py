"""What a task's process tells the app, as one line of JSON each time."""

from collections.abc import Callable

from msgspec import Struct

from unpooled.app.record import Check, Outcome, Survey
from unpooled.listener import Listener, Progress


class Step(Struct, frozen=True, tag="step"):
    text: str
    done: int | None = None
    total: int | None = None


class Awaited(Struct, frozen=True, tag="awaited"):
    parties: list[str]
    long: bool


class Remark(Struct, frozen=True, tag="remark"):
    text: str


class Failure(Struct, frozen=True, tag="failure"):
    text: str


Ending = Survey | Check | Outcome | Failure
Event = Step | Awaited | Remark | Ending


class Reporter(Listener):
    """Passes on to the page what a command would print."""

    def __init__(self, tell: Callable[[Event], None]) -> None:
        self.tell = tell
        self.warnings: list[str] = []

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.tell(Remark(text))

    def note(self, text: str) -> None:
        self.tell(Remark(text))

    def progress(self, progress: Progress) -> None:
        self.tell(Step(f"Round {progress.round:,} is finished"))

    def milestone(self, unit: str, done: int, total: int | None) -> None:
        self.tell(Step(f"{unit.capitalize()} {done:,} is finished", done, total))

    def waiting(self, parties: list[str], long: bool) -> None:
        self.tell(Awaited(parties, long))
