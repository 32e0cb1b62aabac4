"""From what scikit-learn users pass to the tables that parties hold."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d, validate_data

from unpooled.arrays import Floats, Indices
from unpooled.arrays.chunks import view
from unpooled.arrays.threads import shared
from unpooled.errors import InputError
from unpooled.formula.nodes import columns_in
from unpooled.formula.terms import parse_formula
from unpooled.models.family import Family
from unpooled.tables.codebook import Codebook
from unpooled.tables.column import Column
from unpooled.tables.frames import as_table, column_from_values, from_frame, is_frame, spell
from unpooled.tables.options import ReadOptions
from unpooled.tables.table import Matrix, Table
from unpooled.text import quoted

_ARRAY = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}


def training_table(
    estimator: Any, X: Any, y: Any, family: Family[Any], formula: str | None, reading: ReadOptions
) -> tuple[Table | Matrix, Any, str | None]:
    """The table with its label, the labels as an array, and the label's name."""
    kind, left = family.estimator_type, parse_formula(formula).label if formula else None
    name = y.name if isinstance(getattr(y, "name", None), str) and y.name.strip() else "label"
    name = columns_in(left.expressions[0])[0] if left else name
    if kind == "outlier_detector":
        return feature_table(estimator, X, reading), None, None
    given = y if kind == "classifier" else None
    if not is_frame(X):
        labelled = {"y_numeric": kind == "regressor", "ensure_min_samples": estimator._fewest_rows}
        X, y = validate_data(estimator, X, y, **_ARRAY, **labelled)
        if kind == "classifier" and y.dtype.kind not in "biu":
            check_classification_targets(y)
        return (
            Matrix("X", _canonical(X), as_factor(column_from_values(y, name, "y"), given)),
            y,
            name,
        )
    table = feature_table(estimator, X, reading)
    assert isinstance(table, Table)
    if y is None and left and table.find(name) is not None:
        return table, None, name
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if not formula and table.find(name) is not None and name != "label":
        raise InputError(f"X holds the label, {quoted(name)}. Drop that column from X.")
    name, y = name if left else _unused(table, name), column_or_1d(np.asarray(y), warn=True)
    return table.with_column(as_factor(column_from_values(y, name, "y"), given)), y, name


def as_factor(column: Column, values: Any) -> Column:
    """Give a column the order of levels that its values had, if they were a pandas Categorical."""
    if not is_categorical(values):
        return column
    return column.with_labels(Codebook.of_factor(list(map(spell, values.dtype.categories))))


def is_categorical(values: Any) -> bool:
    return getattr(getattr(values, "dtype", None), "name", None) == "category"


def feature_table(estimator: Any, X: Any, reading: ReadOptions) -> Table | Matrix:
    if not is_frame(X):
        return Matrix("X", _canonical(validate_data(estimator, X, **_ARRAY)))
    table = from_frame(X, "X", reading)
    estimator.n_features_in_ = len(table.names)
    estimator.feature_names_in_ = np.array(table.names, dtype=object)
    return table


def with_label(formula: str, label: str | None) -> str:
    """A formula that is only a right side gets `y` as its left."""
    if label is None or parse_formula(formula).label:
        return formula
    return f"`{label}` ~ {formula.strip().removeprefix('~').strip()}"


def with_values(table: Table | Matrix, values: Any, name: str, source: str) -> tuple[Table, str]:
    """The table with one more column, and the name that it got."""
    if isinstance(table, Matrix):
        dense = table.values if isinstance(table.values, np.ndarray) else table.values.toarray()
        table = as_table(replace(table, values=dense))
    name = _unused(table, name)
    return table.with_column(as_factor(column_from_values(values, name, source), values)), name


def with_weights(table: Table | Matrix, given: Any) -> tuple[Table, str]:
    weights = np.asarray(given, np.float64)
    weights = np.full(table.n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (table.n_rows,) or not np.isfinite(weights).all():
        raise InputError(
            f"sample_weight must hold a finite number for each of {table.n_rows:,} rows."
        )
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some rows a weight above zero.")
    return with_values(table, weights, "sample_weight", "sample_weight")


def _unused(table: Table, name: str) -> str:
    while table.find(name) is not None:
        name += "_"
    return name


def new_table(estimator: Any, X: Any, named: bool, reading: ReadOptions) -> Table | Matrix:
    """Rows to predict. `named` says whether the model knows its columns by name."""
    if is_frame(X) and named:
        return from_frame(X, "X", reading)
    return Matrix("X", _canonical(validate_data(estimator, X, reset=False, **_ARRAY)))


def divide(table: Table | Matrix, parties: Any) -> Mapping[str, Table | Matrix]:
    """One table for each party, in the sorted order of the parties' labels."""
    if parties is None:
        return {"local": table}
    parties = np.asarray(parties)
    if parties.shape != (table.n_rows,):
        raise InputError(
            f"parties must give one label for each of the {table.n_rows:,} rows, "
            f"but its shape is {parties.shape}."
        )
    try:
        starts = np.flatnonzero(np.append(True, parties[1:] != parties[:-1]))
        names, codes = np.unique(parties[starts], return_inverse=True)
        complete = all(name is not None and name == name for name in names.tolist())
    except TypeError:
        complete = False
    if not complete:
        raise InputError("parties must name a party for every row, all as text or all as numbers.")
    parts, lengths = {}, np.diff(starts, append=table.n_rows)
    for code, name in enumerate(names.tolist()):
        parts[str(name)] = part = _part(table, np.flatnonzero(np.repeat(codes == code, lengths)))
        part.source = f"party {name}"
    return parts


def _part(table: Table | Matrix, rows: Indices) -> Table | Matrix:
    """Adjoining rows of an array are not copied."""
    if isinstance(table, Table) or rows[-1] - rows[0] >= len(rows):
        return table.take(rows)
    label = None if table.label is None else table.label.take(rows)
    values = view(table.values, slice(rows[0], rows[-1] + 1))
    return replace(table, values=values, label=label, lines=rows + 1)


def _canonical(X: Any) -> Any:
    if not sparse.issparse(X):
        if not _plainly_finite(X := np.ascontiguousarray(X)):
            assert_all_finite(X, allow_nan=True, input_name="X")
        return X
    X = sparse.csr_array(X)
    if not _plainly_finite(X.data):
        assert_all_finite(X.data, allow_nan=True, input_name="X")
        if np.isnan(X.data).any():
            raise InputError("Sparse X holds NaN. Fill the missing values, or pass a dense array.")
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _plainly_finite(values: Floats) -> bool:
    """scikit-learn's own first check, on all cores."""
    flat = values.reshape(-1)
    return all(shared(lambda a, b: np.isfinite(np.einsum("i->", flat[a:b])), flat.size, flat.size))
