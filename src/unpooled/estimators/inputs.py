"""From what scikit-learn users pass to the tables that parties hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from unpooled.data.read import column_from_values, from_frame, is_frame
from unpooled.data.reading import Reading
from unpooled.data.table import Matrix, Table
from unpooled.data.text import quoted
from unpooled.errors import InputError
from unpooled.study import Study

_ARRAY = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}


def training_table(
    estimator: Any, X: Any, y: Any, study: Study, reading: Reading
) -> tuple[Table | Matrix, Any, str | None]:
    """The table with its label, the labels as an array, and the label's name."""
    supervised = study.model != "one-class"
    name = y.name if isinstance(getattr(y, "name", None), str) and y.name.strip() else "label"
    if not is_frame(X):
        if not supervised:
            return Matrix("X", _canonical(validate_data(estimator, X, **_ARRAY))), None, None
        X, y = validate_data(estimator, X, y, y_numeric=study.regresses, **_ARRAY)
        if study.classifies:
            check_classification_targets(y)
        return Matrix("X", _canonical(X), column_from_values(y, name, "y")), y, name
    table = from_frame(X, "X", reading)
    estimator.n_features_in_ = len(table.names)
    estimator.feature_names_in_ = np.array(table.names, dtype=object)
    if not supervised:
        return table, None, None
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if table.find(name) is not None and name != "label":
        raise InputError(f"X holds the label, {quoted(name)}. Drop that column from X.")
    while table.find(name) is not None:
        name += "_"
    y = column_or_1d(np.asarray(y), warn=True)
    return table.with_column(column_from_values(y, name, "y")), y, name


def new_table(estimator: Any, X: Any, named: bool, reading: Reading) -> Table | Matrix:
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
        names, codes = np.unique(parties, return_inverse=True)
        complete = all(name is not None and name == name for name in names.tolist())
    except TypeError:
        complete = False
    if not complete:
        raise InputError("parties must name a party for every row, all as text or all as numbers.")
    parts = {}
    for code, name in enumerate(names.tolist()):
        parts[str(name)] = part = table.take(np.flatnonzero(codes == code))
        part.source = f"party {name}"
    return parts


def _canonical(X: Any) -> Any:
    if not sparse.issparse(X):
        return np.ascontiguousarray(X)
    X = sparse.csr_array(X)
    if np.isnan(X.data).any():
        raise InputError("Sparse X holds NaN. Fill the missing values, or pass a dense array.")
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
