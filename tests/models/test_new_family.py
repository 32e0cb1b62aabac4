"""A family that the package has never heard of gets every command, once it is registered."""

import ast
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import unpooled
from consortium import Consortium
from models.naive_bayes import NaiveBayes
from support import command, divided, error_of, result_of, saved
from unpooled.models.registry import FAMILIES, register

STUDY = ["--label", "y", "--model", "naive-bayes", "--privacy", "basic"]
PROGRAM = f"""
import sys; sys.path.append({str(Path(__file__).parents[1])!r})
from models.naive_bayes import NaiveBayes
from unpooled.models.registry import register; register(NaiveBayes())
from unpooled.cli.main import main; main()
"""


@pytest.fixture
def registered():
    register(NaiveBayes())
    yield
    del FAMILIES["naive-bayes"]


def rings(classes=2):
    """Classes round one centre, which no plane separates."""
    random, y = np.random.default_rng(0), np.arange(300) % classes
    frame = pd.DataFrame(random.normal(size=(300, 3)) * 5.0 ** y[:, np.newaxis], columns=[*"uvw"])
    return frame.assign(y=np.array(["core", "mantle", "shell"])[y])


def pooled(frame):
    return GaussianNB(var_smoothing=0).fit(frame[[*"uvw"]], frame.y)


@pytest.mark.parametrize("classes", [2, 3])
def test_simulate_show_predict_score_and_report(registered, tmp_path, classes):
    frame, model, page = rings(classes), tmp_path / "model.json", tmp_path / "report.html"
    files, oracle = saved(tmp_path, frame[:3], frame[3:100], frame[100:], frame), pooled(frame)
    found = result_of("simulate", *files[:3], *STUDY, "--out", model, "--report", page)
    assert (found["model"], found["rows"], found["privacy"]) == ("naive-bayes", 300, "basic")

    predicted = result_of("predict", model, files[3])
    assert predicted["prediction"] == oracle.predict(frame[[*"uvw"]]).tolist()
    chance = predicted["probability" if classes == 2 else "probability_shell"]
    np.testing.assert_allclose(chance, oracle.predict_proba(frame[[*"uvw"]])[:, -1], atol=1e-9)
    accuracy = result_of("score", model, files[3])["accuracy"]
    assert accuracy == pytest.approx(oracle.score(frame[[*"uvw"]], frame.y))
    assert accuracy > 0.85
    assert unpooled.load(model).predict(frame[[*"uvw"]]).tolist() == predicted["prediction"]

    for text in (command("show", model).stdout, page.read_text("utf-8")):
        assert "Class means" in text
        assert f"{oracle.theta_[0, 0]:.4g}"[:-1] in text
    assert "We fitted a naive-bayes model to 300 rows" in page.read_text("utf-8")


def test_join_in_separate_processes(registered, tmp_path):
    frame = rings()
    three = Consortium(tmp_path, saved(tmp_path, *divided(frame, 3)), *STUDY, "--smoothing", 0.5)
    three.run(program=[sys.executable, "-c", PROGRAM])
    assert (
        "each class's size, sums and sums of squares"
        in command(*three.arguments("b", "--terms")).stdout
    )
    np.testing.assert_allclose(json.loads(three.model())["variances"], pooled(frame).var_ + 0.5)
    assert "each class's sums, masked" in command("log", three.state("b")).stdout


def test_what_it_does_not_serve_is_refused(registered, tmp_path):
    files, model = saved(tmp_path, *divided(rings(), 2)), tmp_path / "model.json"
    command("simulate", *files, *STUDY, "--out", model)
    assert "--smoothing" in command("simulate", "--help").stdout
    for arguments, words in [
        (["simulate", *files, *STUDY, "--privacy", "guarded"], "It has basic"),
        (["simulate", *files, *STUDY, "--alpha", 1], "--alpha does not fit"),
        (["simulate", *files, *STUDY, "--holdout", 0.2], "--holdout does not fit"),
        (["simulate", *files, "--label", "y", "--smoothing", 1], "with --model naive-bayes"),
        (["simulate", *files, *STUDY, "--smoothing", -1], "0 or more"),
        (["export", model, "--format", "sql", "--out", tmp_path / "q.sql"], "cannot be exported"),
        (["compare", *files, *STUDY], "does not serve"),
        (["audit", *files, *STUDY], "no recovery for"),
    ]:
        assert words in error_of(*arguments)


def test_no_module_outside_the_models_holds_a_models_name():
    """What does not hold a name cannot compare it. The default study has the one exception."""
    root, found = Path(unpooled.__file__).parent, []
    for path in root.rglob("*.py"):
        if not path.is_relative_to(root / "models"):
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
            found += [(path.relative_to(root).as_posix(), c) for c in constants if c in FAMILIES]
    # The default model, and the analysis that `init` drafts.
    assert sorted(found) == [("evaluation/draft.py", "describe"), ("study/base.py", "svm")]
