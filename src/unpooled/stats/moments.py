"""Counts, means and variances of columns, and how the parties' parts add up to the pooled ones.

Variances come from a second pass, about the mean: a sum of plain squares would lose a column near
1e9 whose spread is 1.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Features, Floats
from unpooled.arrays.chunks import added_up, extremes, tiled
from unpooled.arrays.storage import storage_of
from unpooled.arrays.threads import shared
from unpooled.errors import InputError
from unpooled.schema.types import Block, Feature, Number, Schema
from unpooled.stats.numbers import Numbers
from unpooled.text import quoted

_COMPILED_FROM, _SPARSE_BLOCK = 2**16, 2**20  # stored values
_FINEST_SPREAD = 1e-14  # the square of a finer one is lost in a masked sum


class Moments(NamedTuple):
    """The moments of each column, as floats or as secrets.

    Added up over the parties, the two sums give the pooled mean and variance (Chan, Golub and
    LeVeque, 1979).
    """

    present: Numbers  # how many values are not missing
    mean: Numbers
    variance: Numbers

    def deviations_from(self, origin: Numbers) -> Numbers:
        """Return the sum of the values' deviations from `origin`."""
        return self.present * (self.mean - origin)

    def squares_about(self, origin: Numbers) -> Numbers:
        """Return the sum of the values' squared deviations from `origin`."""
        return self.present * (self.variance + (self.mean - origin) ** 2)


def moments_of(features: Features) -> Moments:
    """Return the moments of a table that is at hand. NaN is a missing value."""
    count, total = plain_sums(features)
    origin = total / np.maximum(count, 1.0)
    return moments_from(sums_about(features, origin), origin)


def plain_sums(features: Features) -> Floats:
    """Return each column's count and its sum, stacked."""
    if not isinstance(features, np.ndarray):
        return sums_about(features, np.zeros(features.shape[1]))[:2]
    return added_up(features, lambda block: _block_sums(features[block], None))


def sums_about(features: Features, origin: Floats) -> Floats:
    """Return each column's count, and its summed deviations and squares about `origin`."""
    if isinstance(features, np.ndarray):
        origins = tiled(origin, features)
        return added_up(features, lambda block: _block_sums(features[block], origins))
    stored, total, squares = _stored_sums(features.data, features.indices, origin)
    zeros = features.shape[0] - stored
    return np.array([stored + zeros, total - zeros * origin, squares + zeros * origin**2])


def _block_sums(block: Floats, origins: Floats | None) -> Floats:
    ones = np.ones(len(block))
    with np.errstate(over="ignore", invalid="ignore"):  # the masked sum refuses what overflows
        shifted = block if origins is None else block - origins[: len(block)]
        sums = [np.full(block.shape[1], float(len(block))), ones @ shifted]
        if np.isnan(sums[1].sum()):
            gaps = np.isnan(shifted)
            shifted = np.where(gaps, 0.0, shifted)
            sums = [sums[0] - gaps.sum(axis=0), ones @ shifted]
        if origins is not None:
            sums.append(ones @ np.square(shifted, out=shifted))
    return np.array(sums)


def _stored_sums(values: Floats, columns: Any, origin: Floats) -> Floats:
    if len(values) < _COMPILED_FROM:
        shifted = values - origin[columns]
        return np.array([np.bincount(columns, w, len(origin)) for w in (None, shifted, shifted**2)])
    from unpooled.stats.sparse_sums import stored_sums

    step = max(_SPARSE_BLOCK, 64 * len(origin))
    blocks = [slice(at, at + step) for at in range(0, len(values), step)]

    def work(start: int, stop: int) -> list[Floats]:
        return [stored_sums(values[part], columns[part], origin) for part in blocks[start:stop]]

    return np.asarray(sum(sums for part in shared(work, len(blocks), len(values)) for sums in part))


def moments_from(sums: Floats, origin: Floats) -> Moments:
    """Return the moments that follow from the result of `sums_about`."""
    count = np.maximum(sums[0], 1.0)
    drift = sums[1] / count
    mean, variance = origin + drift, sums[2] / count - drift**2
    constant = variance <= (1e-15 * mean) ** 2
    return Moments(sums[0], mean, np.where(constant, 0.0, variance))


def refuse_fine_spreads(features: Features, joint: Moments, schema: Schema, source: str) -> None:
    """Refuse a column that varies here, but too little to show in the joint spread."""
    fine = np.flatnonzero((joint.variance < _FINEST_SPREAD**2) & (np.abs(joint.mean) < 1e-3))
    if not len(fine):
        return
    if isinstance(features, np.ndarray):
        varies = np.less(*extremes(features))[fine]
    else:
        varies = np.asarray(abs(features[:, fine]).sum(axis=0)).ravel() > 0
    if varies.any():
        raise InputError(
            f"{source}, column {quoted(schema.encoded_names()[fine[varies.argmax()]])}: its values "
            f"differ by less than {_FINEST_SPREAD:.0e}, too little for a masked sum. "
            "Put it in smaller units, or leave it out."
        )


def with_scaling(schema: Schema, joint: Moments, centres: bool, scales: bool) -> Schema:
    """Return the schema with the joint means and spreads written into its numeric features."""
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
    """Fill missing numbers with a value that no row holds, for use before the means are known."""
    _, mean, variance = moments_of(features)
    spread = np.sqrt(variance)
    stand_in = mean + 0.618 * np.where(spread > 1e-7 * np.abs(mean), spread, 1.0)
    storage = storage_of(features)
    filled = storage.array(features.shape)
    for chunk in storage.chunks(*features.shape):
        filled[chunk] = np.where(np.isnan(features[chunk]), stand_in, features[chunk])
    return filled
