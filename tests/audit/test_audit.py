import os
from itertools import pairwise

import numpy as np
import pytest

import support
from support import (
    EVERY_WAY,
    GUARDED,
    cancer,
    clinic,
    command,
    divided,
    result_of,
    saved,
    tables,
    way,
)
from unpooled.audit.findings import count_recovered
from unpooled.audit.linear_trial import LinearTrial
from unpooled.listener import Listener
from unpooled.models.registry import make_study
from unpooled.tables.frames import from_frame

SEEDS = range(5 if os.environ.get("UNPOOLED_SLOW_TESTS") else 1)
LEAKY = {
    "perceptron": ["--model", "perceptron"],
    "pegasos": ["--solver", "pegasos", "--alpha", 0.01],
}


def recovered(frames, **options):
    return count_recovered(
        LinearTrial(
            tables(frames), make_study({"label": "y", "privacy": "guarded", **options}), Listener()
        )
    )


def with_a_rare_level(at):
    frame = clinic()
    frame.loc[at, "ward"] = "attic"
    return frame


@pytest.mark.parametrize("learner", LEAKY)
def test_a_plain_relay_gives_rows_away_and_the_guard_stops_it(tmp_path, learner):
    frame = cancer()
    study = [
        *saved(tmp_path, *divided(frame, 2)),
        "--label",
        "y",
        *LEAKY[learner],
        "--max-rounds",
        200,
    ]
    result = result_of("audit", *study, "--privacy", "basic", "--show-rows")
    assert result["rows_recovered"] >= 10
    assert (result["control_recovered"], result["recommended"]) == (0, "mpc")
    assert result["labels_recovered"] >= 0.5 * result["rows_recovered"]
    for row in result["recovered"]:
        true = frame.iloc[int(row["where"].split()[1]) - 2 + 285 * (row["party"] == "b")]
        np.testing.assert_allclose(list(row["values"].values()), true[:-1], rtol=1e-5, atol=1e-9)
    guarded = result_of("audit", *study, *GUARDED)
    assert (guarded["privacy"], guarded["rows_recovered"]) == ("guarded", 0)


@pytest.mark.parametrize("at", [3, 200])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_level_held_once_gives_its_row_away_in_summed_gradients(at, classes):
    frame = with_a_rare_level(at)
    frame.loc[frame.pulse > (80 if classes == 3 else 999), "y"] = "unsure"
    found = recovered(divided(frame, 3), model="logistic", privacy="basic", min_count=1)
    assert [row.values for row in found.rows] == [frame.drop(columns="y").loc[at].to_dict()]
    assert found.rows[0].label == frame.y[at]
    assert recovered(divided(frame, 3), model="logistic", min_count=1).rows == []


def test_a_level_held_once_in_least_squares():
    frame = with_a_rare_level(7).assign(y=lambda f: (f.age * 0.3 + f.index % 5).round(1))
    found = recovered(divided(frame, 2), model="elastic-net", privacy="basic", min_count=1)
    assert [(row.values["ward"], row.label) for row in found.rows] == [("attic", frame.y[7])]


def test_the_hessian_of_intervals_is_audited():
    frames = divided(with_a_rare_level(7).assign(y=lambda f: f.age * 0.3 + f.index % 5), 2)
    options = {"model": "elastic-net", "min_count": 1, "max_rounds": 1}
    assert recovered(frames, privacy="basic", **options).rows == []
    (row,) = recovered(frames, privacy="basic", intervals=True, **options).rows
    assert row.values["ward"] == "attic"
    assert recovered(frames, intervals=True, **options).rows == []


def test_adults_one_dutch_row(data_dir):
    frame = support.adult(data_dir).rename(columns={"income": "y"})
    found = recovered(divided(frame, 2), model="logistic", privacy="basic", min_count=1)
    assert "Holand-Netherlands" in [row.values["country"] for row in found.rows]


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "pegasos-dual", "alpha": 0.01},
        {"solver": "pegasos", "alpha": 0.01, "kernel": "rbf", "components": 200},
        {"solver": "pegasos", "alpha": 0.01, "intercept": False},
        {"solver": "pegasos", "model": "svr", "alpha": 0.1, "label": "pulse"},
        {"solver": "pegasos", "model": "one-class", "nu": 0.1, "components": 200},
        {"solver": "pegasos", "alpha": [0.01, 0.1], "cv": 2},
    ],
)
def test_the_audit_has_teeth_for_other_models_and_kernels(options):
    frames = divided(clinic(160), 2)
    assert recovered(frames, privacy="basic", **options).rows
    assert not recovered(frames, **options).rows


def test_the_audit_has_teeth_for_the_averaged_perceptron():
    frames = divided(cancer(), 2)
    assert recovered(frames, model="perceptron", average=True, privacy="basic").rows
    assert not recovered(frames, model="perceptron", average=True).rows


def test_a_coalition_sees_what_no_single_party_does():
    frame = clinic(201)
    found = recovered([frame[:100], frame[100:200], frame[200:]], model="logistic", privacy="basic")
    assert [party.rows_recovered for party in found.parties] == [0, 0, 0]
    assert {c.name: c.rows_recovered for c in found.coalitions}["all but c"] == 1
    assert [party.rows_lost for party in found.parties] == [0, 0, 1]


def test_the_membership_test_sees_members_of_a_small_wide_table(tmp_path):
    files = saved(tmp_path, *divided(cancer()[::2], 2))
    options = ["--label", "y", "--model", "one-class", "--privacy", "basic"]
    assert result_of("audit", *files, *options)["membership_auc"] > 0.65


def test_rows_are_printed_only_on_request(tmp_path):
    frame = with_a_rare_level(3)
    study = [*saved(tmp_path, *divided(frame, 2)), "--label", "y", "--model", "logistic"]
    study += ["--privacy", "basic", "--min-count", 1]
    cell = f"pulse={frame.pulse[3]:g}"
    assert cell in command("audit", *study, "--show-rows").stdout
    assert cell not in command("audit", *study).output
    assert "recovered" not in result_of("audit", *study)


@pytest.mark.parametrize(("model", "solver"), EVERY_WAY)
def test_the_command_audits_every_model_and_solver(tmp_path, model, solver):
    label = "pulse" if model in ("svr", "elastic-net") else "y"
    small = ["--components", 64] * (model == "one-class")
    files = saved(tmp_path, *divided(clinic(), 3))
    result = result_of("audit", *files, "--label", label, *way(model, solver), *small, *GUARDED)
    assert (result["rows_recovered"], len(result["parties"]), len(result["coalitions"])) == (
        0,
        3,
        3,
    )


def test_dp_is_audited_too(tmp_path):
    files = saved(tmp_path, *divided(clinic(3000), 2))
    result = result_of("audit", *files, "--label", "y", "--privacy", "dp", "--dp-epsilon", 3)
    assert (result["rows_recovered"], result["recommended"]) == (0, "dp")
    assert result["membership_auc"] < 0.6


def public_parties(data_dir, table, model, seed):
    regresses = model in ("svr", "elastic-net")
    if table == "cancer":
        return divided(
            cancer().sample(frac=1, random_state=seed), 2
        ), "mean radius" if regresses else "y"
    if table == "bank":
        return divided(
            support.bank(data_dir).sample(frac=1, random_state=seed), 3
        ), "age" if regresses else "y"
    X, y = getattr(support, table)(data_dir)
    frame = X.assign(y=y if regresses or table == "heart" else y > 5)
    ends = np.cumsum([0, 303, 294, 123, 200] if table == "heart" else [0, 1599, 4898])
    return [frame[start:end] for start, end in pairwise(ends)], "y"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("model", "solver"), EVERY_WAY)
@pytest.mark.parametrize("table", ["cancer", "heart", "bank", "wine"])
def test_nothing_is_recovered_under_the_guard(data_dir, table, model, solver, seed):
    frames, label = public_parties(data_dir, table, model, seed)
    options = {"label": label, "model": model, "solver": solver, "seed": seed}
    study = make_study(options | {"privacy": "guarded"})
    parties = {str(k): from_frame(frame, str(k)) for k, frame in enumerate(frames)}
    assert count_recovered(LinearTrial(parties, study, Listener())).rows == []
