"""The disclosure check lets ordinary papers on public multi-site tables stand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import real_studies
import support
import unpooled

NAMES = [(make.__name__, sites) for make in real_studies.PAPERS for sites in ("own", "largest two")]
QUICK = [("heart", "own"), ("lung", "largest two"), ("melanoma", "own"), ("cnsim", "largest two")]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", support.sample(NAMES, *QUICK), ids=str)
def test_no_analysis_is_refused_and_every_estimate_is_the_pooled_one(data_dir, tmp_path, case):
    paper = getattr(real_studies, case[0])(data_dir)
    paper = paper if case[1] == "own" else paper.largest_two()
    results = paper.run(tmp_path)
    assert not results.failed
    distances = real_studies.distances(paper, results)
    assert max(distances.values()) < 0.01
    assert len(distances) >= len(paper.terms)


def test_a_raw_cubic_predicts_as_the_pooled_one_although_its_weights_are_rounded(data_dir):
    frame = pd.read_csv(data_dir / "default/default.csv")
    frame["default"] = 1 * (frame.default == frame.default.max())
    formula = "default ~ balance + I(balance**2) + I(balance**3)"
    sites = dict(zip("abc", support.divided(frame, 3), strict=True))
    found = unpooled.simulate(sites, model="logistic", formula=formula).predict_proba(frame)[:, 1]
    pooled = smf.logit(formula, frame.eval("balance = balance / 1000")).fit(disp=False).predict()
    print(np.abs(found - pooled).max())
    np.testing.assert_allclose(found, pooled, atol=1e-3)
