"""Sums of rows on an integer grid, where no row can weigh more than a stated bound."""

import numpy as np

from unpooled.arrays import Features, Floats

BOUND = 2.0**26  # one row's greatest length on the grid; sums of 2^26 rows stay exact in a float
_DIRECTION = 2.0**13


class ClippedRows:
    """Rows, each with its constant, held as whole-numbered directions and their lengths."""

    def __init__(self, features: Features, constant: float) -> None:
        with np.errstate(over="ignore"):  # an infinite length gives the row no direction
            self._lengths = np.sqrt(_squares(features) + constant**2)
        stretch = _DIRECTION / np.where(self._lengths > 0, self._lengths, 1.0)
        if isinstance(features, np.ndarray):
            self._directions = np.rint(features * stretch[:, np.newaxis])
        else:
            self._directions = features.copy()
            self._directions.data = np.rint(
                features.data * np.repeat(stretch, np.diff(features.indptr))
            )
        self._constants = np.rint(constant * stretch)
        self._grid_lengths = np.sqrt(_squares(self._directions) + self._constants**2).clip(min=1.0)

    def shrinkage(self, longest: float) -> Floats:
        """Weight each row, by its features alone, so that it is no longer than `longest`."""
        return longest / np.maximum(self._lengths, longest)

    def sum(self, row_weights: Floats, clip: float) -> Floats:
        """Sum the weighted rows, each clipped to length `clip`, in units of clip / BOUND."""
        with np.errstate(all="ignore"):  # no weights, however wild, may make one row fail the run
            terms = np.nan_to_num(row_weights * self._lengths / clip).clip(-1e100, 1e100)
        terms /= np.maximum(np.linalg.norm(terms, axis=0), 1.0)
        whole = np.trunc(terms * (BOUND * (1 - 1e-9) / self._grid_lengths))
        return np.column_stack([whole @ self._directions, whole @ self._constants])


def _squares(features: Features) -> Floats:
    if isinstance(features, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", features, features))
    return np.asarray(features.multiply(features).sum(axis=1)).ravel()
