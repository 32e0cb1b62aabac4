"""What one party has at the end of a run."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import msgspec

from unpooled.errors import InputError, PeerError, PrivacyError, UnpooledError
from unpooled.evidence import Local
from unpooled.listener import Progress
from unpooled.models.family import JointScores
from unpooled.models.model import Model
from unpooled.models.model_file import model_bytes, parse_model
from unpooled.models.split_model import SplitModel


class _Stored(msgspec.Struct):
    model: str
    history: list[Progress]
    local: Local | None
    scores: JointScores | None
    scored: int | None = None


@dataclass(frozen=True)
class Result:
    model: Model
    history: list[Progress]
    local: Local | None
    scores: JointScores | None = None
    scored: int | None = None  # how many ids, in a run that has trained nothing

    def to_json(self) -> str:
        model = model_bytes(self.model).decode()
        stored = _Stored(model, self.history, self.local, self.scores, self.scored)
        return msgspec.json.encode(stored).decode()

    @classmethod
    def from_json(cls, text: str) -> "Result":
        stored = msgspec.json.decode(text, type=_Stored)
        model = parse_model(stored.model.encode(), "The journal's model")
        return cls(model, stored.history, stored.local, stored.scores, stored.scored)


def with_whole_model(results: Iterable[Result]) -> Result:
    """Return the first party's result, or that of the only party with the whole model."""
    return max(
        results, key=lambda own: not isinstance(own.model, SplitModel) or own.model.scoring.is_whole
    )


class Failed(msgspec.Struct, frozen=True):
    """Why an analysis has no result. The message may quote a cell, so it is never sent."""

    message: str
    exit_code: int

    @classmethod
    def of(cls, error: UnpooledError) -> "Failed":
        return cls(str(error), error.exit_code)

    @property
    def error(self) -> UnpooledError:
        kinds = {kind.exit_code: kind for kind in (InputError, PeerError, PrivacyError)}
        return kinds[self.exit_code](self.message)


@dataclass(frozen=True)
class StudyResult:
    """What one party has of a study file's analyses, by name and in the file's order."""

    analyses: dict[str, Result | Failed]

    @classmethod
    def whole(cls, of_each: Collection["StudyResult"]) -> "StudyResult":
        """Return the first of some parties' results, with each model as whole as any has it."""
        first = next(iter(of_each))
        found = {
            k: with_whole_model(own.results.get(k, v) for own in of_each)
            for k, v in first.results.items()
        }
        return cls(first.analyses | found)

    @property
    def results(self) -> dict[str, Result]:
        return {name: own for name, own in self.analyses.items() if isinstance(own, Result)}

    @property
    def failures(self) -> dict[str, Failed]:
        return {name: own for name, own in self.analyses.items() if isinstance(own, Failed)}

    def to_json(self) -> str:
        stored = {k: v if isinstance(v, Failed) else v.to_json() for k, v in self.analyses.items()}
        return msgspec.json.encode(stored).decode()

    @classmethod
    def from_json(cls, text: str) -> "StudyResult":
        stored = msgspec.json.decode(text, type=dict[str, str | Failed])
        return cls({k: Result.from_json(v) if isinstance(v, str) else v for k, v in stored.items()})


Outcome: TypeAlias = Result | StudyResult | None  # a helper gets none
