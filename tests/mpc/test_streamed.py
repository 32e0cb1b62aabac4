"""Regressions whose shares lie on disk and go through the engine a chunk of rows at a time."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from consortium import Consortium, finish, launch
from mpc.studies import study
from regression_oracles import assert_matches, estimates_of, fitted, pooled_glm, table_of
from support import clinic, divided, saved
from unpooled.errors import InputError
from unpooled.mpc import local, scratch
from unpooled.mpc.builtin import dealer, holder

WINDOW = 2**18


@pytest.fixture
def on_disk(monkeypatch):
    """Make a table of some hundred rows a large one. Gives the shapes of the arrays on disk."""
    shapes, array = [], scratch._Disk.array
    monkeypatch.setattr(scratch, "CHUNK_CELLS", 2_000)
    monkeypatch.setattr(scratch, "MOST_IN_MEMORY", 1_000)
    monkeypatch.setattr(
        scratch._Disk, "array", lambda *given: shapes.append(given[1]) or array(*given)
    )
    for role in (dealer, holder):
        monkeypatch.setattr(role, "WINDOW_BYTES", WINDOW)
    return shapes


def visits(rows=700):
    random, frame = np.random.default_rng(0), clinic(rows)
    rate = np.exp(frame.age / 60 + 0.4 * (frame.ward == "east")) * random.gamma(2, 0.5, rows)
    years = random.uniform(0.5, 2, rows)
    return frame.assign(
        y=(frame.y == "ill").astype(int),
        years=years,
        visits=random.poisson(rate * years),
        weight=random.uniform(0.2, 3, rows),
    )


def sites_of(frame):
    return [frame[:3], frame[3:-60], frame[-60:]]


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("logistic", "y ~ age + bmi + ward", {}),
        ("logistic", "y ~ age * ward", {"weights": "weight"}),
        ("poisson", "visits ~ age + ward", {"offset": "log(years)"}),
        ("linear", "pulse ~ age + bmi + ward", {"weights": "weight"}),
    ],
)
def test_streamed_rows_give_the_pooled_regression(on_disk, model, formula, options):
    frame = visits()
    run = fitted(sites_of(frame), "mpc", clear=False, model=model, formula=formula, **options)
    weights = frame.weight if "weights" in options else None
    offset = np.log(frame.years) if "offset" in options else None
    assert_matches(run, pooled_glm(frame, model, formula, weights, offset, robust=bool(options)))
    assert any(len(shape) == 2 and shape[0] == len(frame) for shape in on_disk)


def test_a_further_parameter_is_added_up_over_the_chunks(on_disk):
    frame, formula = visits(400), "visits ~ age + ward"
    options = {"model": "negative-binomial", "formula": formula, "errors": "model"}
    pooled = smf.negativebinomial(formula, frame).fit(method="newton", disp=False)
    expected = table_of(pooled.params, pooled.bse).drop("alpha")
    assert_matches(fitted(sites_of(frame), "mpc", clear=False, **options), expected)


def test_the_check_hides_and_omits_what_it_does_in_memory(request):
    frame = visits().drop(columns=["visits", "years", "weight"])
    frame.loc[[1, 650], "ward"], frame.loc[::9, "bmi"], frame.loc[660, "pulse"] = "attic", None, 1e4
    levels = {"ward": ["attic", "east", "north", "west"]}

    def runs():
        common = {"clear": False, "model": "logistic", "levels": levels}
        formula = "y ~ age + bmi + pulse + ward"
        return (
            study(None, sites_of(frame), alpha=0.01, **common),
            fitted(sites_of(frame), "mpc", formula=formula, **common),
        )

    in_memory = runs()
    request.getfixturevalue("on_disk")
    for expected, found in zip(in_memory, streamed := runs(), strict=True):
        assert found.model.suppressed() == expected.model.suppressed()
        np.testing.assert_allclose(
            found.model.predictor.weights, expected.model.predictor.weights, atol=2e-3
        )
    assert streamed[0].model.evidence.omitted
    assert "pulse" not in estimates_of(streamed[1]).dropna().index


def test_the_dealer_keeps_close_to_the_holder(on_disk, monkeypatch):
    unread, send, receive = [0], local._MemoryChannel.send, local._MemoryChannel.receive

    def noted_send(channel, recipient, content):
        if (channel.name, recipient) == ("p2", "p1"):
            unread.append(len(content))
        send(channel, recipient, content)

    def noted_receive(channel, sender):
        content = receive(channel, sender)
        if (sender, channel.name) == ("p2", "p1"):
            unread.append(-len(content))
        return content

    monkeypatch.setattr(local._MemoryChannel, "send", noted_send)
    monkeypatch.setattr(local._MemoryChannel, "receive", noted_receive)
    fitted(divided(visits(3_000), 3), "mpc", clear=False, model="logistic", formula="y ~ age + bmi")
    assert np.cumsum(unread).max() < 2 * WINDOW + max(unread) < np.abs(unread).sum() / 10


def test_a_full_disk_is_named_with_its_cure(on_disk, monkeypatch):
    def full(file, size):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("unpooled.arrays.storage._reserve", full)
    with pytest.raises(InputError, match=r"shares of a large table .* No space .* set TMPDIR"):
        fitted(divided(visits(), 3), "mpc", clear=False, model="logistic", formula="y ~ age")


def test_processes_take_a_hand_in_of_many_parts_in_batches(tmp_path):
    frame, formula = visits(2_000), "y ~ age + bmi + ward"
    files = saved(tmp_path, *divided(frame, 4))
    group = Consortium(tmp_path, files, "--model", "logistic", "--formula", formula)
    small = (
        "from unpooled.mpc import scratch; from unpooled.runs import delivery; import runpy; "
        "scratch.CHUNK_CELLS = scratch.MOST_IN_MEMORY = 1500; delivery._BATCH_BYTES = 10_000; "
        "runpy.run_module('unpooled', run_name='__main__')"
    )
    program = [sys.executable, "-c", small]
    said = [finish(p) for p in [launch(*group.arguments(n), program=program) for n in group.files]]
    assert "another run" not in "".join(said)
    assert group.query("d", "SELECT 1 FROM outbox WHERE tag = 'shares-2'")
    found = pd.DataFrame(json.loads(group.model())["evidence"]["intervals"]).set_index("name")
    expected = pooled_glm(frame, "logistic", formula)
    assert ((found.estimate - expected.estimate) / expected.error).abs().max(skipna=False) < 0.01
