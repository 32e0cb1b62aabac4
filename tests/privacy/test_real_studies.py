"""The disclosure check lets ordinary papers on public multi-site tables stand."""

import pytest

import real_studies
import support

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
