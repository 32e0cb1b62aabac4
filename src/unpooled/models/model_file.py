"""The model file: JSON, with a checksum of its values."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from unpooled.errors import InputError
from unpooled.evidence import Evidence, Training
from unpooled.models.migrations import without_residual
from unpooled.models.model import Model
from unpooled.models.registry import family_of, make_older_study, make_study
from unpooled.models.split_model import Scoring, SplitModel, with_scoring
from unpooled.schema.definitions import Definitions
from unpooled.schema.dictionary import check_dictionary
from unpooled.schema.types import Block, Category
from unpooled.study.dictionary import Entry
from unpooled.system.files import load_file, save_file
from unpooled.tables.spelling import name_key

FORMAT = "unpooled-model"
VERSION = 3  # each earlier version is a subset of it, but for what `migrations` restates


class _Provenance(msgspec.Struct, omit_defaults=True):
    study: dict[str, Any]
    training: Training
    evidence: Evidence
    title: str = ""
    dictionary: dict[str, Entry] = {}
    scoring: Scoring | None = None


def model_bytes(model: Model) -> bytes:
    try:
        _check(model)
        predictor = model.predictor.stored()
    except ValueError as fault:
        raise InputError(f"The model was not saved: {fault}.") from None
    study, dictionary = model.study, _entries_in_use(model)
    scoring = model.scoring if isinstance(model, SplitModel) else None
    provenance = _Provenance(
        study.settings(), model.training, model.evidence, study.title, dictionary, scoring
    )
    plain = {"format": FORMAT, "version": VERSION, **msgspec.to_builtins(provenance), **predictor}
    encoded = msgspec.json.encode({**plain, "checksum": _checksum(plain)})
    return msgspec.json.format(encoded, indent=1) + b"\n"


def common_bytes(model: Model) -> bytes:
    """Return what every party's copy of a model must agree on, as JSON."""
    if not isinstance(model, SplitModel):
        return model_bytes(model)
    return msgspec.json.encode([model.scoring.seal, model.training, model.evidence])


def _entries_in_use(model: Model) -> dict[str, Entry]:
    """Return the entries of the model's columns, less their ranges, which may be infinite."""
    study = model.study
    names = (*study.used_columns, *(column.name for column in model.schema.columns))
    used = set(map(name_key, Definitions.of(study).beneath(names)))
    entries = (item for item in study.dictionary.items() if name_key(item[0]) in used)
    return {name: msgspec.structs.replace(entry, range=None) for name, entry in entries}


def save_model(model: Model, path: str | Path) -> None:
    save_file(path, model_bytes(model))


def load_model(path: str | Path) -> Model:
    return parse_model(load_file(path, "model"), str(path))


def parse_model(text: bytes, path: str) -> Model:
    def damaged(why: str) -> InputError:
        return InputError(f"{path} is damaged: {why}. Restore it from a copy, or train again.")

    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(
            f"{path} is damaged, or is not a model: it is not complete JSON. "
            "Pass the file that --out wrote."
        ) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not an unpooled model. Pass the file that --out wrote.")
    if content.get("version") not in range(1, VERSION + 1):
        raise InputError(
            f"{path} has format version {content.get('version')!r}, and this unpooled reads "
            f"up to version {VERSION}. Upgrade unpooled."
        )
    if content.pop("checksum", None) != _checksum(content):
        raise damaged("its content does not match its checksum")
    try:
        stored = msgspec.convert(without_residual(content), _Provenance)
        make = make_study if content["version"] == VERSION else make_older_study
        family = family_of(study := make(stored.study, trained=True))
        check_dictionary(stored.dictionary)
        study = msgspec.structs.replace(study, title=stored.title, dictionary=stored.dictionary)
        model = Model(
            family=family,
            study=study,
            predictor=family.Predictor.load(content),
            training=stored.training,
            evidence=stored.evidence,
        )
        _check(model := with_scoring(model, stored.scoring))
    except (msgspec.ValidationError, ValueError) as error:
        raise damaged(str(error).rstrip(".")) from None
    return model


def _checksum(content: dict[str, Any]) -> str:
    """Hash the values, not the bytes, so that other line endings or indentation do no harm."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _check(model: Model) -> None:
    if fault := _fault(model):
        raise ValueError(fault)


def _fault(model: Model) -> str | None:
    schema = model.schema
    if isinstance(model, SplitModel) and not model.is_as_sealed:
        return "it is not the model that was sealed at the end of its training"
    if model.study.classifies and len(schema.label.classes) < 2:
        return "it lacks its classes"
    if not all(0 <= column < schema.width for column in model.evidence.rare):
        return "its rare columns are not among its columns"
    for feature in schema.features:
        if isinstance(feature, Category) and len(feature.keys) != len(feature.levels):
            return "its levels do not match their keys"
        if isinstance(feature, Block) and not all(
            len(part) in (0, feature.width)
            for part in (feature.mean, feature.centre, feature.scale)
        ):
            return "its scaling does not match its columns"
    scaling = schema.scaling()
    if not all(np.isfinite(part).all() for part in scaling):
        return "it holds numbers that are not finite"
    return None if (scaling.scale > 0).all() else "it holds a scale that is not positive"
