"""Public tables at two parties alone, and how far their result is from that with a helper."""

import json

import numpy as np
import pandas as pd

import support
from consortium import Consortium
from support import command, saved

OUTCOME = ["--label", "y"]
STUDIES = {
    "describe": [],
    "linear": ["--formula", "thalach ~ age + sex + trestbps + exang + oldpeak + y"],
    "logistic": OUTCOME,
    "cox": ["--time", "time", "--event", "status", "--positive", 2, "--formula", "~ age + sex"],
    "svm": OUTCOME,
    "tree": OUTCOME,
}


def public_pair(folder, data_dir, model):
    """Heart with two hospitals' rows at each party, or for `cox` the lung table in two halves."""
    if model == "cox":
        frames = support.divided(pd.read_csv(data_dir / "lung/lung.csv"), 2)
    else:
        X, y = support.heart(data_dir)
        frames = (frame := X.assign(y=y))[:597], frame[597:]
    return Consortium(folder, saved(folder, *frames), "--model", model, *STUDIES[model])


def distance_from_helper(pair):
    """The largest difference between the two models' numbers, as a share of any that is over 1."""
    path = pair.folder / "helped.json"
    command("simulate", *pair.files.values(), *pair.study, "--out", path)
    alone, helped = (json.loads(content) for content in (pair.model(), path.read_bytes()))
    assert alone["training"]["as_pair"] and not helped["training"]["as_pair"]
    for model in (alone, helped):
        del model["training"], model["checksum"]
    return _distance(alone, helped)


def _distance(alone, helped):
    if isinstance(helped, dict) and isinstance(alone, dict) and alone.keys() == helped.keys():
        return max((_distance(alone[key], helped[key]) for key in helped), default=0.0)
    if isinstance(helped, list) and isinstance(alone, list) and len(alone) == len(helped):
        return max(map(_distance, alone, helped), default=0.0)
    if isinstance(helped, float) and isinstance(alone, float):
        return abs(alone - helped) / max(abs(helped), 1.0)
    return 0.0 if alone == helped else np.inf


def sent_by(pair, name):
    return sum(size for (size,) in pair.query(name, "SELECT size FROM outbox"))
