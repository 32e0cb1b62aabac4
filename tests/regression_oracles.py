"""statsmodels and lifelines on the pooled rows, under the names that our estimates have."""

import re
import warnings

import lifelines
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

from mpc.studies import Run

FAMILIES = {
    "linear": sm.families.Gaussian,
    "logistic": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}


def our_name(name):
    """`C(arm)[T.b]:age` as `arm=b:age`."""
    name = re.sub(r"(?:C\((\w+)[^)]*\)+|(\w+))\[(?:T\.)?([^]]+)\]", r"\1\2=\3", name)
    return {"Intercept": "(intercept)"}.get(name, name)


def table_of(estimates, errors):
    return pd.DataFrame({"estimate": estimates, "error": errors}).rename(our_name)


def pooled_glm(frame, model, formula, weights=None, offset=None, robust=False, cluster=None):
    covariance = {"cov_type": "HC0"} if robust else {}
    if cluster is not None:
        groups = {"groups": pd.factorize(cluster)[0], "use_correction": False}
        covariance = {"cov_type": "cluster", "cov_kwds": groups}
    with warnings.catch_warnings(action="ignore"):
        if model == "linear" and offset is None:
            fit = smf.wls(formula, frame, weights=1.0 if weights is None else weights)
            fit = fit.fit(**covariance)
        else:
            fit = smf.glm(
                formula, frame, family=FAMILIES[model](), offset=offset, var_weights=weights
            ).fit(tol=1e-13, **covariance)
    return table_of(fit.params, fit.bse)


def pooled_cox(frame, formula, **options):
    with warnings.catch_warnings(action="ignore"):
        fit = lifelines.CoxPHFitter().fit(
            frame,
            "time",
            "event",
            formula=formula,
            fit_options={"precision": 1e-12, "r_precision": 1e-16},
            **options,
        )
    return table_of(fit.params_, fit.standard_errors_)


def sites_of(frame, by):
    return [site for _, site in frame.groupby(by)]


def with_party(sites):
    """The pooled table, with the names that `fitted` gives the parties."""
    named = [site.assign(party=f"p{k}") for k, site in enumerate(sites)]
    return pd.concat(named, ignore_index=True)


def fitted(sites, privacy, clear=True, **options):
    """Under mpc, `clear` runs the engine without secrets, which is faster and checks ranges."""
    return Run(sites, {"label": None, "privacy": privacy, **options}, clear)()


def estimates_of(run):
    rows = {e.name: (e.estimate, e.standard_error) for e in run.model.evidence.intervals}
    return pd.DataFrame(rows, ["estimate", "error"]).T


def assert_matches(run, expected, only=None):
    """To 1e-5 in the clear, and in secret to 0.01 standard errors."""
    found = estimates_of(run)
    if only is None:
        assert sorted(found.index) == sorted(expected.index)
    found, expected = (table.loc[only or expected.index] for table in (found, expected))
    gaps = np.abs(found - expected)
    limit = 0.01 * expected.error if run.model.engine else 1e-5 * np.minimum(expected.error, 1)
    assert (gaps.max(axis=1) < limit).all(), gaps.div(expected.error, axis=0)
