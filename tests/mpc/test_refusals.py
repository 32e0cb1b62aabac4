"""What is refused before any traffic."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from mpc.cases import Case, synthetic
from unpooled.errors import InputError
from unpooled.integrations.mpc import api


def mute(names):
    """A channel that can neither send nor receive."""
    return SimpleNamespace(name=names[0], names=tuple(names))


@pytest.mark.parametrize(
    ("model", "change", "options", "words"),
    [
        ("svm", {}, {"alpha": 1e-9}, "too small"),
        ("logistic", {}, {"alpha": 1e6}, "Lower --alpha"),
        ("svm", {"x0": lambda f: f.x1 / f.x1.std() + 2000}, {"standardize": False}, "column 1 "),
        ("svr", {"y": lambda f: f.y * 1e9}, {}, "larger units"),
        ("elastic-net", {"y": lambda f: f.y + 1e6}, {"intercept": False}, "--no-intercept"),
        ("svm", {}, {"class_weight": {"0": 1e-6, "1": 1e6}}, "class weights"),
        ("one-class", {}, {"nu": 1e-5}, "--nu"),
        ("svm", {}, {"kernel": "rbf", "components": 5000}, "4,096 encoded columns"),
        ("perceptron", {}, {}, "Perceptron"),
    ],
)
def test_out_of_range(model, change, options, words):
    task = Case.of(synthetic(model).assign(**change), model, **options).task
    with pytest.raises(InputError, match=words):
        api.fit_rows(mute("ab"), task, "ab", print)


def test_too_many_rows():
    task = Case.of(synthetic("svm"), "one-class").task
    for rows, words in ((10**6, "rows at most"), (10**5, "memory")):
        with pytest.raises(InputError, match=words):
            api.check_range(replace(task, total_rows=rows))


def test_party_counts_and_kernels():
    task = Case.of(synthetic("svm"), "svm", kernel="rbf").task
    for call, words in [
        (lambda: api.fit_rows(mute("a"), task, "a", print), "two parties or more"),
        (lambda: api.fit_rows(mute("abcd"), task, "abz", print), "Name three"),
        (lambda: api.intersect(mute("abcd"), ["1"]), "two or three"),
        (lambda: api.fit_columns(mute("ab"), task, "a", print), "--kernel linear"),
        (lambda: api.score_columns(mute("ab"), np.ones((1, 1)), "z"), "not one of"),
        (lambda: api.score_columns(mute("ab"), np.full((1, 1), np.nan), "a"), "cannot add"),
    ]:
        with pytest.raises(InputError, match=words):
            call()


def test_without_spu_the_message_gives_a_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "spu", None)
    with pytest.raises(InputError, match=r'pip install "\.\[mpc\]"'):
        api.require_engine()


def test_the_calls_load_neither_spu_nor_jax():
    code = f"import sys, {api.__name__}; sys.exit(bool({{'spu', 'jax'}} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
