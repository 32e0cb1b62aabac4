"""From each party's place, all the figures of a drawn study together pin no small count or cell."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orth
from scipy.optimize import linprog

import support
from mpc.studies import Run
from unpooled.models.analyses import make_study_file
from unpooled.runs.simulation import StudySimulation

LAYOUTS = {"two": (90, 70), "dominant": (400, 30, 25), "tiny": (80, 70, 3), "padded": (40, 45, 45)}
LEVELS = {"g": [*"abcd"], "h": [*"uvw"], "arm": ["p", "q"]}
KINDS = pd.DataFrame(itertools.product(*LEVELS.values(), range(3)), columns=[*LEVELS, "wave"])


@cache
def kinds_where(condition):
    return KINDS.eval(condition).to_numpy(float)


def drawn_sites(random, layout):
    """Tables with rare levels, and with a last wave that may have only a few rows."""
    rows = sum(sizes := LAYOUTS[layout])
    shares = {"g": [8, 8, 2, 0.5], "h": [6, 6, 1], "arm": [5, 5], "wave": [9, 9, 0.5]}
    frame = pd.DataFrame(
        {
            name: random.choice(KINDS[name].unique(), rows, p=random.dirichlet(own))
            for name, own in shares.items()
        }
    )
    sites = [frame[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
    if layout == "padded":  # with rows of its own of every kind
        sites[0] = pd.concat([sites[0], *[KINDS] * 3])
    return [
        site.assign(x=random.normal(size=len(site)), y=random.normal(size=len(site)))
        for site in sites
    ]


def drawn_analyses(random):
    """Two baseline tables, a crude and an adjusted model. All but the first may have a filter."""
    analyses = []
    for by in random.choice([*LEVELS], 2).tolist():
        features = ["x", *(name for name in LEVELS if name != by)]
        analyses.append({"model": "describe", "by": by, "features": features, "levels": LEVELS})
    analyses += [{"model": "linear", "formula": f"y ~ {terms}"} for terms in ("arm", "arm + x + g")]
    for analysis in analyses[1:]:
        if where := str(random.choice(["", "", "wave < 2", "wave < 1"])):
            analysis["where"] = where
    return [{"name": f"a{k}", **analysis} for k, analysis in enumerate(analyses)]


def figures_of(sites, analyses, min_count):
    """Return, as conditions on the rows, what has an exact count, a mean, or a cell in a table."""
    run = Run([], {})
    study_file = make_study_file({"version": 2, "analysis": analyses, "min_count": min_count})
    simulation = StudySimulation(support.tables(sites), study_file, run)
    simulation.network._compute = run._compute
    results = simulation.run_all(looks_locally=False)["a"].results
    counted, averaged, listed = [], [], []
    for analysis in (own for own in analyses if own["name"] in results):
        model, where = results[analysis["name"]].model, analysis.get("where", "wave >= 0")
        counted += [where, *[f"not ({where})"] * ("where" not in model.training.rounded)]
        if "by" not in analysis:
            continue
        groups = {None: where} | {
            g: f"{where} and {analysis['by']} == '{g}'" for g in LEVELS[analysis["by"]]
        }
        for name in analysis["features"][1:]:
            listed += [
                f"{rows} and {name} == '{level}'"
                for rows in groups.values()
                for level in LEVELS[name]
            ]
        listed += groups.values()
        counted += [
            groups[g.group] for g in model.predictor.groups if g.n is not None and g.group in groups
        ]
        for line in (own for own in model.predictor.table if own.group in groups):
            rows = groups[line.group]
            if line.level in LEVELS.get(line.column, ()) and line.n is not None:
                counted.append(f"{rows} and {line.column} == '{line.level}'")
            averaged += [rows] * (line.mean is not None)
    return counted, averaged, listed


def pinned(others, counted, averaged, listed):
    """Count the cells of 1 to 4 outside rows that the figures fix, and the rows whose `x` they do.

    A count is fixed if no table of outside rows that fits all figures has another there. The means
    are taken to be exact, which is generous.
    """
    held = others.value_counts([*KINDS]).reindex(pd.MultiIndex.from_frame(KINDS), fill_value=0)
    equations = np.array([*map(kinds_where, counted)])
    counts = 0
    for cell in map(kinds_where, set(listed)):
        if 0 < cell @ held < 5:
            ends = (linprog(side * cell, A_eq=equations, b_eq=equations @ held) for side in (1, -1))
            counts += -sum(end.fun if end.success else -np.inf for end in ends) < 0.99
    sums = np.array([*map(kinds_where, ["wave < 0", *averaged])]).repeat(held, axis=1)
    return counts, int((np.square(orth(sums.T)).sum(axis=1) > 0.99).sum())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_party_can_solve_a_study_for_a_small_count_or_a_cell(layout):
    def solved(sites, analyses, min_count):
        figures = figures_of(sites, analyses, min_count)
        views = (
            pd.concat(sites[:k] + sites[k + 1 :], ignore_index=True) for k in range(len(sites))
        )
        return sum(np.array(pinned(others, *figures)) for others in views), len(figures[0])

    unchecked, shown = 0, 0
    for seed in range(12 if support.SLOW else 1):
        random = np.random.default_rng([seed, list(LAYOUTS).index(layout)])
        study = drawn_sites(random, layout), drawn_analyses(random)
        found, counts = solved(*study, min_count=5)
        assert found.tolist() == [0, 0], (seed, study[1])
        shown += counts
        unchecked = unchecked or solved(*study, min_count=1)[0].sum()
    assert unchecked, "the reckoning must pin something when the check is off"
    assert shown > 10
