"""The forecast for trees under `mpc`, against what a run then sends; and progress under `join`."""

import re

import pytest

from consortium import Consortium
from support import clinic, divided, saved, tables
from unpooled.listener import Listener
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation


class Notes(Listener):
    def __init__(self):
        self.said = []

    def note(self, text):
        self.said.append(text)


def three_sites(rows):
    return divided(clinic(rows).assign(y=lambda frame: (frame.y == "ill").astype(int)), 3)


@pytest.mark.parametrize(
    "options", [{"model": "boosted-classifier", "trees": 4, "max_depth": 4}, {"model": "tree"}]
)
def test_the_forecast_is_within_a_factor_of_two_of_the_traffic(options):
    study, notes = make_study({"label": "y", "privacy": "mpc", **options}), Notes()
    run = Simulation(tables(three_sites(600)), study, notes)
    run.run()
    (said,) = (text for text in notes.said if "Expect about" in text)
    first = min(sent.round for sent in run.logs["a"] if "histograms of" in sent.about)
    most = max(sum(sent.size for sent in log if sent.round >= first) for log in run.logs.values())
    assert 0.5 < float(re.search(r"(\d+) MB", said)[1]) / (most / 1e6) < 2


def test_each_depth_of_a_tree_is_reported_to_every_party(tmp_path):
    study = ["--label", "y", "--model", "tree", "--max-depth", 2, "--bins", 4, "--privacy", "basic"]
    for said in Consortium(tmp_path, saved(tmp_path, *three_sites(300)), *study).run().values():
        assert re.findall(r"depth (\d) is finished", said) == ["1", "2"]
