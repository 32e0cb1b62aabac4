"""From each party's view, integer programming over all that a table opens pins no small count."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, milp

import support
from mpc.studies import study

K = 5
LEVELS = {"u": [*"abcd"], "v": [*"xy"], "g": [*"pqr"]}
UNNAMED = ["(other)", "(missing)"]
ROWS = {
    "two": [90, 140],
    "dominant": [900, 40, 25],
    "tiny": [160, 200, 2],
    "padded": [60, 70, 50, 45],
}


def drawn_sites(random, parties):
    """Skewed levels, a few undeclared ones and gaps, and a whole number with gaps."""
    shares = {name: random.dirichlet(np.full(len(own), 2.0)) for name, own in LEVELS.items()}
    strays = {name: random.choice([0, 0, 0.01, 0.15]) for name in [*LEVELS, "n"]}
    sites = []
    for rows in ROWS[parties]:
        site = pd.DataFrame({k: random.choice(LEVELS[k], rows, p=shares[k]) for k in LEVELS})
        site["u"] = site.u.mask(random.random(rows) < strays["v"] / 10, "rare")
        site["n"] = random.integers(10, 90, rows)
        sites.append(site.mask(random.random(site.shape) < [*strays.values()]))
    if parties == "padded":
        cells = pd.DataFrame(
            product(*([*own, "made up", None] for own in LEVELS.values()), [50, None]),
            columns=sites[0].columns,
        )
        sites[0] = pd.concat([sites[0], cells], ignore_index=True)
    return sites


def as_levels(site, name):
    """Each cell as the line of the table that counts it."""
    named = {k: site[k].where(site[k].isin(LEVELS[k]) | site[k].isna(), "(other)") for k in LEVELS}
    present = site.n.map(lambda _: "", na_action="ignore").astype(object)
    return pd.DataFrame({**named, "n": present, "party": name}).fillna("(missing)")


class View:
    """What one party knows of the counts of its outside rows, by column, level and group."""

    def __init__(self, found, sites, by, viewer):
        self.by, self.viewer = by, viewer
        self.groups = [*sites] if by == "party" else [*LEVELS[by], *UNNAMED]
        self.lines = {name: [*LEVELS[name], *UNNAMED] for name in "uv"} | {"n": ["", "(missing)"]}
        self.cells = [(c, k, g) for c in self.lines for k in self.lines[c] for g in self.groups]
        self.own = self._counts(sites[viewer])
        self.truth = sum(map(self._counts, sites.values())) - self.own
        self.known = []
        for column in self.lines:
            self._learn_column(found, column)
        listed = {group.group: group.n for group in found.groups}
        for group in [None, *self.groups]:
            self._learn(("u", None, group), listed.get(group, 0))
        if by == "party":
            self.known.append((self.sum_of("u", None, viewer), 0, 0))
        elif "(other)" in listed:
            self._learn_some(sum(self.sum_of("u", None, group) for group in UNNAMED))

    def sum_of(self, column, level, group):
        return np.array(
            [c == column and level in (None, k) and group in (None, g) for c, k, g in self.cells],
            float,
        )

    def _counts(self, site):
        tables = {column: site.value_counts([column, self.by]) for column in self.lines}
        return np.array([tables[c].get((k, g), 0) for c, k, g in self.cells])

    def _learn(self, figure, count):
        if count is not None:
            terms = self.sum_of(*figure)
            self.known.append((terms, *[count - terms @ self.own] * 2))

    def _learn_some(self, terms):
        self.known.append((terms, 1 - terms @ self.own, np.inf))

    def _learn_column(self, found, column):
        lines = [line for line in found.table if line.column == column]
        for line in lines:
            self._learn((column, line.level or "", line.group), line.n)
            self._learn((column, "(missing)", line.group), line.missing)
        for group in self.groups:
            self.known.append(
                (self.sum_of(column, None, group) - self.sum_of("u", None, group), 0, 0)
            )
        if column != "n" and lines[-1].level != "(other)":
            self._learn((column, "(other)", None), 0)
        if lines[0].missing != 0:
            self._learn_some(sum(self.sum_of(column, level, None) for level in UNNAMED))

    def is_pinned(self, terms, witnesses):
        """Whether all tables that fit agree on this sum. `witnesses` gathers such tables."""
        rows, lows, highs = map(np.array, zip(*self.known, strict=True))
        fits = LinearConstraint(rows, lows, highs)
        for sign in (1, -1):
            if any(round(terms @ (table - self.truth)) for table in witnesses):
                return False
            witnesses.append(milp(sign * terms, constraints=fits, integrality=1).x)
        return not round(terms @ (witnesses[-1] - self.truth))

    def pinned(self, found):
        """List the pinned counts, of those that are suppressed or have a few outside rows."""
        hidden = {("u", None, group.group) for group in found.groups if group.n is None}
        for line in found.table:
            counts = {line.level or "": line.n, "(missing)": line.missing}
            hidden |= {(line.column, k, line.group) for k, n in counts.items() if n is None}
        figures = [
            (column, level, group)
            for column, levels in self.lines.items()
            for level, group in product([None, *levels], [None, *self.groups])
            if group != self.viewer
        ]
        sought = [f for f in figures if f in hidden or 0 < self.sum_of(*f) @ self.truth < K]
        witnesses = []
        return [f for f in sought if self.is_pinned(self.sum_of(*f), witnesses)]


def views(seed, parties, by, **options):
    sites = drawn_sites(np.random.default_rng([seed, len(parties)]), parties)
    levels = {name: LEVELS[name] for name in ("u", "v", by) if name in LEVELS}
    options |= {"model": "describe", "label": None, "features": ["u", "v", "n"], "levels": levels}
    found = study(None, sites, by=by, **options).model.predictor
    sites = {f"p{k}": as_levels(site, f"p{k}") for k, site in enumerate(sites)}
    return found, [View(found, sites, by, viewer) for viewer in sites]


@pytest.mark.parametrize("by", ["g", "party"])
@pytest.mark.parametrize("parties", ROWS)
@pytest.mark.parametrize("seed", support.sample(range(8), 0, 1))
def test_no_party_pins_a_small_or_suppressed_count(seed, parties, by):
    found, each = views(seed, parties, by)
    assert found.groups[0].n >= sum(ROWS[parties])
    for view in each:
        assert view.pinned(found) == [], view.viewer


def test_the_solver_pins_what_a_rule_on_all_rows_leaves():
    found, (padded, *_) = views(0, "padded", "g", privacy="basic")
    assert padded.pinned(found)
