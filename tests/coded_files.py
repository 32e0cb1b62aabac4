"""Tables saved as SPSS, Stata and R files, with value labels and factors."""

import pandas as pd
import pyreadstat
import rdata


def labelled(frame, path, **labels):
    """Save an SPSS or Stata file, with each named column's label for each code."""
    write = pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_dta
    write(frame, path, variable_value_labels=labels)
    return path


def with_factors(frame, path, **levels):
    """Save an R file, with each named column as a factor of these levels."""
    factors = {
        name: pd.Categorical(frame[name], pd.Index(order, dtype=object))
        for name, order in levels.items()
    }
    rdata.write_rds(path, frame.assign(**factors).reset_index(drop=True))
    return path
