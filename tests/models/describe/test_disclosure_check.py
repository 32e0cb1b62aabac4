"""Ways to work out the others' rows from a baseline table, and what the check leaves shown."""

import numpy as np
import pandas as pd
import pytest

from mpc.studies import study
from support import clinic, command, divided, result_of, saved

CHECK = pytest.mark.parametrize("min_count", [1, 5])


def run_of(sites, clear=True, **options):
    return study(None, sites, clear, model="describe", label=None, **options)


def lines_of(sites, **options):
    return run_of(sites, **options).model.predictor.table


def opened(run, *names):
    return [(name, value.tolist()) for name, value in run.shown if name in names]


def repeated(**counts):
    return pd.DataFrame({"level": np.repeat([*counts], [*counts.values()])})


def pupils(rows, seed):
    random = np.random.default_rng(seed)
    health = random.choice(["poor", "fair", "good"], rows, p=[0.2, 0.5, 0.3])
    return pd.DataFrame({"health": health, "school": random.choice([*"abcdefghi"], rows)})


def small_cells_by_subtraction(sites, min_count):
    """Return how many cells of 1 to 4 outside rows the first party recovers, and their number."""
    own, others = (rows.value_counts() for rows in (sites[0], pd.concat(sites[1:])))
    small = {cell: count for cell, count in others.items() if count < 5}
    guesses = {
        (line.level, line.group): line.n - own.get((line.level, line.group), 0)
        for line in lines_of(sites, by="school", min_count=min_count)
        if line.n is not None
    }
    return sum(guesses.get(cell) == count for cell, count in small.items()), len(small)


@CHECK
def test_a_large_site_takes_its_rows_off(min_count):
    recovered, small = small_cells_by_subtraction([pupils(1000, 0), pupils(60, 1)], min_count)
    assert small > 15
    assert recovered == (small if min_count == 1 else 0)


@CHECK
def test_a_padded_site_takes_its_rows_off(min_count):
    padded = pd.concat([pupils(1000, 0).drop_duplicates()] * 5)
    sites = [padded, pupils(30, 1), pupils(30, 2)]
    recovered, small = small_cells_by_subtraction(sites, min_count)
    assert small > 15
    assert recovered == (small if min_count == 1 else 0)


def with_gaps(rows=200):
    """Four columns of whole numbers, which lack 1, 2, 3 and 4 of the last cells."""
    frame = pd.DataFrame(np.random.default_rng(3).integers(20, 90, (rows, 4)), columns=[*"abcd"])
    return frame.mask(np.arange(rows)[::-1, np.newaxis] < [1, 2, 3, 4])


@CHECK
def test_a_mean_times_its_count_is_a_whole_number(min_count):
    for gaps, line in enumerate(lines_of(divided(with_gaps(), 2), min_count=min_count), 1):
        counts = 200 - np.arange(1, 5)
        sums, slack = line.mean * counts, (line.mean_grid or 1e-4) * counts / 2
        fitting = 200 - counts[np.abs(sums - np.rint(sums)) <= slack]
        assert fitting.tolist() == ([gaps] if min_count == 1 else [1, 2, 3, 4])
        assert line.missing == (gaps if min_count == 1 else None)


@pytest.mark.parametrize("padding", [0, 1e6])
def test_no_mean_or_step_tells_how_few_cells_are_missing(padding):
    """The other site's values keep their mean, so only their number could change a figure."""
    own = pd.DataFrame({"x": padding + np.linspace(-9, 9, 1004)})
    seen = []
    for gaps in (2, 4):
        values = np.resize([-6.0, 6.0, -3.0, 3.0], 22 - gaps)
        values = values / values.std()
        (line,) = lines_of(
            [own, pd.DataFrame({"x": [*values, *[np.nan] * gaps], "id": 1})], features=["x"]
        )
        seen.append((line.n, line.mean, line.sd, line.mean_grid, line.sd_grid))
    assert seen[0] == seen[1]
    assert seen[0][0] is None and seen[0][1] is not None


@pytest.mark.parametrize("spread", [1e-3, 10])
def test_two_outside_rows_are_lost_in_the_sums_however_a_party_pads(spread):
    random = np.random.default_rng(0)
    other = pd.DataFrame({"x": random.normal(50, 10, 40)})
    own = pd.DataFrame({"x": random.normal(50, spread, 5000)})
    (line,), pooled = lines_of([own, other]), pd.concat([own, other]).x
    worth = max(np.mean(np.square(site.x - pooled.mean())) for site in (own, other))
    assert 2 <= line.mean_grid * len(pooled) / worth**0.5 <= 4
    assert 1.9 <= 2 * line.sd * line.sd_grid * len(pooled) / worth <= 4.1
    assert abs(line.mean - pooled.mean()) <= line.mean_grid
    assert abs(line.sd - pooled.std()) <= line.sd_grid


def test_the_sums_of_a_rare_count_are_not_exact():
    sites = [pd.DataFrame({"x": [0] * 990 + [1] * 9 + [last]}) for last in (1, 2)]
    (line,) = lines_of(sites)
    assert line.mean_grid * 2000 >= 2


@pytest.mark.parametrize("own", [0, 4, 5, 40])
def test_none_and_a_few_open_the_same(own):
    """The rare level's rows, as a level, as a group and as a code, come from the common one."""
    seen = []
    for few in (0, 1, 4):
        sites = [repeated(a=50, b=30, c=own), repeated(a=60 - few, b=20, c=few)]
        sites = [site.assign(code=7 + (site.level == "c"), flag="yes") for site in sites]
        runs = [
            run_of(sites, features=["level", "code"], levels={"level": [*"abc"]}),
            run_of(sites, features=["flag"], by="level", levels={"level": [*"abc"]}),
        ]
        seen.append([opened(run, "suppression", "baseline table") for run in runs])
    assert seen[0] == seen[1] == seen[2]


def test_an_undeclared_level_looks_like_a_missing_cell():
    sites = [[repeated(a=50, b=30), repeated(a=40, b=20, c=1)] for _ in range(2)]
    sites[1][1] = sites[1][1].replace({"c": None})
    runs = [run_of([site.assign(id=1) for site in pair], features=["level"]) for pair in sites]
    assert runs[0].model.predictor.table == runs[1].model.predictor.table


def test_merged_levels_and_the_gaps_of_declared_ones_are_shown(tmp_path):
    frame = clinic(600).assign(y=lambda rows: rows.y.mask(rows.index % 10 == 1))
    (tmp_path / "s.toml").write_text(
        'format = "unpooled-study"\nversion = 2\n'
        '[columns]\ny = { kind = "category", levels = ["ill", "well"] }\n'
        '[[analysis]]\nname = "t"\nmodel = "describe"\nfeatures = ["ward", "y"]\n'
        'levels = { ward = ["north"] }\n'
    )
    files, out = saved(tmp_path, *divided(frame, 3)), tmp_path / "out"
    command("simulate", *files, "--study", tmp_path / "s.toml", "--out", out)
    lines = result_of("show", out / "t.json")["table"]
    north, ill = (frame.ward == "north").sum(), (frame.y == "ill").sum()
    expected = [(north, 0), (600 - north, 0), (ill, 60), (540 - ill, 60)]
    assert [(line["n"], line["missing"]) for line in lines] == expected


def test_a_party_on_the_threshold_does_not_find_the_cell_of_a_lone_row():
    own, large = repeated(a=4, b=4, c=4), repeated(a=30, b=30, c=30)
    tables = [lines_of([own, large, repeated(**{level: 1})]) for level in "abc"]
    assert tables[0] == tables[1] == tables[2]


def test_many_small_sites_are_not_shut_out():
    lines = lines_of([repeated(a=2, b=3)] * 8, levels={"level": [*"ab"]})
    assert [line.n for line in lines] == [16, 24]


@pytest.mark.parametrize("by", ["party", "site", "ward"])
@pytest.mark.parametrize("parties", [2, 3])
def test_sites_and_complete_columns_are_shown_whole(by, parties):
    sites = [own.assign(site=f"s{k}") for k, own in enumerate(divided(clinic(900), parties))]
    features = ["age", "y", *["site"] * (by == "ward")]
    run = run_of(sites, by=by, features=features)
    for line in run.model.predictor.table:
        assert line.n and line.missing == 0
        assert line.level or None not in (line.mean, line.sd, line.q1, line.median, line.q3)
    assert "suppressed" not in " ".join(run.model.disclosure())


def test_a_second_column_of_the_sites_does_not_give_a_tiny_one_away():
    sizes = {"a": 80, "b": 80, "c": 80, "d": 80, "e": 2}
    sites = [repeated(**{name: rows}) for name, rows in sizes.items()]
    found = run_of(sites, by="party", levels={"level": [*"edcba"]}).model.predictor
    assert [group.n for group in found.groups] == [322, None, None, 80, 80, None]
    assert all(line.n is None for line in found.table if line.level in "abe")


def test_a_column_has_the_same_cover_as_groups_and_as_levels():
    sites = [repeated(a=20, b=50, c=30, d=1).assign(flag="yes")] * 2
    options = {"levels": {"level": [*"abcd"]}}
    groups = run_of(sites, by="level", **options).model.predictor.groups[1:]
    lines = lines_of(sites, features=["level"], **options)
    assert [group.n for group in groups] == [line.n for line in lines] == [40, None, 60, None]


@pytest.mark.parametrize("holder", [3, 197])
def test_a_dominant_value_hides_the_mean_and_its_party_is_told(holder):
    frame = pd.DataFrame({"bmi": np.random.default_rng(0).normal(27, 4, 200).round(1)})
    seen = []
    for extreme in (99999, 5e12):
        frame.loc[holder, "bmi"] = extreme
        run = run_of([frame[:99], frame[99:197], frame[197:198], frame[198:]])
        (line,), (warning,) = run.model.predictor.table, [w for w in run.warnings if "domin" in w]
        assert (line.mean, line.sd) == (None, None)
        assert abs(line.median - frame.bmi.median()) <= line.grid <= 0.25
        assert warning.startswith(
            f'p{0 if holder == 3 else 2}, column "bmi": the value {extreme:.10g}'
        )
        seen.append(opened(run, "suppression", "baseline table"))
    assert seen[0] == seen[1]


def test_a_dominated_group_does_not_follow_from_the_others():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=900), "g": [*"abbbbcccc"] * 100})
    frame.loc[0, "x"] = 40
    lines = lines_of(divided(frame, 3), by="g")
    assert [line.mean is None for line in lines] == [False, True, True, False]


@CHECK
@pytest.mark.parametrize("outside", [12, 200])
def test_padding_does_not_move_a_quartile_to_the_largest_value(min_count, outside):
    other = pd.DataFrame({"x": [*np.linspace(20, 70, outside - 1), 93.0]})
    low = np.linspace(50, 60, 3 * 400 + 1 - outside)
    own = pd.DataFrame({"x": [*low, *np.linspace(100, 101, 400)]})
    (line,) = lines_of([own, other], min_count=min_count)
    assert line.q3 == (pytest.approx(93, abs=1) if min_count == 1 else None)


def test_a_tied_quartile_does_not_tell_whether_one_value_lies_beyond_it():
    own = pd.DataFrame({"x": [1, 2, 3, 4, 5] * 30 + [9] * 66})
    for last in (5, 6):
        (line,) = lines_of([own, pd.DataFrame({"x": [1, 2, 3, 4, 5] * 10 + [last]})])
        assert line.median is None


def test_quartiles_of_few_outside_rows_are_coarse():
    other = pd.DataFrame({"x": np.linspace(20, 70, 28)})
    (line,) = lines_of([pd.DataFrame({"x": np.linspace(20, 70, 2000)}), other], clear=False)
    assert line.grid >= np.diff(other.x).max()
    assert abs(line.median - 45) <= line.grid


@pytest.mark.parametrize("bounds", [{}, {"bounds": {"x": (0, 2000)}}], ids=["sought", "declared"])
def test_hidden_quartiles_are_never_opened(bounds):
    sites = [pd.DataFrame({"x": np.arange(300.0)}), pd.DataFrame({"x": 1000 + np.arange(12.0)})]
    run = run_of(sites, **bounds)
    (line,) = run.model.predictor.table
    assert (line.n, line.median, line.grid) == (312, None, None)
    counts, moments = (np.size(values) for _, values in opened(run, "baseline table"))
    assert (counts, moments) == (3 * 2, 4 * 2)


def test_the_search_for_quartiles_does_not_tell_the_size_of_a_lone_value():
    own = pd.DataFrame({"x": [0] * 50 + [1e9, 2e9, 3e9, 4e9]})
    large = pd.DataFrame({"x": np.geomspace(1e3, 1e6, 60)})
    runs = [run_of([own, large, pd.DataFrame({"x": [lone]})]) for lone in (2, 200)]
    assert runs[0].model.predictor.table[0].mean is None
    assert opened(runs[0], "baseline table")[:2] == opened(runs[1], "baseline table")[:2]


def test_the_result_says_what_is_hidden_and_writes_no_false_digit(tmp_path):
    frame = clinic(600).assign(pulse=lambda rows: rows.pulse.mask(rows.index == 7, 99999))
    frame["ward"] = frame.ward.mask(frame.index % 10 == 1)
    files, model = saved(tmp_path, *divided(frame, 3)), tmp_path / "m.json"
    result = result_of("simulate", *files, "--model", "describe", "--by", "y", "--out", model)
    text = " ".join(command("show", model).stdout.split())
    assert 'Means and standard deviations are suppressed in some cells of "pulse"' in text
    assert "other or missing 60 (10.0%)" in text
    printed = text.split("mean (SD) ")[1].split()[:6:2]
    for line, mean in zip(result["table"], printed, strict=False):
        rows = frame if line["group"] is None else frame[frame.y == line["group"]]
        unit = 10.0 ** -len(mean.partition(".")[2])
        assert line["mean_grid"] <= 2 * unit
        assert abs(float(mean) - rows.age.mean()) <= 1.5 * unit
