"""The events beside each estimate, against the pooled rows, and what is left uncounted."""

import numpy as np
import pytest
from msgspec import UNSET

from regression_oracles import fitted
from support import command, divided, saved
from survival_tables import OUTCOME, periods, trial


def patients(rows=450, seed=0):
    random = np.random.default_rng(seed + 100)
    sex, ward = random.choice(["f", "m"], rows), random.choice(["east", "west"], rows)
    return trial(rows, seed).assign(sex=sex, ward=ward, visits=random.poisson(3, rows))


def odds(frame, formula="event ~ arm + sex + age", **options):
    run = fitted(divided(frame, 3), "mpc", model="logistic", formula=formula, **options)
    return run.model.evidence


def counted(evidence):
    return [own.name for own in evidence.intervals if own.events is not UNSET]


def test_odds_have_their_events_and_rows_also_within_subgroups():
    evidence = odds(frame := patients(), subgroups=["ward"])
    assert counted(evidence) == ["arm=b", "arm=c", "sex=m"]
    within = [(frame[frame.ward == own.level], own.effect) for own in evidence.subgroups[0].effects]
    for rows, own in [*((frame, own) for own in evidence.intervals[:3]), *within]:
        column, level = own.name.split("=")
        cells = rows.groupby(column).event.agg(["sum", "size"])
        assert [own.events, own.rows] == list(cells.loc[level])
        assert [own.reference_events, own.reference_rows] == list(cells.loc[own.reference])


def test_hazards_and_rates_have_person_time_less_a_few_rows_worth():
    frame = periods(300).assign(length=lambda f: f.time - f.entry, visits=lambda f: f.index % 4)
    studies = {
        "event": {"model": "cox", "formula": "arm", "entry": "entry", **OUTCOME},
        "visits": {"model": "poisson", "formula": "visits ~ arm", "offset": "log(length)"},
    }
    for outcome, options in studies.items():
        own = fitted(divided(frame, 3), "mpc", False, **options).model.evidence.intervals[0]
        rows = frame[frame.arm == "b"]
        assert own.person_time == pytest.approx(rows.length.sum(), abs=2.5 * rows.length.mean())
        assert own.person_time != rows.length.sum() and own.rows is UNSET
        slack = 2 * rows.visits.mean() * (outcome == "visits")
        assert own.events == pytest.approx(rows[outcome].sum(), abs=slack)


def test_one_long_follow_up_hides_its_factors_counts():
    frame = patients().assign(time=lambda f: f.time.mask(f.index == 3, 1e6))
    run = fitted(divided(frame, 3), "mpc", model="cox", formula="arm", **OUTCOME)
    assert run.model.evidence.intervals and not counted(run.model.evidence)


@pytest.mark.parametrize("seed", range(8))
def test_no_count_or_remainder_rests_on_a_few_outside_rows(seed):
    random, frame = np.random.default_rng(seed), patients(200, seed)
    frame["arm"] = random.choice(list("abcd"), 200, p=random.dirichlet([9, 9, 6, 1 + seed]))
    frame["event"] = 1 * (random.random(200) < random.uniform(0.3, 0.7))
    estimates = odds(frame, "event ~ arm + sex", levels={"arm": list("abcd")}).intervals
    for column in ("arm", "sex"):
        shown = [own for own in estimates if own.name.startswith(column) and own.events]
        levels = {level for own in shown for level in (own.name[4:], own.reference)}
        lines = frame[column].where(frame[column].isin(levels), "rest")
        for site in divided(frame, 3) if shown else ():
            cells = frame.drop(site.index).groupby([lines, "event"]).size()
            assert cells.min() >= 5
        assert shown or column == "arm"


def test_a_level_of_one_row_would_follow_from_the_others_so_none_is_counted():
    frame = patients().assign(arm=lambda f: f.arm.mask(f.index == 7, "d"))
    assert counted(odds(frame)) == ["sex=m"]


def test_subgroups_that_lack_or_differ_by_one_row_are_not_counted():
    frame = patients()
    frame["gender"] = frame.sex.mask(frame.index == 7, {"f": "m", "m": "f"}[frame.sex[7]])
    frame["ward"] = frame.ward.mask(frame.index == 9)
    found = odds(frame, "event ~ arm", subgroups=["sex", "gender", "ward"]).subgroups
    assert [own.effects[0].effect.events is not UNSET for own in found] == [True, False, False]


def test_the_table_shows_them(tmp_path):
    files, frame = saved(tmp_path, *divided(patients(), 3)), patients()
    text = command("simulate", *files, "--model", "logistic", "--formula", "event ~ sex").stdout
    men, women = (frame.event[frame.sex == sex] for sex in "mf")
    assert f"{men.sum()}/{len(men)} vs {women.sum()}/{len(women)}" in text
