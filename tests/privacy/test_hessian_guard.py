"""When a guard keeps the Hessian back, who is told what, and that the cures work."""

import numpy as np
import pytest

from support import GUARDED, clinic, command, divided, result_of, saved, tables
from unpooled.listener import Listener
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation

STUDY = {"label": "y", "model": "logistic", "intervals": True, "privacy": "guarded"}
STUDY["positive"] = ["well"]
FLAGS = ["--label", "y", "--model", "logistic", "--intervals", "--positive", "well", *GUARDED]


class Heard(Listener):
    def __init__(self):
        self.texts = []

    def warn(self, text):
        self.texts.append(text)


def run(frames, **options):
    """The model, each party's warnings, and the parties whose Hessians left."""
    simulation = Simulation(tables(frames), make_study(STUDY | options), keeps=True)
    for party in simulation.parties.values():
        party.listener = Heard()
    model = simulation.run()["a"].model
    told = {name: " ".join(party.listener.texts) for name, party in simulation.parties.items()}
    links = simulation.network.links
    left = {
        name
        for name, link in links.items()
        if any(tag == "hessian?" and admitted for (_, tag), admitted in link.records.items())
    }
    return model, told, left


def sites(column, common, rare, count, elsewhere=40):
    """Site b holds `count` rows of the rare value, and the others hold `elsewhere`."""
    frames = [part.reset_index(drop=True) for part in divided(clinic(1500), 3)]
    for frame, held in zip(frames, (elsewhere, count, elsewhere), strict=True):
        frame[column] = frame[column] if common is None else common
        frame.loc[: held - 1, column] = rare
        frame.loc[:3, "y"] = ["ill", "well", "well", "ill"]
    return frames


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize(
    ("column", "common", "rare", "elsewhere", "named"),
    [
        ("ward", None, "attic", 40, "ward=attic"),
        ("ward", None, "attic", 0, "ward=(other)"),
        ("ward", None, np.nan, 40, "ward=(missing)"),
        ("stent", 0, 1, 40, "stent"),
        ("dose", 2.5, 7.0, 40, "dose"),
    ],
)
def test_a_rare_level_keeps_the_hessian_back(column, common, rare, elsewhere, named, count):
    model, told, left = run(sites(column, common, rare, count, elsewhere))
    assert (model.training.stopped, model.evidence.intervals) == ("converged", None)
    assert "b" not in left
    assert all("The guard at b refused the Hessian" in text for text in told.values())
    assert [name for name, text in told.items() if f'in "{named}"' in text] == ["b"]


@pytest.mark.parametrize(("count", "min_count", "given"), [(0, 5, 1), (5, 5, 1), (7, 8, 0)])
def test_the_limit_is_min_count(count, min_count, given):
    model, _, left = run(sites("ward", None, "attic", count), min_count=min_count)
    assert bool(model.evidence.intervals) == ("b" in left) == given


def test_each_cure_gives_intervals(tmp_path):
    a, b, c = frames = sites("ward", None, "attic", 3)
    for cured, more in [
        ([frame.replace("attic", "east") for frame in frames], []),
        ([a, b[b.ward != "attic"], c], []),
        (frames, ["--drop", "ward"]),
        (frames, ["--privacy", "basic"]),
    ]:
        assert result_of("simulate", *saved(tmp_path, *cured), *FLAGS, *more)["intervals"]


@pytest.mark.parametrize(
    ("rows", "options", "stopped"), [(900, {"max_rounds": 3}, "max_rounds"), (30, {}, "guard")]
)
def test_no_hessian_leaves_before_training_has_finished(rows, options, stopped):
    model, told, left = run(divided(clinic(rows).drop(columns="ward"), 3), **options)
    assert (model.training.stopped, model.evidence.intervals, left) == (stopped, None, set())
    assert all("lets no Hessian out" in text for text in told.values())


def test_separation_is_suggested_though_the_guard_ends_training(tmp_path):
    frame = clinic(240).assign(y=lambda f: f.age > 50)
    files = saved(tmp_path, *divided(frame, 2))
    study = ["--label", "y", "--model", "logistic", "--intervals", *GUARDED]
    assert "If a column separates the classes" in command("simulate", *files, *study).stderr
    assert 'separated by "age"' in command("simulate", files[0], *study).stderr
