"""A model's classes as Python values, in the sorted order that scikit-learn expects."""

import dataclasses
import warnings
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from unpooled.errors import UnpooledWarning
from unpooled.evidence import Bins, Evidence, Validation
from unpooled.models.model import Model
from unpooled.schema.labels import class_codes
from unpooled.schema.types import Label
from unpooled.tables.frames import column_from_values
from unpooled.text import listed

_VALUE_TYPES = {bool: "boolean", int: "integer", float: "float"}


def class_values(label: Label) -> NDArray[Any]:
    """The classes of a stored model, in the type of the labels that it was trained on."""
    read = {
        "text": str,
        "integer": int,
        "float": float,
        "boolean": lambda text: text.lower() == "true",
    }[label.value_type]
    return np.array([read(text) for text in label.classes])  # type: ignore[operator]


def with_own_labels(model: Model, y: NDArray[Any]) -> tuple[Model, NDArray[Any]]:
    """The model with its classes named as in `y`, and those classes in `y`'s type."""
    label = model.schema.label
    if label.positive:
        return model, class_values(label)
    if y.dtype.kind in "biuf":
        y = np.unique(y)
    codes = class_codes(column_from_values(y, "label", "y"), label)
    chosen = []
    for code in range(len(label.classes)):
        values = y[codes == code]
        if not len(values):  # declared in `levels`, and held by nobody
            return model, class_values(label)
        if (values != values[0]).any():
            spellings = listed(dict.fromkeys(map(str, values)))
            warnings.warn(f"The labels {spellings} are one class.", UnpooledWarning, stacklevel=2)
        chosen.append(np.flatnonzero(codes == code)[0])
    classes = y[chosen]
    plain = [value.item() if isinstance(value, np.generic) else value for value in classes]
    kinds = {_VALUE_TYPES.get(type(value), "text") for value in plain}
    value_type = kinds.pop() if len(kinds) == 1 else "text"
    label = msgspec.structs.replace(label, classes=tuple(map(str, plain)), value_type=value_type)
    return _with_label(model, label), classes


def in_sorted_order(model: Model, classes: NDArray[Any]) -> tuple[Model, NDArray[Any]]:
    label = model.schema.label
    try:
        order = np.argsort(classes, kind="stable")
    except TypeError:
        return model, classes
    # A regression's event stays second, since its odds ratios are those of that class.
    has_event = label.positive or (model.study.needs_event and len(order) == 2)
    if has_event or (order == np.arange(len(order))).all():
        return model, classes
    if len(order) == 2:
        model = dataclasses.replace(model, evidence=_reversed(model.evidence))
    model = dataclasses.replace(model, predictor=model.predictor.reordered(order))
    label = msgspec.structs.replace(
        label,
        keys=tuple(label.keys[k] for k in order),
        classes=tuple(label.classes[k] for k in order),
    )
    return _with_label(model, label), classes[order]


def event_sorts_first(model: Model, classes: NDArray[Any]) -> bool:
    """Whether a regression found its own event, such as Case, and that sorts first."""
    is_found = model.study.needs_event and len(classes) == 2 and not model.schema.label.positive
    return is_found and type(classes[0]) is type(classes[1]) and bool(classes[1] < classes[0])


def _reversed(evidence: Evidence) -> Evidence:
    """The same evidence with the other class as the positive one."""

    def inverse(odds: float | None) -> float | None:
        return 1 / odds if odds else None

    def turned(own: Validation) -> Validation:
        """Precision and recall of the other class were not measured."""
        kept = {k: v for k, v in own.metrics.items() if not k.endswith(("precision", "recall"))}
        if intercept := kept.get("calibration_intercept"):
            kept["calibration_intercept"] = -intercept
        return replace(own, metrics=kept)

    replace, validation = msgspec.structs.replace, evidence.validation
    if validation and (bins := validation.bins):
        negatives = np.subtract(bins.rows, bins.positives).tolist()
        scores = tuple(-score for score in bins.fitted[::-1])
        validation = replace(validation, bins=Bins(bins.rows[::-1], tuple(negatives[::-1]), scores))
    validation = validation and turned(validation)
    by_party = evidence.by_party and {name: turned(own) for name, own in evidence.by_party.items()}
    intervals = evidence.intervals and tuple(
        replace(
            e,
            estimate=-e.estimate,
            low=-e.high,
            high=-e.low,
            odds_ratio=inverse(e.odds_ratio),
            odds_low=inverse(e.odds_high),
            odds_high=inverse(e.odds_low),
        )
        for e in evidence.intervals
    )
    return replace(evidence, validation=validation, intervals=intervals, by_party=by_party)


def _with_label(model: Model, label: Label) -> Model:
    schema = msgspec.structs.replace(model.schema, label=label)
    predictor = msgspec.structs.replace(model.predictor, schema=schema)
    return dataclasses.replace(model, predictor=predictor)
