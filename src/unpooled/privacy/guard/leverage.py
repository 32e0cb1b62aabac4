"""Leverage: how nearly some mix of a table's columns singles out one row.

A row's leverage in a subspace is the squared length of its unit vector's projection on it. It is 1
exactly when the subspace holds a vector that is zero on every other row.
"""

from collections.abc import Callable, Iterator

import numpy as np

from unpooled.arrays import Features, Floats, Indices
from unpooled.arrays.chunks import by_blocks, extremes, sampled, view
from unpooled.arrays.storage import storage_of
from unpooled.arrays.threads import without_blas_threads

_SAMPLE_ROWS = 4096


def used_columns(features: Features) -> Indices:
    """List the columns that can tell rows apart."""
    if isinstance(features, np.ndarray):
        return np.flatnonzero(np.less(*extremes(features)))
    return np.flatnonzero(np.bincount(features.indices[features.data != 0]))


def hat_leverage(features: Features, used: Indices) -> Floats:
    """Return the hat matrix's diagonal: each row's leverage in the columns and a constant."""
    (count, width), storage = features.shape, storage_of(features)
    dense = isinstance(features, np.ndarray)
    table = features if dense or len(used) == width else features[:, used]

    def parts() -> Iterator[tuple[slice, Features]]:
        for chunk in storage.chunks(count, table.shape[1]):
            part = view(table, chunk)
            yield chunk, part[:, used] if dense and len(used) < width else part

    if dense:
        mean = sum(part.sum(axis=0) for _, part in parts()) / count
        gram = sum((centred := part - mean).T @ centred for _, part in parts())
        scale = np.sqrt(np.diag(gram))
    else:
        mean = np.asarray(table.mean(axis=0)).ravel()
        gram = (table.T @ table).toarray()
        scale = np.sqrt(np.diag(gram))
        gram -= count * np.outer(mean, mean)
    scale = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    kept = values > 1e-12 * values.max(initial=1.0)
    whitening = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, np.newaxis]
    leverage = storage.array(count)
    for chunk, part in parts():
        white = (part - mean) @ whitening if dense else part @ whitening - mean @ whitening
        leverage[chunk] = np.einsum("ij,ij->i", white, white) + 1 / count
    return leverage


def plainly_below(features: Features, limit: float) -> bool:
    """Whether a sample already shows that no row's hat leverage reaches the limit.

    More rows can only lower a leverage, so the sample's formula bounds it; and that is at most the
    row's squared distance from the sample's mean, over the sample's least eigenvalue.
    """
    rows, width = features.shape
    if not isinstance(features, np.ndarray) or rows < 4 * _SAMPLE_ROWS or 8 * width > _SAMPLE_ROWS:
        return False
    from unpooled.privacy.guard.loops import distances

    sample = sampled(features, _SAMPLE_ROWS)
    sample -= (mean := sample.mean(axis=0))
    with without_blas_threads():
        gram = sample.T @ sample
        scale = np.sqrt(np.diag(gram))
        if not (scale > 1e-7 * np.abs(mean)).all():
            return False
        values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    if values[0] < 1e-8:
        return False
    whitening, weights = vectors / np.sqrt(values) / scale[:, np.newaxis], scale**-2 / values[0]
    most = limit - 1 / len(sample)

    def below(block: slice) -> bool:
        part = features[block]
        distances(part, mean, weights, bounds := np.empty(len(part)))
        if bounds.max() < most:
            return True
        return bool(np.square((part[~(bounds < most)] - mean) @ whitening).sum(axis=1).max() < most)

    return all(by_blocks(features, below))


def weighted_leverage(parts: Callable[[], Iterator[Floats]]) -> Iterator[Floats]:
    """Yield each row's leverage in exactly these columns, for a table that comes in parts."""
    triangle = None
    for part in parts():
        stacked = part if triangle is None else np.vstack([triangle, part])
        triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
    assert triangle is not None
    norms = np.linalg.norm(triangle, axis=0)
    norms[norms == 0] = 1.0
    _, sizes, right = np.linalg.svd(triangle / norms, full_matrices=False)
    kept = sizes > 1e-10 * sizes[0]
    whitening = right[kept].T / sizes[kept] / norms[:, np.newaxis]
    return (np.square(part @ whitening).sum(axis=1) for part in parts())
