"""Logistic regression that starts from the parties' own fits, however those mislead."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from regression_oracles import assert_matches, fitted, pooled_glm
from unpooled.errors import InputError
from unpooled.models.linear.secure import own_start

FORMULA = "y ~ u + v + w"


def site(seed, rows=700, slope=2.0, level=0.0, shift=0.0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(shift, 1, (rows, 2)), columns=["u", "v"])
    frame["w"] = random.lognormal(0, 1.5, rows)
    chance = expit(level + slope * (frame.u - frame.v / 2 + frame.w / 20))
    return frame.assign(y=(random.random(rows) < chance).astype(int))


SITES = {
    "alike": [site(0), site(1), site(2)],
    "one coded backwards": [site(0, slope=8), site(1, slope=-8), site(2, slope=8)],
    "sorted by label": [site(0).assign(y=0), site(1, shift=1).assign(y=1), site(2)],
    "each separated alone": [site(k, slope=1e4, level=1e4 * (k - 1)) for k in range(3)],
    "rare outcome": [site(k, 1500, slope=1, level=-5) for k in range(3)],
    "tiny beside large": [site(0, 3), site(1, 2000, slope=6), site(2, 40, slope=-3, shift=4)],
}


@pytest.mark.parametrize("name", SITES)
def test_the_pooled_estimates_are_found_and_a_poor_start_costs_few_steps(name, monkeypatch):
    run = fitted(SITES[name], "mpc", model="logistic", formula=FORMULA)
    assert_matches(run, pooled_glm(pd.concat(SITES[name]), "logistic", FORMULA))
    monkeypatch.setattr(own_start, "_FEWEST_ROWS", np.inf)
    from_zero = fitted(SITES[name], "mpc", model="logistic", formula=FORMULA)
    spared = from_zero.model.training.rounds - run.model.training.rounds
    assert spared >= (2 if name == "alike" else -3)


def test_separation_is_still_refused():
    sites = [site(k).eval("y = (u > v) * 1") for k in range(3)]
    with pytest.raises(InputError, match="separat"):
        fitted(sites, "mpc", model="logistic", formula=FORMULA)
