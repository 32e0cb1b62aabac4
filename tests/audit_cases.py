"""Tables on which the audit's recoveries have something to find."""

import numpy as np
import pandas as pd

from mpc.studies import Run
from support import adult, clinic
from unpooled.runs.simulation import Network

ADULT_MIXED = ["age", "education_num", "hours", "fnlwgt", "gain", "loss", "sex", "country"]
ADULT_CATEGORIES = ["marital", "race", "sex", "relationship"]


def without_secrets(monkeypatch):
    """Run the same programs on the engine that has no secrets, which is much faster."""
    monkeypatch.setattr(Network, "_compute", lambda _, steps: Run([], {})._compute(steps))


def census(rows, seed=0):
    """Only categories, with common levels and some rare combinations of them."""
    random, columns, risk = np.random.default_rng(seed), {}, np.zeros(rows)
    shares = {
        "region": [0.6, 0.2, 0.1, 0.1],
        "work": [0.7, 0.2, 0.1],
        "home": [0.75, 0.15, 0.1],
        "sex": [0.5, 0.5],
    }
    for name, chances in shares.items():
        codes = random.choice(len(chances), rows, p=chances)
        columns[name] = [f"{name} {code}" for code in codes]
        risk += random.normal(size=len(chances))[codes]
    ill = risk - risk.mean() + random.logistic(size=rows) > 0
    return pd.DataFrame(columns).assign(y=np.where(ill, "yes", "no"))


def sites_with_a_rare_level(held, rows=600, seed=0):
    """The first site names the ward "attic", and each other site holds it in `held` rows."""
    frames = [clinic(rows, seed + site) for site in range(len(held) + 1)]
    for frame, count in zip(frames, [20, *held], strict=True):
        frame.loc[: count - 1, "ward"] = "attic"
    return frames


def adult_sites(data_dir, columns, sizes, seed):
    frame = adult(data_dir).rename(columns={"income": "y"}).sample(frac=1, random_state=seed)
    ends = np.cumsum(sizes)
    return [frame[[*columns, "y"]][end - size : end] for size, end in zip(sizes, ends, strict=True)]
