"""Several analyses from one file: drafting, checking, simulating, and one trip by hand."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unpooled
from consortium import Consortium, finish, transport_for
from regression_oracles import pooled_cox, pooled_glm
from support import SAMPLES, clinic, command, divided, error_of, result_of, saved, slow
from survival_tables import pooled_curve, trial

CLINIC = (SAMPLES / "study/v1.toml").read_text("utf-8")
LUNG = """
format = "unpooled-study"
version = 1
privacy = "mpc"
compute = ["a", "c", "j"]
[columns]
time = { kind = "number", range = [0, 2000] }
event = { kind = "category", levels = ["no", "yes"] }
age = { kind = "number", range = [18, 100] }
sex = { kind = "category", levels = ["1", "2"] }
[[analysis]]
name = "baseline"
model = "describe"
features = ["age", "event"]
by = "sex"
[[analysis]]
name = "survival"
model = "cox"
formula = "age + sex"
time = "time"
event = "event"
[[analysis]]
name = "rate"
model = "poisson"
formula = "event ~ age + sex"
offset = "log(time)"
[[analysis]]
name = "odds"
model = "logistic"
formula = "event ~ age + sex"
intervals = true
"""


def written(folder, text=CLINIC, **options):
    (path := folder / "study.toml").write_text(text, **{"encoding": "utf-8", **options})
    return path


def assert_near(intervals, expected):
    found = pd.DataFrame(intervals).set_index("name").loc[expected.index]
    gaps = np.abs(found[["estimate", "standard_error"]].to_numpy() - expected.to_numpy())
    assert (gaps.max(axis=1) < 0.01 * expected.error).all()


@pytest.fixture
def files(tmp_path):
    return saved(tmp_path, *divided(clinic(), 3))


@pytest.mark.parametrize("privacy", ["mpc", "basic"])
def test_every_analysis_equals_its_pooled_one(files, tmp_path, privacy):
    study, out = written(tmp_path, CLINIC.replace('"mpc"', f'"{privacy}"')), tmp_path / "results"
    page = tmp_path / "report.html"
    found = result_of("simulate", *files, "--study", study, "--out", out, "--report", page)
    pooled = clinic().assign(party=np.repeat([*"abc"], 80)).eval("y = 1 * (y == 'ill')")
    terms = "C(ward, Treatment('north')) + age + party"
    assert_near(
        found["analyses"]["primary"]["intervals"], pooled_glm(pooled, "logistic", f"y ~ {terms}")
    )
    older = pooled_glm(pooled.query("age >= 50"), "linear", "pulse ~ bmi")
    assert_near(unpooled.load(out / "older.json").intervals_, older)
    age = found["analyses"]["baseline"]["table"][0]
    assert age["mean"] == pytest.approx(pooled.age.mean(), abs=age["mean_grid"] or 1e-3)
    for words in (
        "Baseline table",
        "odds ratio, with its 95% interval",
        "Do not meet age &gt;= 50",
    ):
        assert words in page.read_text("utf-8")
    tables = dict(zip("abc", files, strict=True))
    assert [*unpooled.simulate(tables, study=study)] == ["baseline", "primary", "older"]


@pytest.mark.parametrize("privacy", ["mpc", "basic"])
def test_an_analysis_that_fails_leaves_the_others_standing(files, tmp_path, privacy):
    text = CLINIC.replace("age >= 50", "age > 500").replace('"mpc"', f'"{privacy}"')
    arguments = ["simulate", *files, "--study", written(tmp_path, text), "--out", tmp_path / "out"]
    said = command(*arguments, "--json", code=2)
    assert json.loads(said.stdout)["failed"] == ["older"]
    assert "--where" in said.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "baseline.json",
        "primary.json",
    ]


def test_a_draft_runs_as_it_is(files, tmp_path):
    said = command("init", files[0], "--out", study := tmp_path / "draft.toml")
    assert "holds level names and rounded ranges" in said.stderr
    ends = [clinic()[:80].bmi.min(), clinic()[:80].bmi.max()]
    assert not any(str(end) in study.read_text("utf-8") for end in ends)
    command("check", files[1], "--study", study)
    assert result_of("simulate", *files, "--study", study)["analyses"]["baseline"]["rows"] == 240
    assert "may hold your work" in error_of("init", files[0], "--out", study)


def test_check_finds_every_mismatch_at_once(tmp_path):
    frame = clinic().drop(columns="pulse").astype({"bmi": str})
    frame.loc[3, "age"], frame.loc[7, "ward"], frame.loc[9, "bmi"] = 170, "attic", "2O"
    said = command("check", *saved(tmp_path, frame), "--study", written(tmp_path), code=2).output
    for words in ("line 5", "line 9", '"attic"', "line 11", '"pulse"', "widen the range"):
        assert words in said


def test_check_counts_the_declared_levels_that_are_rare(tmp_path):
    frame = clinic().query("ward != 'west' or index < 8")
    said = command("check", *saved(tmp_path, frame), "--study", written(tmp_path)).stdout
    assert "1 level in under 5 rows here" in said


def test_the_levels_that_an_analysis_leaves_out_are_merged(files, tmp_path):
    text = LUNG[: LUNG.index("compute")] + (
        '[[analysis]]\nname = "t"\nmodel = "describe"\nfeatures = ["ward"]\n'
        'levels = { ward = ["north"] }'
    )
    found = result_of("simulate", *files, "--study", written(tmp_path, text))["analyses"]["t"]
    counts = {line["level"]: line["n"] for line in found["table"] if line["level"]}
    north = (clinic().ward == "north").sum()
    assert counts == {"north": north, "(other)": 240 - north}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("formula =", "formual =", 'Did you mean "formula"?'),
        ('model = "linear"', 'model = "lineal"', 'Did you mean "linear"?'),
        ("version = 1", "version = 3", "Upgrade unpooled"),
        ("ward + age", "ward + agee", '"agee"'),
        ("age >= 50", "ward == 'atic'", '"atic"'),
        ('name = "older"', 'name = "../older"', "cannot name a result's file"),
        ('name = "older"', 'name = "Primary"', "Two analyses have this name"),
        ("[18, 110]", "[110, 18]", "range must be"),
        ('"mpc"', "“mpc”", "straight quotes"),
    ],
)
def test_a_slip_in_the_file_is_named(files, tmp_path, old, new, words):
    study = written(tmp_path, CLINIC.replace(old, new, 1))
    assert words in error_of("simulate", *files, "--study", study)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_file_as_windows_saves_it(files, tmp_path, encoding):
    command("check", files[0], "--study", written(tmp_path, encoding=encoding, newline="\r\n"))


def in_one_trip(group, roles, via):
    """The others each have a folder of their own, and are called twice."""
    desk, carriers = group.folder / "desk", [name for name in group.files if name not in roles]
    desk.mkdir()
    with transport_for(group, via):
        ways = ["--carried", desk] if via == "hub" else ["--via", desk]
        own = {
            name: ["--via", group.folder / name / "stick", "--out", group.folder / name / "results"]
            for name in carriers
        }
        extra, group.extra = group.extra, []
        for name in carriers:
            outgoing = json.loads(group.step(name, *own[name], "--json").stdout)["outgoing"]
            assert set(outgoing) <= set(roles)
            for path in (path for paths in outgoing.values() for path in paths):
                shutil.copy(path, desk)
        started = [
            group.start(n, *extra, *ways, "--out", group.folder / n / "results") for n in roles
        ]
        for process in started:
            finish(process)
    for name in carriers:
        for path in desk.glob(f"to-{name}.*"):
            shutil.copy(path, group.folder / name / "stick")
        assert not json.loads(group.step(name, *own[name], "--json", code=0).stdout)["outgoing"]
    held = [
        {p.name: p.read_bytes() for p in (group.folder / n / "results").iterdir()}
        for n in group.files
    ]
    assert all(own == held[0] for own in held)
    return {Path(name).stem: unpooled.load(group.folder / "a/results" / name) for name in held[0]}


def test_carried_files_reach_parties_that_talk_through_a_hub(tmp_path):
    frame = clinic()
    files = saved(tmp_path, *divided(frame[3:], 3), frame[:3])
    text = CLINIC.replace(" + party", "")
    results = in_one_trip(
        Consortium(tmp_path, files, "--study", written(tmp_path, text)), "abc", "hub"
    )
    older = pooled_glm(frame.query("age >= 50"), "linear", "pulse ~ bmi")
    assert_near(results["older"].intervals_, older)
    assert results["baseline"].groups_[0]["n"] == 240


SURVIVAL = """name = "curves"
model = "kaplan-meier"
time = "time"
event = "event"
by = "sex"
[[analysis]]
name = "hazards"
model = "cox"
formula = "age"
time = "time"
event = "event"
times = [200]
subgroups = ["sex", "party"]
[[analysis]]
name = "weighted"
model = "describe"
propensity = "sex ~ age"
"""


def test_curves_subgroups_and_weights_take_one_trip(tmp_path):
    frame = trial().assign(sex=lambda f: 1 + f.index % 2)
    text = LUNG[: LUNG.index('name = "baseline"')].replace('"j"', '"b"') + SURVIVAL
    files = saved(tmp_path, *divided(frame, 4))
    group = Consortium(tmp_path, files, "--study", written(tmp_path, text))
    results = in_one_trip(group, "abc", "folder")
    points, hazards = results["curves"].curves_, results["hazards"]
    pooled = [pooled_curve(frame[frame.sex == int(p["group"])]).predict(p["time"]) for p in points]
    assert len(points) > 8 and [p["survival"] for p in points] == pytest.approx(pooled, abs=0.001)
    assert [own["level"] for own in hazards.subgroups_] == list("12abcd") and hazards.curves_
    assert abs(results["weighted"].balance_[0]["smd_after"]) < 0.05


@slow
@pytest.mark.parametrize("via", ["folder", "hub"])
def test_lungs_18_sites_of_which_15_carry_files(data_dir, tmp_path, via):
    frame = (
        pd.read_csv(data_dir / "lung/lung.csv")
        .dropna(subset="inst")
        .eval("event = 1 * (status == 2)")
    )
    files = saved(tmp_path, *(site for _, site in frame.groupby("inst")))
    results = in_one_trip(
        Consortium(tmp_path, files, "--study", written(tmp_path, LUNG)), "acj", via
    )
    formula = "event ~ age + C(sex)"
    assert_near(results["survival"].intervals_, pooled_cox(frame, "age + C(sex)"))
    assert_near(results["odds"].intervals_, pooled_glm(frame, "logistic", formula))
    rates = pooled_glm(frame, "poisson", formula, offset=np.log(frame.time))
    assert_near(results["rate"].intervals_, rates)
    assert results["baseline"].table_[0]["mean"] == pytest.approx(round(frame.age.mean(), 1))
