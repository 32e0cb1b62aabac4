"""Counts, means and spreads of columns, as sums that parties can add up.

Spreads come from a second pass, about the joint mean: a sum of plain squares would lose a column
near 1e9 whose spread is 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Features, Floats
from unpooled.data.text import quoted
from unpooled.errors import InputError
from unpooled.schema import Block, Feature, Number, Schema

_BLOCK_CELLS = 65_536
_FINEST_SPREAD = 1e-14  # the square of a finer one is lost in a masked sum


class Moments(NamedTuple):
    present: Floats  # how many values are not missing
    mean: Floats
    variance: Floats


def sums_about(features: Features, origin: Floats) -> Floats:
    """Three lines: each column's count, its sum less `origin`, and the sum of those squares."""
    rows, width = features.shape
    sums = np.zeros((3, width))
    if not isinstance(features, np.ndarray):
        stored = features.data - origin[features.indices]
        zeros = rows - np.bincount(features.indices, minlength=width)
        sums[0] = rows
        sums[1] = np.bincount(features.indices, stored, width) - zeros * origin
        sums[2] = np.bincount(features.indices, stored**2, width) + zeros * origin**2
        return sums
    with np.errstate(over="ignore", invalid="ignore"):  # the masked sum refuses what overflows
        for block in _blocks(features):
            shifted = block - origin
            total = np.ones(len(block)) @ shifted
            sums[0] += len(block)
            if np.isnan(total).any():
                gaps = np.isnan(shifted)
                shifted[gaps] = 0.0
                sums[0] -= gaps.sum(axis=0)
                total = shifted.sum(axis=0)
            sums[1] += total
            sums[2] += np.einsum("ij,ij->j", shifted, shifted)
    return sums


def moments_from(sums: Floats, origin: Floats) -> Moments:
    count = np.maximum(sums[0], 1.0)
    drift = sums[1] / count
    mean, variance = origin + drift, sums[2] / count - drift**2
    constant = variance <= (1e-15 * mean) ** 2
    return Moments(sums[0], mean, np.where(constant, 0.0, variance))


def refuse_fine_spreads(features: Features, joint: Moments, schema: Schema, source: str) -> None:
    """A column that varies here, but too little to show in the joint spread, cannot be scaled."""
    fine = np.flatnonzero((joint.variance < _FINEST_SPREAD**2) & (np.abs(joint.mean) < 1e-3))
    part = features[:, fine]
    if isinstance(part, np.ndarray):
        varies = np.fmin.reduce(part, axis=0) < np.fmax.reduce(part, axis=0)
    else:
        varies = np.asarray(abs(part).sum(axis=0)).ravel() > 0
    if varies.any():
        raise InputError(
            f"{source}, column {quoted(schema.encoded_names()[fine[varies.argmax()]])}: its values "
            f"differ by less than {_FINEST_SPREAD:.0e}, too little for a masked sum. "
            "Put it in smaller units, or leave it out."
        )


def with_scaling(schema: Schema, joint: Moments, centres: bool, scales: bool) -> Schema:
    """The schema with the joint means and spreads written into its numeric features."""
    spread = np.sqrt(joint.variance)
    scale = np.where(spread > 0, spread, 1.0)
    features: list[Feature] = []
    for feature, span in schema.spans():
        if isinstance(feature, Number):
            mean = float(joint.mean[span.start])
            feature = msgspec.structs.replace(
                feature,
                mean=mean,
                centre=mean if centres else 0.0,
                scale=float(scale[span.start]) if scales else 1.0,
            )
        elif isinstance(feature, Block) and feature.first_index is None:
            means = tuple(joint.mean[span].tolist())
            feature = msgspec.structs.replace(
                feature,
                mean=means,
                centre=means if centres else (),
                scale=tuple(scale[span].tolist()) if scales else (),
            )
        features.append(feature)
    return msgspec.structs.replace(schema, features=tuple(features))


def with_stand_ins(features: Floats) -> Floats:
    """Missing numbers filled with a value that no row holds, for use before the means are known."""
    zero = np.zeros(features.shape[1])
    own = moments_from(sums_about(features, zero), zero)
    spread = np.sqrt(own.variance)
    stand_in = own.mean + 0.618 * np.where(spread > 1e-7 * np.abs(own.mean), spread, 1.0)
    return np.where(np.isnan(features), stand_in, features)


def _blocks(features: Floats) -> Iterator[Floats]:
    step = max(16, _BLOCK_CELLS // max(features.shape[1], 1))
    return (features[start : start + step] for start in range(0, len(features), step))
