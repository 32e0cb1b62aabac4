"""The job before every fit: too few outside rows, rows left out, and filters that subtract."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import support
from mpc.studies import Run, study
from unpooled.errors import InputError
from unpooled.models.analyses import make_study_file
from unpooled.report import methods, tables
from unpooled.runs.simulation import StudySimulation

PROBE = "not (age == {} and status == 2)"
DESCRIBE = {"model": "describe", "features": ["age", "status"]}
BY_SEX = {**DESCRIBE, "by": "sex"}
LINEAR = {"model": "linear", "formula": "y ~ age"}


def people(rows=150, seed=0):
    """Each has an age of its own. One lacks `ecog`, and another `sex`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.permutation(rows),
            "status": random.integers(1, 3, rows),
            "sex": random.choice(["f", "m"], rows),
            "ecog": random.integers(0, 3, rows).astype(float),
            "y": random.normal(size=rows).round(3),
            "w": 1.0,
        }
    )
    frame.loc[rows - 1, "ecog"] = frame.loc[rows - 2, "sex"] = np.nan
    return frame


def analysed(sites, *analyses, clear=True, **shared):
    """Run analyses named a0, a1 and so on, and return the first party's results."""
    blocks = [{"name": f"a{k}", **analysis} for k, analysis in enumerate(analyses)]
    run = Run([], {})
    study_file = make_study_file({"version": 2, "analysis": blocks, **shared})
    simulation = StudySimulation(support.tables(sites), study_file, run)
    if clear:
        simulation.network._compute = run._compute
    return simulation.run_all(looks_locally=False)["a"]


def refused(sites, *analyses, **shared):
    return list(analysed(sites, *analyses, **shared).failures)


def where(condition, analysis=DESCRIBE):
    return {**analysis, "where": condition}


SITES = support.divided(people(), 3)
WOMAN = people().query("sex == 'f'").age.iloc[0]  # the age of one


@pytest.mark.parametrize("model", ["linear", "boosted-regressor"])
def test_a_site_of_two_rows_is_not_analysed_beside_one_other(model):
    frame = people()[["age", "y"]]
    run = Run([frame[2:], frame[:2]], {"model": model})
    with pytest.raises(InputError, match=r"number under 10.*Add parties or rows.*--min-count"):
        run()
    assert [name for name, _ in run.shown] == ["refusal"]
    assert len(run.simulation.network.links["helper"].inbox) == 1


def test_without_the_check_a_fit_gives_the_sums_of_a_site_of_two_rows():
    frame = people()[["age", "y"]]
    model = study(frame, [frame[2:], frame[:2]], model="linear", min_count=1).model
    ((slope,),), (intercept,) = model.predictor.coefficients()
    mine, theirs = (part.y - intercept - slope * part.age for part in (frame[2:], frame[:2]))
    assert -mine.sum() == pytest.approx(theirs.sum(), abs=1e-3)


@pytest.mark.parametrize(
    ("sizes", "passes"),
    [([100, 9], False), ([100, 10], True), ([100, 5, 4], False), ([100, 5, 4, 1], True)],
)
def test_every_party_needs_ten_outside_rows(sizes, passes):
    frame, ends = people(), np.cumsum(sizes)
    sites = [frame[end - size : end] for size, end in zip(sizes, ends, strict=True)]
    assert refused(sites, DESCRIBE, clear=False) == ([] if passes else ["a0"])


def test_only_a_filter_on_party_may_leave_no_outside_row():
    assert not refused(SITES, where("party == 'b' and age >= 20"))
    assert refused(SITES, where("party == 'b' and age < 9"))
    assert refused(SITES, where("party == 'b' and party == 'c'"))
    for age in (SITES[0].age.iloc[0], 1000):  # one other row, and none
        assert refused(SITES, where(f"party == 'b' or age == {age}"))


def test_the_rows_left_out_do_not_tell_who_died():
    frame = people()
    for row in frame[60:66].itertuples():
        options = {**LINEAR, "label": None, "where": PROBE.format(row.age)}
        exact = study(frame, **options, min_count=1).model.training
        assert (exact.left_out.where, exact.rounded) == (row.status == 2, ())
        checked = study(frame, **options).model.training
        assert (checked.left_out.where, checked.rounded) == (0, ("where", "label", "missing"))


def test_rounded_counts_are_called_so():
    frame = people()
    frame.loc[frame.index[frame.ecog < 2][:12], "y"] = np.nan
    model = study(frame, **LINEAR, label=None, where="age < 1000 and ecog < 2").model
    eligible = frame[frame.ecog < 2]
    (table,) = tables.left_out(model)
    assert table.rows == [
        ["Do not meet age < 1000 and ecog < 2", len(frame) - len(eligible)],
        ["No outcome", "about 15"],
        ["A missing cell", "none or a few"],
    ]
    assert model.training.rows == eligible.y.notna().sum()
    assert "about 15 rows for having no outcome and at most a few" in methods.methods_paragraph(
        model
    )


def test_a_clean_study_has_one_line_on_rows_left_out():
    (table,) = tables.left_out(study(people(), **LINEAR, label=None).model)
    assert not table.rows and table.legend.startswith("None or a few")
    assert not list(tables.left_out(analysed(SITES, DESCRIBE).results["a0"].model))


def test_two_tables_may_not_differ_by_a_row():
    analyses = DESCRIBE, where("ecog >= 0")
    sums = [
        next(line.n * line.mean for line in result.model.predictor.table)
        for result in analysed(SITES, *analyses, min_count=1).results.values()
    ]
    assert sums[0] - sums[1] == pytest.approx(people().age.iloc[-1], abs=0.1)
    (failed,) = analysed(SITES, *analyses, clear=False).failures.items()
    assert failed[0] == "a1" and 'differ from those of "a0"' in failed[1].message


def test_a_chain_of_filters_keeps_only_links_that_are_far_apart():
    chain = [where(f"age >= {age}") for age in range(10)] + [where("age >= 40")]
    assert not refused(SITES, *chain[:3], min_count=1)
    owners = people().index[people().age.argsort()] // 50
    kept = [0]
    for age in range(1, 10):
        gaps = [owners[start:age] for start in kept]
        if all((gap != party).sum() not in range(1, 5) for gap in gaps for party in range(3)):
            kept.append(age)
    assert list(analysed(SITES, *chain).results) == [f"a{k}" for k in (*kept, 10)]


@pytest.mark.parametrize(
    ("analyses", "expected"),
    [
        # Crude and adjusted models, a table beside them, and subgroups.
        ([DESCRIBE, LINEAR, {**LINEAR, "formula": "y ~ age + ecog"}], []),
        ([LINEAR, where("ecog >= 0", LINEAR)], []),
        ([LINEAR, where("sex == 'f'", LINEAR), where("sex == 'm'", LINEAR)], []),
        ([DESCRIBE, where("age < 70"), where("age >= 70")], []),
        ([DESCRIBE, where("age >= 70 or status == 2"), where("age >= 70")], []),
        ([DESCRIBE, where("age >= 0"), where("party == 'a'"), where("party == 'b'")], []),
        # Exact counts differ by whoever lacks a cell.
        ([DESCRIBE, {"model": "describe", "features": ["ecog"], "missing": "drop"}], ["a1"]),
        ([DESCRIBE, where("sex == 'f'"), where("sex == 'm'")], ["a2"]),
        # A table's groups are filters too, and a small one that it hides is no reason.
        ([BY_SEX, DESCRIBE, {**DESCRIBE, "by": "status"}, where("age >= 50", BY_SEX)], []),
        ([{**DESCRIBE, "by": "status"}, where("status == 2")], []),
        ([{**DESCRIBE, "by": "status"}, where("status == 2 and age >= 3")], ["a1"]),
        ([where("status == 1 and age >= 3"), {**DESCRIBE, "by": "status"}], ["a1"]),
        ([BY_SEX, where(f"age != {WOMAN} and (sex == 'f' or age < 100)", BY_SEX)], ["a1"]),
        # Each direction counts by itself.
        ([where("age != 7", LINEAR), where("age != 8", LINEAR)], ["a1"]),
        ([where("age <= 70", LINEAR), where("age < 70 or age > 100", LINEAR)], ["a1"]),
        ([where("age < 70 or age > 100", LINEAR), where("age <= 70", LINEAR)], ["a1"]),
        # Two make up the third but for a row, or with one to spare.
        ([LINEAR, where("age < 70", LINEAR), where("age > 70", LINEAR)], ["a2"]),
        ([where("age <= 70", LINEAR), where("age >= 70", LINEAR), LINEAR], ["a2"]),
        # A probe is refused whether it finds someone or not, and may not hide in a missing cell.
        ([LINEAR, where(PROBE.format(1000), LINEAR)], ["a1"]),
        ([LINEAR, where("age != 1000", LINEAR)], []),
        (
            [
                LINEAR,
                where("age > 40 and (age < 41 or ecog >= 0)", LINEAR),
                where("age > 40", LINEAR),
            ],
            ["a2"],
        ),
    ],
)
def test_which_filters_may_stand_together(analyses, expected):
    assert refused(SITES, *analyses) == expected


def test_a_row_of_weight_zero_is_filtered_out():
    frame = people()
    frame.loc[70, "w"] = 0
    assert refused(support.divided(frame, 3), LINEAR, {**LINEAR, "weights": "w"}) == ["a1"]


def test_rows_without_an_outcome_do_not_pad_a_difference():
    frame = people()
    frame.loc[frame.age.between(1, 29), "y"] = np.nan
    assert refused(support.divided(frame, 3), LINEAR, where("age >= 30", LINEAR)) == ["a1"]


def test_a_party_that_does_not_compute_learns_of_the_refusal():
    sites = support.divided(people(), 5)
    analyses = LINEAR, where("age != 7", LINEAR), where("age >= 50", LINEAR)
    assert refused(sites, *analyses, clear=False) == ["a1"]


def test_a_table_that_one_party_cannot_make_blocks_no_other():
    sites = support.divided(people(), 5)
    sites[4] = sites[4].drop(columns="sex")
    assert refused(sites, BY_SEX, where("age >= 1"), where("age >= 50"), clear=False) == ["a0"]


def test_one_party_can_be_analysed_alone():
    assert not refused(SITES, where("party == 'b'", LINEAR), where("party == 'c'", LINEAR))


def test_a_reference_level_that_the_filter_empties_is_replaced():
    frame = people().assign(band=lambda own: np.array(["a", "b", "c"])[own.age // 50])
    analysis = {"model": "linear", "formula": "y ~ band", "where": "age >= 50"}
    (result,) = analysed(support.divided(frame, 3), analysis).results.values()
    (found,) = (one for one in result.model.evidence.intervals if one.name.startswith("band"))
    means = frame.groupby("band").y.mean()
    expected = means[found.name[-1]] - means[found.reference]
    assert found.estimate == pytest.approx(expected, abs=0.01 * found.standard_error)


LAYOUTS = {"two": [60, 60], "dominant": [100, 9, 8], "tiny": [55, 55, 2], "padded": [60, 30, 20]}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(3))
def test_nothing_that_stands_rests_on_a_few_outside_rows(layout, seed):
    random, sizes = np.random.default_rng(seed), LAYOUTS[layout]
    frame = people(sum(sizes), seed).assign(owner=np.repeat(range(len(sizes)), sizes))
    if layout == "padded":  # its own rows fill every gap between two filters
        frame = pd.concat([frame, *[frame.assign(owner=0)] * 5], ignore_index=True)
    cuts = np.cumsum(random.choice([1, 2, 9, 25], 7)) - 1
    conditions = [f"age {random.choice(['>=', '>=', '<'])} {cut}" for cut in cuts]
    sites = [part for _, part in frame.groupby("owner")]
    results = analysed(sites, *map(where, conditions)).results
    chosen = {name: frame.eval(conditions[int(name[1:])]).to_numpy(int) for name in results}
    assert chosen

    def outside(rows):
        return [np.count_nonzero(rows[frame.owner != party]) for party in range(len(sizes))]

    for name, rows in chosen.items():
        training, left_out = results[name].model.training, 1 - rows
        assert min(outside(rows)) >= 10
        assert training.rounded == (("where",) if min(outside(left_out)) < 5 else ())
        error = abs(training.left_out.where - left_out.sum())
        assert error <= 8 and training.left_out.where % 5 == 0 if training.rounded else error == 0
    subtractions = [a - b for a, b in combinations(chosen.values(), 2)]
    for a, b, c in combinations(chosen.values(), 3):
        subtractions += [a + b - c, a - b + c, b + c - a]
    assert not {count for rows in subtractions for count in outside(rows)} & {1, 2, 3, 4}
