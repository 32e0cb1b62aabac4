"""What a party can work out of the others' rows from curves at any times."""

import itertools

import numpy as np
import pandas as pd
import pytest

import unpooled
from support import divided
from survival_tables import curves, figures, trial

FEWEST = 5


def random_study(seed):
    """Uneven sites with some ties, and times that are aimed at single rows or sweep over many."""
    random = np.random.default_rng(seed)
    frame = trial(int(random.integers(60, 260)), seed, unit=random.choice([0.01, 1, 30]))
    frame = frame.assign(arm=np.where(frame.arm == "a", "a", "b"))
    owners = random.choice(3, len(frame), p=random.dirichlet([4, 4, 4]))
    aimed = random.choice(frame.time, random.integers(1, 12))
    times = [
        [*aimed, *(aimed - 0.005)],
        aimed,
        np.arange(1, 100) * random.choice([2, 5, 30]),
        np.sort(frame.time)[:: random.integers(3, 25)],
        [],
    ][seed % 5]
    return frame, owners, list(map(float, times))


def shown(frame, owners, times):
    sites = [frame[owners == k] for k in range(3)]
    found = figures(curves(sites, by="arm", times=times, levels={"arm": ["a", "b"]}))
    return pd.DataFrame(found["curves"], columns=["group", "time", "at_risk", "survival"]), found


@pytest.mark.parametrize("seed", range(10))
def test_no_subtraction_leaves_a_few_outside_events(seed):
    """With nobody censored, each figure is a count of rows, and the attack is at its strongest."""
    frame, owners, times = random_study(seed)
    points, found = shown(frame := frame.assign(event=1), owners, times)
    for median, party in itertools.product(found["medians"], range(3)):
        is_member = frame.arm == median["group"]
        own, others = (frame.time[is_member & side] for side in (owners == party, owners != party))
        later = [len(others), 0]
        for point in points[points.group == median["group"]].itertuples():
            later.append(round(point.survival * is_member.sum()) - (own > point.time).sum())
            assert later[-1] == (others > point.time).sum()
            if pd.notna(point.at_risk):  # its own events at that time are counted, or are not
                guesses = [
                    point.at_risk - count.sum() for count in (own > point.time, own >= point.time)
                ]
                later.append(
                    min(guesses, key=lambda n: n not in (later[-1], (others >= point.time).sum()))
                )
        gaps = np.diff(np.sort(later))
        assert ((gaps == 0) | (gaps >= FEWEST)).all(), gaps
        if median["median"] is not None:
            assert (abs(others - median["median"]) <= 1.5 * median["grid"]).sum() >= FEWEST


@pytest.mark.parametrize("seed", range(10, 20))
def test_every_step_has_outside_events_and_outside_rows_after_it(seed):
    frame, owners, times = random_study(seed)
    points, _ = shown(frame, owners, times)
    for (group, curve), party in itertools.product(points.groupby("group"), range(3)):
        others = frame[(frame.arm == group) & (owners != party)]
        for start, end in itertools.pairwise([-1, *curve.time]):
            assert others.event[others.time.between(start, end, "right")].sum() >= FEWEST
            assert (
                (others.time > end) | (others.time == end) & (others.event == 0)
            ).sum() >= FEWEST


@pytest.mark.parametrize("seed", range(6))
def test_where_a_step_ends_on_a_fine_grid_is_not_when_somebody_had_the_event(seed):
    """The last event of each step moves to anywhere in its last third, and the same times show."""
    frame, random = trial(150, seed, unit=0.01).assign(arm="a"), np.random.default_rng(seed)
    owners, times = np.arange(150) % 3, (np.arange(1, 100) * 3.0).tolist()
    points, _ = shown(frame, owners, times)
    moved = frame.copy()
    for start, end in itertools.pairwise([0, *points.time]):
        last = frame.time[(frame.time <= end) & (frame.event == 1)].idxmax()
        moved.loc[last, "time"] = end - random.uniform(0, 0.33) * (end - start)
    assert len(points) > 3 and (moved.time - frame.time).abs().max() > 3
    assert list(shown(moved, owners, times)[0].time) == list(points.time)


def test_a_party_that_pads_its_file_lifts_no_time_over_the_limit():
    sites = divided(trial(), 3)
    victim = sites[1].time[sites[1].event == 1].median()
    padding = pd.DataFrame({"time": [victim] * 50, "event": 1, "arm": "a", "age": 60})
    found = figures(
        curves([pd.concat([sites[0], padding]), *sites[1:]], times=[victim - 1, victim])
    )
    assert [point["time"] for point in found["curves"]] == [victim - 1]


def test_one_event_at_exactly_a_shown_time_is_not_told_by_the_number_at_risk():
    frame = trial().assign(time=lambda f: f.time + 0.5, event=1)
    victim = frame.index[(frame.time < 200) & (frame.index > 100)][0]
    results = [
        figures(
            curves(
                divided(frame.assign(time=frame.time.mask(frame.index == victim, time)), 3),
                times=[200],
            )
        )
        for time in (200, 150)
    ]
    assert results[0]["curves"] == results[1]["curves"] != []


def test_a_heavy_row_hides_the_steps_that_it_could_dominate_wherever_its_event_is():
    frame = trial().assign(w=1.5)
    frame.loc[150, ["w", "event"]] = 45.0, 1
    patterns = []
    for time in (20, 700):
        frame.loc[150, "time"] = time
        found = figures(curves(divided(frame, 3), weights="w", times=[40, 500]))
        patterns.append([point["time"] for point in found["curves"]])
    assert patterns == [[500], [500]]


def test_a_median_that_one_early_entrant_decides_is_not_shown():
    frame = trial().assign(entry=50, time=lambda f: f.time + 50)
    frame.loc[7, ["entry", "time", "event"]] = 0, 45, 1
    assert figures(curves(divided(frame, 3), entry="entry"))["medians"][0]["median"] is None


def test_only_rounded_figures_and_bits_are_opened():
    run = curves(divided(trial(), 3), by="arm")
    for name, values in run.shown:
        assert (values == np.rint(values)).all(), name
    survival = np.array([point["survival"] for point in figures(run)["curves"]])
    np.testing.assert_allclose(survival * 1024, np.rint(survival * 1024), atol=1e-3)


STUDY = """
format = "unpooled-study"
version = 2
[columns]
time = { kind = "number" }
event = { kind = "category", levels = [0, 1] }
arm = { kind = "category", levels = ["a", "b", "c"] }
"""


def analysis(name, **options):
    values = {"name": name, "model": "kaplan-meier", "time": "time", "event": "event", **options}
    return "\n[[analysis]]\n" + "".join(f"{key} = {value!r}\n" for key, value in values.items())


def test_analyses_of_one_study_open_no_times_that_are_a_few_events_apart(tmp_path):
    frame, path = trial(600), tmp_path / "study.toml"
    stated = {"first": [101, 365], "near": [100, 200, 366], "same": [101, 365], "one": 101}
    blocks = [analysis("round"), *(analysis(name, times=own) for name, own in stated.items())]
    path.write_text(STUDY + "".join(blocks), encoding="utf-8")
    sites = dict(zip("abc", divided(frame, 3), strict=True))
    found = {
        k: [p["time"] for p in own.curves_]
        for k, own in unpooled.simulate(sites, study=path).items()
    }
    assert (found["first"], found["near"]) == ([101, 365], [200]) and len(found["round"]) > 8
    for site in sites.values():
        events = frame.drop(site.index).query("event == 1").time
        cuts = sorted({time for times in found.values() for time in times})
        assert all(
            events.between(a, b, "right").sum() >= FEWEST for a, b in itertools.pairwise(cuts)
        )


def run_study(folder, frame, *blocks, columns=""):
    (path := folder / "study.toml").write_text(STUDY + columns + "".join(blocks), encoding="utf-8")
    return unpooled.simulate(dict(zip("abc", divided(frame, 3), strict=True)), study=path)


@pytest.mark.parametrize("rows", [1, 12])
def test_all_rows_less_the_groups_do_not_give_a_group_that_is_not_shown(tmp_path, rows):
    frame = trial(450).assign(arm=lambda f: f.arm.replace("c", "b"))
    frame.loc[np.arange(rows) * 37, ["arm", "event"]] = "c", 0
    frame.loc[0, "event"] = 1
    by_arm = analysis("arms", by="arm", times=[100, 300])
    alone = run_study(tmp_path, frame, by_arm)["arms"]
    assert {point["group"] for point in alone.curves_} == {"a", "b"}
    both = run_study(tmp_path, frame, analysis("all", times=[100, 300]), by_arm)
    assert {point["group"] for point in both["arms"].curves_} == {"a"} and both["all"].curves_
    assert (both["arms"].medians_[1]["events"] is None) == (rows == 1)


def test_a_filter_that_is_a_group_but_for_one_row_is_refused(tmp_path):
    frame = trial()
    frame.loc[frame.index[frame.arm == "a"][40], "age"] = 99
    blocks = [
        analysis("arms", by="arm"),
        analysis("aimed", where="arm == 'a' and age < 99"),
        analysis("other", where="arm == 'b'"),
    ]
    found = run_study(tmp_path, frame, *blocks, columns='age = { kind = "number" }\n')
    assert list(found.failed) == ["aimed"] and "subtraction" in str(found.failed["aimed"])


def test_rows_that_only_lack_a_time_are_no_reason_to_refuse(tmp_path):
    frame = trial().assign(time=lambda f: f.time.mask(f.index == 150))
    table = '\n[[analysis]]\nname = "table"\nmodel = "describe"\nby = "arm"\nfeatures = ["event"]\n'
    assert not run_study(tmp_path, frame, table, analysis("arms", by="arm"), analysis("all")).failed
