"""The tables that the benchmarks of speed and scale run on."""

import os
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file


def dense(rows: int, columns: int = 54, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Standardised columns, each correlated 0.8 with the next; the best plane errs on about 15%."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    for column in range(1, columns):
        X[:, column] = 0.8 * X[:, column - 1] + 0.6 * X[:, column]
    X -= X.mean(axis=0)
    X /= X.std(axis=0)
    scores = X @ np.random.default_rng(0).normal(size=columns)
    return X, (scores + 0.5 * scores.std() * random.normal(size=rows) > 0).astype(int)


def scattered(rows: int, columns: int = 50_000, filled: int = 75) -> tuple[object, np.ndarray]:
    """Sparse rows of unit length, with `filled` values each."""
    random = np.random.default_rng(0)
    band = columns // filled
    indices = random.integers(band, size=(rows, filled), dtype=np.int32)
    indices += np.arange(filled, dtype=np.int32) * band
    values = random.random((rows, filled))
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    starts = np.arange(rows + 1, dtype=np.int32) * filled
    X = sparse.csr_array((values.ravel(), indices.ravel(), starts), (rows, columns))
    scores = X @ random.normal(size=columns)
    return X, (scores + 0.5 * scores.std() * random.normal(size=rows) > 0).astype(int)


def a9a() -> tuple[object, np.ndarray] | None:
    path = Path(os.environ.get("UNPOOLED_DATA_DIR", "")) / "a9a" / "a9a"
    if not path.is_file():
        return None
    X, y = load_svmlight_file(path)
    X = sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    return X, (y > 0).astype(int)


def thirds(rows: int) -> np.ndarray:
    return np.arange(rows) * 3 // rows
