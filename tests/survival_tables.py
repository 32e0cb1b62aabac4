"""Tables of times to an event, and what lifelines makes of their pooled rows."""

import warnings

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter

from regression_oracles import fitted

OUTCOME = {"time": "time", "event": "event"}


def trial(rows=300, seed=0, unit=1.0, rate=1 / 300):
    """Three arms, with times that are whole multiples of `unit`."""
    random = np.random.default_rng(seed)
    arm, age = random.choice(["a", "b", "c"], rows), random.normal(60, 9, rows).round()
    ends = random.exponential(1 / rate, rows) * np.exp(0.4 * (arm == "b") - (age - 60) / 30)
    lost = random.uniform(0, 900, rows)
    time = (np.ceil(np.minimum(ends, lost) / unit) * unit).round(6)
    return pd.DataFrame({"time": time, "event": 1 * (ends < lost), "arm": arm, "age": age})


def periods(people=200, seed=0):
    """Start-stop rows: people enter late, and their dose changes at a visit."""
    random, frame = np.random.default_rng(seed), trial(people, seed)
    late = np.floor(frame.time * random.uniform(0, 0.5, people) * (random.random(people) < 0.5))
    frame = frame.assign(person=range(people), entry=late, dose=random.normal(size=people))
    visit = np.floor(random.uniform(frame.entry, frame.time))
    is_split = visit > frame.entry
    first = frame.assign(time=visit, event=0)[is_split]
    second = frame.assign(entry=visit, dose=random.normal(size=people) + frame.event / 2)[is_split]
    rows = pd.concat([frame[~is_split], first, second]).sort_values(["person", "entry"])
    return rows.reset_index(drop=True)


def lung(data_dir):
    frame = pd.read_csv(data_dir / "lung/lung.csv").dropna(subset="inst")
    return frame.assign(event=frame.status - 1).rename(columns={"ph.ecog": "ecog"})


def curves(sites, clear=True, **options):
    return fitted(sites, "mpc", clear, model="kaplan-meier", **OUTCOME, **options)


def figures(run):
    return run.model.predictor.figures(run.model)


def pooled_curve(frame, entry=None, weights=None):
    with warnings.catch_warnings(action="ignore"):
        columns = {"entry": entry and frame[entry], "weights": weights and frame[weights]}
        return KaplanMeierFitter().fit(frame.time, frame.event, **columns)


def groups_of(frame, by):
    return {None: frame} if by is None else {str(k): own for k, own in frame.groupby(by)}
