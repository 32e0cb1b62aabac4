"""Real runs through a folder that behaves as a network share does."""

import re
import sys
from pathlib import Path

import pytest

from consortium import Consortium, finish
from support import clinic, command, divided, sample, saved

ON_SHARE = [sys.executable, Path(__file__).with_name("share.py")]
TREES = ["--model", "boosted-classifier", "--trees", 3, "--max-depth", 2, "--bins", 4]
STREAM, ENVELOPE = "stream.*.from-c.*", "to-b.from-c.*.attempt-*"
LINEAR = ["--model", "linear", "--formula", "pulse ~ bmi"]


def three_parties(folder, study):
    frame = clinic().assign(y=lambda frame: (frame.y == "ill").astype(int))
    return Consortium(folder, saved(folder, *divided(frame, 3)), *study, "--privacy", "mpc")


def test_trees_finish_and_show_progress_on_a_share_that_remembers_missing_names(tmp_path):
    parties = three_parties(tmp_path, [*TREES, "--label", "y"])
    for said in parties.run("--timeout", 60, program=ON_SHARE).values():
        assert "in about 9 secure computations. Expect about" in said
        assert re.findall(r"round (\d) of 3 is finished(, about)?", said) == [
            ("1", ""),
            ("2", ", about"),
            ("3", ""),
        ]
    command("simulate", *parties.files.values(), *parties.study, "--out", tmp_path / "alone.json")
    assert parties.model() == (tmp_path / "alone.json").read_bytes()


@pytest.mark.parametrize("closed", sample([STREAM, ENVELOPE], STREAM))
def test_an_unreadable_file_is_blamed_on_its_rights_and_not_on_its_sender(tmp_path, closed):
    parties = three_parties(tmp_path, LINEAR)
    others = [parties.start(name) for name in "ac"]
    try:
        for name, process in zip("ac", others, strict=True):
            parties.await_row(name, "SELECT 1 FROM facts WHERE name = 'ready'", process)
        denied = {"program": ON_SHARE, "environment": {"UNREADABLE": closed}}
        said = finish(parties.start("b", "--timeout", 10, **denied), code=3)
        assert "cannot read" in said and "Permission denied; each party needs the right" in said
        assert "Nothing came from" not in said
        for process in [parties.start("b"), *others]:
            finish(process)
    finally:
        for process in others:
            process.kill()
    assert parties.model()
