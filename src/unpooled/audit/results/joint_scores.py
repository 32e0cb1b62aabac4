"""With split columns: a joint score less the attacker's own part is the other parties' part.

The model holds their weights, so that part can be unpacked into their cells. A band gives a range
for that part, and so only the cells that are the same throughout it.
"""

from typing import Any, cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.audit.attempt import OUT_OF_WORK, Allowance
from unpooled.audit.results.claims import Cell, Claim, Found, NotTried, Who
from unpooled.audit.results.run import Seen
from unpooled.audit.results.sites import Cells
from unpooled.audit.results.unpacking import Part, Unpacker
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Category, Number

_PRECISION = 1e-13  # of a sum of floats, as a share of its terms


def from_joint_scores(seen: Seen, allowance: Allowance) -> Found:
    if seen.scores is None:
        return
    predictor, schema = cast(LinearPredictor, seen.model.predictor), seen.model.schema
    scores, ids = np.array(seen.scores.scores)[:, 0], seen.scores.ids
    ranges = np.array([scores, scores]) - schema.label.centre
    if seen.bands is not None and seen.scores.bands is not None:
        if len(predictor.weights) > 1:
            yield NotTried("the bands of several classes are not ranges of one score")
            return
        edges = np.array([-np.inf, *(edge for _, edge in seen.bands.edges), np.inf])
        ranges = edges[np.array(seen.scores.bands) - [[1], [0]]]
    rest = ranges - predictor.weights[0, -1]
    holders = {
        name: site for site in (*seen.own.each, *seen.granted.each) for name in site.rows.names
    }
    parts, blind = list[Part | None](), {}
    for feature, span in schema.spans():
        assert isinstance(feature, Number | Category)
        weights, site = predictor.weights[0, span], holders[feature.name]
        if site in seen.own.each:
            rows = {id_: row for row, id_ in enumerate(site.cells(cast(str, seen.model.study.id)))}
            rest -= _amounts(feature, weights, site.cells(feature.name)[[rows[k] for k in ids]])
        elif (values := _possible(seen, feature)) is None:
            parts.append(None)
        else:
            parts.append(Part(feature.name, values, _amounts(feature, weights, values)))
            blind[feature.name] = feature.mean if isinstance(feature, Number) else values[0]
    if (unpacker := Unpacker.of(parts, len(ids), allowance)) is None:
        yield NotTried(OUT_OF_WORK)
        return
    slack = _PRECISION * (np.abs(scores).max() + sum(np.abs(p.amounts).max() for p in parts if p))
    for id_, low, high in zip(ids, *rest.tolist(), strict=True):
        found = unpacker.cells(low - slack, high + slack)
        for site in seen.granted.each:
            cells = [_cell(seen, k, found[k], blind[k]) for k in site.rows.names if k in found]
            if cells:
                who = _with_id(seen, site.party, id_)
                yield Claim(seen.name, who, cells, frozenset(site.rows.names))


def _possible(seen: Seen, feature: Number | Category) -> Cells | None:
    if isinstance(feature, Category):
        more = [MISSING_LEVEL] * feature.missing + [OTHER_LEVEL] * feature.other
        return np.array([*feature.levels, *more], object)
    part = Part.of(feature.name, seen.scale(feature.name), 1.0)
    if part is None or not seen.scale(feature.name).has_gaps:
        return part and part.values
    return np.append(part.values, np.nan)


def _amounts(feature: Number | Category, weights: Floats, cells: Cells) -> Floats:
    """Return what each of these cells adds to a score."""
    if isinstance(feature, Number):
        values = np.nan_to_num(cells.astype(np.float64), nan=feature.mean)
        return np.asarray(weights[0] * (values - feature.centre) / feature.scale)
    by_name = dict(zip(feature.encoded_names(), weights.tolist(), strict=True))
    other = by_name.get(f"{feature.name}={OTHER_LEVEL}", 0.0)
    return np.array([by_name.get(f"{feature.name}={level}", other) for level in cells])


def _cell(seen: Seen, column: str, value: Any, blind: Any) -> Cell:
    if isinstance(value, str) or np.isnan(value):
        return Cell(column, value if isinstance(value, str) else MISSING_LEVEL, blind)
    scale = seen.scale(column)
    return Cell(column, scale.nearest(value), scale.nearest(blind), scale.margin)


def _with_id(seen: Seen, party: str, id_: str) -> Who:
    name, column = seen.name, cast(str, seen.model.study.id)
    return lambda truth: (truth[name].parties == party) & (truth[name].cells(column) == id_)
