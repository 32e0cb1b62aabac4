"""Standardised differences in a baseline table of two groups."""

import numpy as np
import pytest

from support import clinic, command, divided, result_of, saved


@pytest.mark.parametrize("privacy", ["mpc", "basic"])
def test_they_are_those_of_the_pooled_rows(tmp_path, privacy):
    frame, out = clinic(900), tmp_path / "table.json"
    study = [*saved(tmp_path, *divided(frame, 3)), "--model", "describe", "--privacy", privacy]
    lines = result_of("simulate", *study, "--by", "y", "--out", out)["table"]
    for line in lines:
        values = frame[line["column"]]
        values = values if line["level"] is None else values == line["level"]
        ill, well = values[frame.y == "ill"], values[frame.y == "well"]
        expected = (well.mean() - ill.mean()) / np.sqrt((well.var() + ill.var()) / 2)
        assert line["smd"] == pytest.approx(expected, abs=0.01)
    assert "well less ill" in " ".join(command("show", out).stdout.split())
    assert "smd" not in result_of("simulate", *study, "--by", "ward")["table"][0]


def test_a_suppressed_figure_has_none(tmp_path):
    frame = clinic().assign(bmi=lambda f: f.bmi.mask(f.index == 100, 9999))
    files = saved(tmp_path, *divided(frame, 3))
    lines = result_of("simulate", *files, "--model", "describe", "--by", "y")["table"]
    assert {line["column"] for line in lines if line["smd"] is None} == {"bmi"}
