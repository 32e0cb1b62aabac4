"""Names that could steer a terminal, figures as people read them, and options at their extremes."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import unpooled
from support import DP, clinic, command, divided, error_of, estimator, problem, result_of, saved
from unpooled.models.registry import all_options

CONTROLS = "\x1b\x9b\u202e\u2066\x7f"


def test_control_characters_are_escaped_and_json_gives_them_back(tmp_path):
    name, level, label = (f"{word}{CONTROLS}[2Jé" for word in ("age", "east", "ill"))
    frame = clinic(600).rename(columns={"age": name}).replace({"east": level, "ill": label})
    files, model, page = (
        saved(tmp_path, *divided(frame, 3)),
        tmp_path / "m.json",
        tmp_path / "r.html",
    )
    for target in ("ward", "y"):
        study = [*files, "--label", target, "--model", "logistic", "--out", model, "--report", page]
        for call in (
            ["simulate", *study],
            ["show", model],
            ["predict", model, files[0]],
            ["check", files[0]],
        ):
            for form in ([], ["--json"]):
                assert not set(CONTROLS) & set(command(*call, *form).output)
        command("predict", model, files[0], "--out", tmp_path / "p.csv")
        for path in (page, tmp_path / "p.csv"):
            assert not set(CONTROLS) & set(text := path.read_text("utf-8"))
            assert r"\x1b\x9b\u202e" in text
    assert {name, f"ward={level}"} <= set(result_of("show", model)["columns"])
    assert label in result_of("predict", model, files[0])["prediction"]


def test_spaces_and_joiners_in_labels_are_left_alone(tmp_path):
    labels = {"ill": "très\u00a0mal", "well": "می\u200cشود"}
    files = saved(tmp_path, *divided(clinic().replace(labels), 2))
    command("simulate", *files, "--label", "y", "--model", "logistic", "--out", tmp_path / "m")
    classes = result_of("show", tmp_path / "m")["classes"]
    lines = command("predict", tmp_path / "m", files[0]).stdout.splitlines()[1:]
    assert {line.split(",")[0] for line in lines} == set(classes)


def test_rounding_is_not_shown_as_a_figure_and_one_is_singular(tmp_path):
    x, z = np.tile([-1.3, -1.3, 1.3, 1.3], 30), np.tile([-0.7, 0.7], 60)
    frame = pd.DataFrame({"x": x, "z": z, "y": 0.1 * x + 0.3 * x * z})
    files, model = saved(tmp_path, *divided(frame, 2), frame[:1]), tmp_path / "m.json"
    study = [
        *files[:2],
        "--label",
        "y",
        "--model",
        "elastic-net",
        "--privacy",
        "basic",
        "--out",
        model,
    ]
    for more in ([], ["--intervals"]):
        command("simulate", *study, *more)
        assert not re.search(r"\de-1\d", command("show", model).stdout)
    assert (
        "Wrote 1 prediction to"
        in command("predict", model, files[2], "--out", tmp_path / "p").stdout
    )


def test_a_small_gap_is_not_shown_as_zero(tmp_path):
    study = ["--label", "y", "--privacy", "basic", "--tol", 1e-13, "--max-rounds", 80]
    result = result_of("simulate", *saved(tmp_path, *divided(clinic(), 3)), *study)
    shown = float(re.search(r"at most ([\d.]+)%", " ".join(result["warnings"]))[1])
    assert result["gap_bound"] <= shown / 100 < 5e-5


CONTEXTS = {
    "dp_epsilon": DP[2:4],
    "dp_delta": DP[2:6],
    "epsilon": ["--model", "svr", "--label", "bmi"],
    "nu": ["--model", "one-class", "--components", 8],
    "l1_ratio": ["--model", "elastic-net", "--label", "bmi"],
    "gamma": ["--kernel", "rbf", "--components", 8],
    "components": ["--kernel", "rbf"],
}
WAYS = [
    [],
    ["--solver", "pegasos"],
    ["--model", "logistic"],
    ["--model", "elastic-net", "--label", "bmi"],
]
NUMERIC = [o for o in all_options().values() if o.about.form in ("number", "numbers", "integer")]


@pytest.mark.parametrize("option", NUMERIC, ids=lambda option: option.name)
def test_a_number_at_its_extremes_works_or_is_refused(tmp_path, option):
    values = ["nan", "inf", -1, 0, 5e-324, 1e-30, 1e-12, 1e30, 1e300]
    values = [-1, 0, 1, 2**31, 10**30] if option.about.form == "integer" else values
    files, model = saved(tmp_path, *divided(clinic(120), 2)), tmp_path / "m.json"
    for way in WAYS if option.name in ("alpha", "tol") else [CONTEXTS.get(option.name, [])]:
        for value in values:
            study = [
                "--label",
                "y",
                "--privacy",
                "basic",
                "--max-rounds",
                6,
                *way,
                option.flag,
                value,
            ]
            done = command("simulate", *files, *study, "--out", model, "--json", code=(0, 2, 4))
            if done.exit_code == 0:
                json.loads(done.stdout)
                command("predict", model, files[0])
            else:
                assert "--" in done.stderr, (value, done.stderr)


@pytest.mark.parametrize("weight", [-1, 0, np.nan, np.inf, 1e300])
def test_a_class_weight_must_be_usable(tmp_path, weight):
    with pytest.raises(unpooled.InputError, match=r"class.weight must"):
        estimator("logistic", class_weight={0: weight, 1: 0.0}).fit(*problem("logistic"))
    for name in "ab":
        command("keygen", name, "--dir", tmp_path)
    plan = tmp_path / "plan.toml"
    members = tmp_path / "a.pub", tmp_path / "b.pub"
    command("plan", *members, "--label", "y", "--class-weight", "balanced", "--out", plan)
    given = f"class_weight = {{ill = {weight}, well = 0.0}}"
    plan.write_text(plan.read_text().replace('class_weight = "balanced"', given))
    own = ["--key", tmp_path / "a.key", "--data", *saved(tmp_path, clinic()), "--via", tmp_path]
    assert "--class-weight must" in error_of("join", plan, *own)
