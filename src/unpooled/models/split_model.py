"""A model that was trained on split columns, with what its parties need in order to score later."""

import hashlib
import json
from dataclasses import dataclass

import msgspec

from unpooled.models.model import Model
from unpooled.models.predictor import Predictor
from unpooled.protocols.score_bands import Bands
from unpooled.schema.owners import Owners
from unpooled.tables.spelling import name_key


class Scoring(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who holds what, and the bands. Where the model is the holder's alone, so are the last two."""

    owners: Owners
    seal: str = ""  # a hash of the whole model, by which every party knows it again
    is_whole: bool = True  # whether this copy has all that went into the seal
    bands: Bands | None = None
    salt: str = ""  # so that nobody else can try guesses at the model against its seal

    def sealed(self, predictor: Predictor) -> "Scoring":
        content = [predictor.stored(), msgspec.to_builtins(msgspec.structs.replace(self, seal=""))]
        seal = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()
        return msgspec.structs.replace(self, seal=seal[:16].hex(" ", 2))


@dataclass(frozen=True, kw_only=True)
class SplitModel(Model):
    scoring: Scoring

    @property
    def is_as_sealed(self) -> bool:
        scoring, parties = (
            self.scoring,
            {self.scoring.owners.holder, *self.scoring.owners.columns.values()},
        )
        has_owners = all(
            name_key(own.name) in scoring.owners.columns for own in self.schema.columns
        )
        is_unchanged = not scoring.is_whole or scoring.sealed(self.predictor) == scoring
        return has_owners and is_unchanged and parties <= set(self.training.parties)


def with_scoring(model: Model, scoring: Scoring | None) -> Model:
    return model if scoring is None else SplitModel(**vars(model), scoring=scoring)
