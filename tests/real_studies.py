"""Ordinary papers on public multi-site tables: a baseline table, a crude and an adjusted model."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd

import support
import unpooled
from regression_oracles import pooled_cox, pooled_glm, sites_of, with_party


class Paper(NamedTuple):
    sites: list
    by: str
    model: str
    outcome: str
    terms: list  # the first is the exposure
    options: dict = {}  # noqa: RUF012

    def largest_two(self):
        return self._replace(sites=sorted(self.sites, key=len)[-2:])

    def formulas(self):
        left = "" if self.model == "cox" else f"{self.outcome} ~ "
        return {"crude": left + self.terms[0], "adjusted": left + " + ".join(self.terms)}

    def run(self, folder, **settings):
        """Each analysis's fitted result, and the errors of those that have none."""
        features = [term for term in self.terms if term not in (self.by, "party")]
        analyses = [{"name": "baseline", "model": "describe", "features": features, "by": self.by}]
        for name, formula in self.formulas().items():
            analyses.append({"name": name, "model": self.model, "formula": formula, **self.options})
        lines = _pairs({"format": "unpooled-study", "version": 2, **settings})
        for analysis in analyses:
            lines += ["[[analysis]]", *_pairs(analysis)]
        (path := folder / "study.toml").write_text("\n".join(lines), encoding="utf-8")
        return unpooled.simulate({f"p{k}": site for k, site in enumerate(self.sites)}, study=path)

    def pooled(self, name, estimates):
        """The pooled estimates and errors, against the reference levels that these have."""
        formula = self.formulas()[name]
        used = self.terms if name == "adjusted" else self.terms[:1]
        frame = with_party(self.sites).dropna(subset=[*used, self.outcome])
        for column, level in {e.name.split("=")[0]: e.reference for e in estimates}.items():
            if level is not None:
                frame[column] = pd.Categorical(frame[column], [level, *{*frame[column]} - {level}])
        if self.model == "cox":
            return pooled_cox(frame, formula)
        offset = np.log(frame.expected) if "offset" in self.options else None
        cluster = 1000 * frame.centre + frame.subject if "cluster" in self.options else None
        robust = self.model == "poisson"
        return pooled_glm(frame, self.model, formula, None, offset, robust, cluster)


def _pairs(values):
    return [f"{key} = {json.dumps(value)}" for key, value in values.items()]


def _read(data_dir, name):
    return pd.read_csv(data_dir / name / f"{name}.csv").rename(
        columns=lambda c: c.replace(".", "_")
    )


def _as_levels(frame, *columns):
    return frame.assign(**{c: frame[c].map("l{:.0f}".format, na_action="ignore") for c in columns})


def heart(data_dir):
    names = support.HEART.split(",")
    read = (pd.read_csv(p, names=names, na_values="?") for p in support.heart_files(data_dir))
    sites = [_as_levels(site, "cp", "restecg").eval("ill = 1 * (num > 0)") for site in read]
    terms = ["sex", "age", "cp", "trestbps", "restecg", "thalach", "exang", "oldpeak", "party"]
    return Paper(sites, "ill", "logistic", "ill", terms)


def lung(data_dir):
    frame = _as_levels(_read(data_dir, "lung"), "sex", "ph_ecog").eval("event = status - 1")
    terms, options = ["sex", "age", "ph_ecog", "wt_loss"], {"time": "time", "event": "event"}
    return Paper(sites_of(frame, "inst"), "sex", "cox", "event", terms, options)


def nmes(data_dir):
    terms = [
        "insurance",
        "health",
        "chronic",
        "gender",
        "age",
        "afam",
        "school",
        "income",
        "hospital",
        "party",
    ]
    return Paper(
        sites_of(_read(data_dir, "nmes"), "region"), "insurance", "poisson", "visits", terms
    )


def melanoma(data_dir):
    sites, options = sites_of(_read(data_dir, "melanoma"), "nation"), {"offset": "log(expected)"}
    return Paper(sites, "party", "poisson", "deaths", ["uvb", "party"], options)


def respiratory(data_dir):
    frame = _read(data_dir, "respiratory").eval("good = 1 * (status == 'good')")
    terms, options = ["treatment", "sex", "age", "month", "party"], {"cluster": "subject"}
    return Paper(sites_of(frame, "centre"), "treatment", "logistic", "good", terms, options)


def wine(data_dir):
    read = (pd.read_csv(path, sep=";") for path in support.wine_files(data_dir))
    sites = [site.rename(columns=lambda name: name.replace(" ", "_")) for site in read]
    return Paper(sites, "party", "linear", "quality", [*sites[0].columns[-2::-1], "party"])


def bank(data_dir):
    frame = support.bank(data_dir).eval("took = 1 * (y == 'yes')")
    terms = [
        "housing",
        "age",
        "marital",
        "education",
        "balance",
        "loan",
        "month",
        "campaign",
        "previous",
        "poutcome",
    ]
    return Paper(sites_of(frame, "job"), "housing", "logistic", "took", terms)


def cnsim(data_dir):
    paths = sorted((data_dir / "cnsim").glob("*.csv"))
    sites = [pd.read_csv(path, index_col=0).rename(columns=str.strip) for path in paths]
    terms = ["GENDER", "PM_BMI_CONTINUOUS", "LAB_TSC", "LAB_HDL", "LAB_TRIG", "MEDI_LPD", "DIS_AMI"]
    return Paper(sites, "DIS_DIAB", "logistic", "DIS_DIAB", terms)


PAPERS = [heart, lung, nmes, melanoma, respiratory, wine, bank, cnsim]


def distances(paper, results):
    """How many pooled standard errors each estimate that is shown lies from the pooled one."""
    found = {}
    for name in paper.formulas():
        estimates = results[name]._model.evidence.intervals
        pooled = paper.pooled(name, estimates)
        for own in estimates:
            estimate, error = pooled.loc[own.name]
            gaps = abs(own.estimate - estimate), abs(own.standard_error - error)
            found[name, own.name] = max(gaps) / error
    return found
