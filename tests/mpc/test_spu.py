"""Whole fits on SPU, against the pooled table."""

import pytest

import oracles
from mpc.clear import needs_spu
from support import clinic, command, divided, saved, slow

pytestmark = needs_spu


@pytest.mark.parametrize("model", ["logistic", pytest.param("svm", marks=slow)])
def test_spu_gives_the_pooled_model(tmp_path, model):
    frame, path = clinic(120)[["age", "bmi", "y"]], tmp_path / "model.json"
    study = ["--label", "y", "--model", model, "--privacy", "mpc", "--engine", "spu"]
    command("simulate", *saved(tmp_path, *divided(frame, 2)), *study, "--out", path)
    assert oracles.true_gap(path, model, frame.drop(columns="y"), frame.y) < 1e-3
