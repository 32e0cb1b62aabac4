"""With split columns: a joint score less the attacker's own part is the other parties' part.

The model holds their weights, so that part can be unpacked into their cells. A band gives a range
for that part, and so only the cells that are the same throughout it. Trees have no such parts, so
the attacker tries cells of the others until the score fits.
"""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.audit.attempt import OUT_OF_WORK, Allowance
from unpooled.audit.results.claims import Cell, Claim, Found, NotTried, Who
from unpooled.audit.results.run import Seen
from unpooled.audit.results.sites import Cells, Site
from unpooled.audit.results.unpacking import Part, Unpacker
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.split_model import SplitModel
from unpooled.models.trees.predictor import TreePredictor
from unpooled.schema.ordinal import ordinal
from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Category, Label, Number, Schema

_PRECISION = 1e-13  # of a sum of floats, as a share of its terms
_TRIES, _ENOUGH = 2048, 16  # of the others' cells for an id; and those that must fit its score
_TREE_SLACK, _WORK_OF_A_TRY = 1e-4, 20


def from_joint_scores(seen: Seen, allowance: Allowance) -> Found:
    if seen.scores is None:
        return
    model, scores = cast(SplitModel, seen.model), np.array(seen.scores.scores)
    ranges = np.array([scores[:, 0], scores[:, 0]]) - model.schema.label.centre
    if (bands := model.scoring.bands) is not None and seen.scores.bands is not None:
        if scores.shape[1] > 1:
            yield NotTried("the bands of several classes are not ranges of one score")
            return
        edges = np.array([-np.inf, *(edge for _, edge in bands.edges), np.inf])
        ranges = edges[np.array(seen.scores.bands) - [[1], [0]]]
    attempt = _through_trees if isinstance(model.predictor, TreePredictor) else _less_own_part
    yield from attempt(seen, seen.scores.ids, ranges, allowance)


def _less_own_part(seen: Seen, ids: list[str], ranges: Floats, allowance: Allowance) -> Found:
    predictor, schema = cast(LinearPredictor, seen.model.predictor), seen.model.schema
    rest = ranges - predictor.weights[0, -1]
    holders = {
        name: site for site in (*seen.own.each, *seen.granted.each) for name in site.rows.names
    }
    parts, blind = list[Part | None](), {}
    for feature, span in schema.spans():
        assert isinstance(feature, Number | Category)
        weights, site = predictor.weights[0, span], holders[feature.name]
        if site in seen.own.each:
            rest -= _amounts(feature, weights, site.cells(feature.name)[_rows(seen, site, ids)])
        elif (values := _possible(seen, feature)) is None:
            parts.append(None)
        else:
            parts.append(Part(feature.name, values, _amounts(feature, weights, values)))
            blind[feature.name] = feature.mean if isinstance(feature, Number) else values[0]
    if (unpacker := Unpacker.of(parts, len(ids), allowance)) is None:
        yield NotTried(OUT_OF_WORK)
        return
    slack = _PRECISION * (
        np.abs(ranges[np.isfinite(ranges)]).max(initial=0)
        + sum(np.abs(p.amounts).max() for p in parts if p)
    )
    for id_, low, high in zip(ids, *rest.tolist(), strict=True):
        yield from _claims(seen, id_, unpacker.cells(low - slack, high + slack), blind)


def _through_trees(seen: Seen, ids: list[str], ranges: Floats, allowance: Allowance) -> Found:
    """Try cells of the others beside each id's own, and claim those that fit its score alone."""
    predictor, random = cast(TreePredictor, seen.model.predictor), np.random.default_rng(0)
    if not allowance.spend(_WORK_OF_A_TRY * _TRIES * len(ids) * len(predictor.trees)):
        yield NotTried(OUT_OF_WORK)
        return
    columns, own, tried = predictor.schema.columns, {}, {}
    tries = np.zeros((_TRIES, len(columns)))
    for place, column in enumerate(columns):
        if site := next((site for site in seen.own.each if site.has(column.name)), None):
            alone = Schema(features=(column,), label=Label())
            own[place] = ordinal(site.rows.table, alone, lambda text: None)[
                _rows(seen, site, ids), 0
            ]
        elif isinstance(column, Category):
            tries[:, place] = codes = random.integers(len(column.levels) or 1, size=_TRIES)
            tried[column.name] = np.array([*column.levels, OTHER_LEVEL], object)[codes]
        elif (values := _possible(seen, column)) is not None:
            tries[:, place] = tried[column.name] = random.choice(values, _TRIES)
        else:
            scale = seen.scale(column.name)
            tries[:, place] = random.uniform(scale.low, scale.high, _TRIES)
    for row, (id_, low, high) in enumerate(zip(ids, *ranges.tolist(), strict=True)):
        tries[:, list(own)] = [cells[row] for cells in own.values()]
        scores = predictor.scores_of(tries)[:, 0]
        fits = np.flatnonzero((scores > low - _TREE_SLACK) & (scores <= high + _TREE_SLACK))
        agreed = {
            k: x[fits[0]]
            for k, x in tried.items()
            if len(fits) >= _ENOUGH and (x[fits] == x[fits[0]]).all()
        }
        yield from _claims(seen, id_, agreed, {name: cells[0] for name, cells in tried.items()})


def _rows(seen: Seen, site: Site, ids: list[str]) -> list[int]:
    rows = {id_: row for row, id_ in enumerate(site.cells(cast(str, seen.model.study.id)))}
    return [rows[id_] for id_ in ids]


def _claims(seen: Seen, id_: str, found: Mapping[str, Any], blind: Mapping[str, Any]) -> Found:
    for site in seen.granted.each:
        if cells := [_cell(seen, k, found[k], blind[k]) for k in site.rows.names if k in found]:
            yield Claim(
                seen.name, _with_id(seen, site.party, id_), cells, frozenset(site.rows.names)
            )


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
