import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import support
from mpc.studies import study
from support import clinic, command, error_of, result_of, saved

LEVELS = pytest.mark.parametrize("privacy", ["basic", "mpc"])


def described(frame, parties=3, clear=True, **options):
    run = study(frame, parties, clear, model="describe", label=None, **options)
    return run.model.predictor


def assert_moments_equal(line, cells):
    if line.mean_grid is None:
        assert line.mean == pytest.approx(cells.mean(), rel=1e-9, abs=2e-5 * cells.std())
        assert line.sd == pytest.approx(cells.std(), rel=2e-5, abs=1e-9 * abs(line.mean))
    else:
        assert abs(line.mean - cells.mean()) <= line.mean_grid, line
        assert abs(line.sd - cells.std()) <= line.sd_grid, line


def assert_equals_pandas(table, frame, by):
    shown = 0
    for line in table:
        cells = (frame if line.group is None else frame[frame[by] == line.group])[line.column]
        present = cells.notna() if line.level is None else cells == line.level
        assert line.n in (None, present.sum())
        assert line.missing in (None, cells.isna().sum())
        if line.mean is not None:
            shown += 1
            assert_moments_equal(line, cells)
        for name, share in {"q1": 0.25, "median": 0.5, "q3": 0.75}.items():
            if (value := getattr(line, name)) is not None:
                assert abs(value - cells.quantile(share)) <= line.grid, line
    return shown


@LEVELS
@pytest.mark.parametrize("name", ["lung", "nmes", "bank"])
def test_it_equals_pandas(data_dir, name, privacy):
    by = {"lung": "sex", "nmes": "health", "bank": "y"}[name]
    frame = (
        support.bank(data_dir) if name == "bank" else pd.read_csv(data_dir / name / f"{name}.csv")
    )
    frame = frame.astype({by: str}).dropna(subset=frame.columns[0])
    sites = [own for _, own in frame.groupby("inst")] if name == "lung" else 3
    table = described(frame, sites, name != "lung", by=by, privacy=privacy).table
    assert assert_equals_pandas(table, frame, by) > 10
    assert sum(line.q1 is not None for line in table) > 10


@pytest.mark.parametrize(
    ("options", "sizes", "means"),
    [
        ({"privacy": "basic"}, [None, None, 100, 103], 9),
        ({"min_count": 1}, [3, 97, 100, 103], 15),
        ({}, [None, 97, None, None], 6),
    ],
    ids=["basic", "unchecked", "checked"],
)
@pytest.mark.parametrize("scale", [1e-7, 1.0, 1e9])
def test_awkward_numbers_and_groups_by_party(options, sizes, means, scale):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "skewed": random.lognormal(0, 2, 303) * scale,
            "far": (1e6 + random.normal(size=303)) * scale,
            "zeros": np.where(random.random(303) < 0.8, 0, random.gamma(2, 50, 303)) * scale,
        }
    )
    sites = [frame[:3], frame[3:100], frame[100:200], frame[200:]]
    found = described(frame, sites, by="party", **options)
    assert [group.n for group in found.groups] == [303, *sizes]
    pooled = frame.assign(party=np.repeat(["p0", "p1", "p2", "p3"], list(map(len, sites))))
    assert assert_equals_pandas(found.table, pooled, "party") == means
    figures = {value for line in found.table for value in (line.q1, line.median, line.q3)}
    assert not figures & {*frame.max(), *frame[["skewed", "far"]].min()}


def bounds_on(table, groups, column, cell):
    """The least and the most that a count can be, given all that is shown of its column."""
    lines = [line for line in table if line.column == column]
    levels, names = (
        [*dict.fromkeys(line.level for line in lines), "gap"],
        [g.group for g in groups[1:]],
    )

    def cells(level, group):
        return [level in (None, a) and group in (None, b) for a in levels for b in names]

    known = [(cells(None, own.group), own.n) for own in groups]
    known += [(cells(line.level, line.group), line.n) for line in lines]
    known += [(cells("gap", line.group), line.missing) for line in lines]
    rows, values = zip(*((row, value) for row, value in known if value is not None), strict=True)
    aim = np.array(cells(*cell), float)
    low, high = (linprog(sign * aim, A_eq=rows, b_eq=values).fun for sign in (1, -1))
    return low, -high


@pytest.mark.parametrize("seed", range(20))
def test_at_basic_no_suppressed_count_can_be_solved_for(seed):
    random = np.random.default_rng(seed)
    rows, levels = (
        random.integers(20, 400),
        {"u": [*"abcde"], "v": [*"xy"], "g": [*"pqrs"][: 2 + seed % 3]},
    )
    frame = pd.DataFrame(
        {
            k: random.choice(own, rows, p=random.dirichlet(np.ones(len(own))))
            for k, own in levels.items()
        }
    )
    frame["u"] = frame.u.mask(random.random(rows) < 0.03 * (seed % 2))
    found = described(frame, by="g", levels=levels, privacy="basic")
    assert_equals_pandas(found.table, frame, "g")
    for line in found.table:
        for level, count in ((line.level, line.n), ("gap", line.missing)):
            assert count is None or not 0 < count < 5
            if count is None:
                low, high = bounds_on(found.table, found.groups, line.column, (level, line.group))
                assert high - low >= 1, line


def test_only_the_table_is_opened():
    run = study(clinic(), model="describe", label=None, by="ward")
    opened = {name for name, _ in run.shown}
    assert opened == {"unit checks", "refusal", "suppression", "baseline table"}


def test_the_commands(tmp_path):
    frame = clinic().replace({"ward": {"east": "=1+1"}})
    files, model = saved(tmp_path, *support.divided(frame, 3)), tmp_path / "m.json"
    result = result_of("simulate", *files, "--model", "describe", "--by", "ward", "--out", model)
    assert result["table"] == result_of("show", model, "--out", tmp_path / "t.csv")["table"]
    written = pd.read_csv(tmp_path / "t.csv")
    assert written.n.tolist() == [line["n"] for line in result["table"]]
    assert "'=1+1" in written.group.tolist()
    assert "median [Q1; Q3]" in command("show", model).stdout
    for arguments, words in [
        (["predict", model, files[0]], "predicts nothing"),
        (["export", model, "--format", "sql", "--out", tmp_path / "q"], "predicts nothing"),
        (["compare", *files, "--model", "describe"], "predicts nothing"),
        (
            ["simulate", *files, "--model", "describe", "--where", "age > 200"],
            "No result was opened",
        ),
        (["simulate", *files, "--model", "describe", "--by", "nothing"], '"nothing"'),
        (["show", model, "--out", tmp_path / "t.csv", "--table", "odds"], "Baseline table"),
    ]:
        assert words in error_of(*arguments)
