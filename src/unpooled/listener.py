"""How a run speaks to its own user. None of this is sent."""

from typing import NamedTuple


class Progress(NamedTuple):
    round: int
    objective: float | None = None
    gap_bound: float | None = None


class Listener:
    def warn(self, text: str) -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def progress(self, progress: Progress) -> None:
        pass

    def milestone(self, unit: str, done: int, total: int | None) -> None:
        """Tell of long work, such as trees, that so many units of it are finished."""

    def waiting(self, parties: list[str], long: bool) -> None:
        pass
