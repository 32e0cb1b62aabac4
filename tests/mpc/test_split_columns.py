"""Split columns, through the command, a hub and a folder."""

import numpy as np
import pandas as pd
import pytest

import oracles
import support
import unpooled
from consortium import Consortium, transport_for
from support import clinic, error_of, result_of, saved, slow
from unpooled.schema.id_forms import IdForm, refuse_different_forms

VERTICAL = ["--label", "y", "--vertical", "--id", "id"]
QUICK = [("abch", "hub"), ("abc", "folder")]


def split_columns(frame, *columns, shared=0.8):
    """A shuffled table for each list of columns. Each also holds some ids that no other does."""
    frame = frame.assign(id=[f"{k:05}" for k in range(len(frame))])
    common = round(shared * len(frame))
    return [
        pd.concat([frame[:common], frame[common:].assign(id=lambda f, k=k: f.id + f"-{k}")])[
            ["id", *own]
        ].sample(frac=1, random_state=k)
        for k, own in enumerate(columns)
    ], frame[:common]


def train_and_score(folder, tables, joined, unlabelled, via, model, *more, helper=False):
    """Gives what each printed."""
    study = [*VERTICAL, "--model", model, "--joint-scoring", *["--reveal-matches"] * (not helper)]
    group = Consortium(folder, saved(folder, *tables), *study, *more, helper=helper)
    with transport_for(group, via):
        said = group.run("--predictions", folder / "out.csv")
    assert group.model()
    trained, rest, path = joined[unlabelled:], joined[:unlabelled], folder / "a/model.json"
    assert oracles.true_gap(path, model, trained.drop(columns=["y", "id"]), trained.y) < 0.005
    scored = pd.read_csv(folder / "out.csv", dtype={"id": str})
    expected = result_of("predict", path, *saved(folder / "a", rest))
    assert scored.id.tolist() == rest.id.tolist()
    assert scored.prediction.tolist() == expected["prediction"]
    assert scored.band[np.argsort(expected["score"])].is_monotonic_increasing
    assert np.corrcoef(scored.score, expected["score"])[0, 1] > 0.8
    return said


@pytest.mark.parametrize(
    ("members", "via"),
    [
        pytest.param(members, via, marks=() if (members, via) in QUICK else slow)
        for members in ("ab", "abh", "abc", "abch")
        for via in ("hub", "folder")
    ],
)
def test_split_columns_train_and_score(tmp_path, members, via):
    frame = clinic(300)
    others = [["age"], ["pulse"]] if "c" in members else [["age", "pulse"]]
    tables, joined = split_columns(
        frame.assign(y=frame.y.where(frame.index >= 40)),
        *(others[0], ["bmi", "ward", "y"], *others[1:]),
    )
    said = train_and_score(tmp_path, tables, joined, 40, via, "logistic", helper="h" in members)
    assert "240 of its 300 ids are shared" in said["a"]
    assert [name for name in members if "was not written" not in said[name]] == ["b"]


def test_split_columns_in_python():
    frame = (
        clinic(200).drop(columns="y").rename(columns={"pulse": "y"}).assign(y=lambda f: f.y + f.age)
    )
    (left, middle, right), joined = split_columns(frame, ["age", "y"], ["bmi"], ["ward"], shared=1)
    fitted = unpooled.simulate(
        {"l": left, "m": middle, "r": right},
        vertical=True,
        id="id",
        label="y",
        model="elastic-net",
        holdout=0.2,
        min_count=1,
    )
    held = joined.set_index("id").loc[fitted.predictions_["id"]]
    assert len(held) == 40
    np.testing.assert_allclose(fitted.predictions_["prediction"], fitted.predict(held), atol=1e-3)
    assert fitted.score(held, held.y) > 0.7


def test_few_matches_stop_the_run_with_a_hint(tmp_path):
    frame = clinic(100).assign(id=range(100))
    others = frame[["id", "bmi"]].assign(id=frame.id + 95)
    message = error_of("simulate", *saved(tmp_path, frame[["id", "age", "y"]], others), *VERTICAL)
    assert "under 10 of its 100 ids are shared" in message
    assert "7 is not 7.0" in message


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("{:03}", "{}", "a fills them up with zeros to 3 digits, and b does not"),
        ("K-{}", "K-{:06}", "b fills them up with zeros to 6 digits, and a does not"),
        ("{}", "{}.0", 'those of b end in ".0"'),
        ("ch{}x", "CH{}X", "b has capital letters, and a small ones"),
    ],
)
def test_ids_that_are_written_differently_are_refused_even_if_most_match(
    tmp_path, first, second, message
):
    frame = clinic(900)
    parts = zip((["age", "y"], ["bmi"]), (first, second), strict=True)
    tables = [frame[own].assign(id=frame.index.map(form.format)) for own, form in parts]
    assert message in error_of("simulate", *saved(tmp_path, *tables), *VERTICAL)


@pytest.mark.parametrize("seed", range(20))
def test_samples_of_the_same_ids_never_seem_to_be_written_differently(seed):
    random = np.random.default_rng(seed)
    form = ["{}", "{:04}", "{:x}", "{:08X}", "P{}"][seed % 5]
    forms = {
        name: IdForm.of([form.format(k) for k in random.integers(*sorted(ends), size=rows)], 5)
        for name, rows in zip("abc", (3, 12, 400), strict=True)
        for ends in [10 ** random.choice(7, 2, replace=False)]
    }
    assert refuse_different_forms(forms) is None


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda a, b: (a, b.assign(id=b.id.clip(upper=98))),
            [],
            'b.csv, line 101, column "id": an id is repeated. These occur more than once: "98"',
        ),
        (
            lambda a, b: (a, b.assign(id=b.id.where(b.id != 4))),
            [],
            'b.csv, line 6, column "id": the id is missing',
        ),
        (lambda a, b: (a, b.drop(columns="id")), [], 'b.csv has no column "id"'),
        (lambda a, b: (a, b.assign(y="ill")), [], "a and b have the label"),
        (lambda a, b: (a.drop(columns="y"), b), [], "No party has the label"),
        (lambda a, b: (a, b.assign(AGE=1)), [], 'a and b both have a column "AGE"'),
        (lambda a, b: (a, b), ["--drop", "shoe"], '"shoe", which no party has'),
        (lambda a, b: (a, b), ["--no-helper"], "Or pass --reveal-matches"),
        (lambda a, b: (a[["id", "y"]], b[["id"]]), [], "b.csv has no columns left"),
        (lambda a, b: (a, b), ["--compute", "a,b,c"], "--compute must name two"),
        (lambda a, b: (a, b), ["--privacy", "basic"], "--privacy mpc"),
        (lambda a, b: (a, b), ["--joint-scoring", "--bands", "101"], "between 2 and 100"),
        (lambda a, b: (a, b), ["--kernel", "rbf"], "--kernel linear"),
    ],
)
def test_faults_of_split_columns_are_named_at_once(tmp_path, change, options, message):
    frame = clinic(100).assign(id=range(100))
    files = saved(tmp_path, *change(frame[["id", "age", "y"]], frame[["id", "bmi"]]))
    assert message in error_of("simulate", *files, *VERTICAL, *options)


@slow
@pytest.mark.parametrize("parties", [2, 3])
def test_bank_split_by_columns(data_dir, tmp_path, parties):
    frame = support.bank(data_dir)
    tables, joined = split_columns(
        frame.assign(y=frame.y.where(frame.index >= 200)), *np.array_split(frame.columns, parties)
    )
    holders = ["--compute", "c,a"] if parties == 3 else []  # the last party has the label
    train_and_score(tmp_path, tables, joined, 200, "hub", "svm", *holders, helper=True)
