"""The rules on outside rows, against a loop over the parties."""

import numpy as np
from scipy.stats import zscore

from mpc.clear import ClearEngine, numbers
from unpooled.privacy.disclosure.dominance import Distributions, is_dominated, shape_of
from unpooled.privacy.disclosure.outside import coarse_count, is_short, is_thin, safe_counts

COUNTS = np.random.default_rng(0).choice([0, 0, 1, 2, 4, 5, 6, 23], (3, 400))
OUTSIDE = np.array([np.delete(COUNTS, party, axis=0).sum(axis=0) for party in range(3)])


def safe(counts, min_count=5):
    engine = ClearEngine()
    coarse = np.vectorize(coarse_count)(counts, min_count)
    return map(numbers, safe_counts(engine.secret(counts, 0), engine.secret(coarse, 0), min_count))


def test_thin_and_short_counts():
    counts = ClearEngine().secret(COUNTS, 0)
    assert (numbers(is_thin(counts, 5)) == ((OUTSIDE > 0) & (OUTSIDE < 5)).any(axis=0)).all()
    assert (numbers(is_short(counts, 10)) == (OUTSIDE < 10).any(axis=0)).all()
    assert not numbers(is_thin(counts, 1)).any()


def test_a_total_is_exact_or_near():
    totals, is_rounded = safe(COUNTS)
    assert (is_rounded == (OUTSIDE < 5).any(axis=0)).all()
    assert (totals == COUNTS.sum(axis=0))[is_rounded == 0].all()
    assert not (totals[is_rounded == 1] % 5).any()
    assert np.abs(totals - COUNTS.sum(axis=0)).max() <= 8
    assert (next(safe(COUNTS, 1)) == COUNTS.sum(axis=0)).all()


def test_no_count_of_its_own_lets_a_party_tell_none_from_a_few():
    for own in range(30):
        totals, is_rounded = safe(np.array([[own] * 5, range(5), [0] * 5]))
        assert len(set(totals)) == 1
        assert is_rounded.all()


def test_dominance_against_the_largest_share_of_the_outside_rows():
    random, engine = np.random.default_rng(1), ClearEngine()
    tables = [random.normal(random.normal(), 1, (rows, 600)) for rows in (3, 40, 12)]
    for table in tables:
        table[0] += random.choice([0, 0, 8, 25, 1e3, -1e5], 600)
    tables[1][:, :50] += 30  # a party that moves its own rows does not hide a value by that
    pooled = np.vstack(tables)
    tables = [(table - pooled.mean(axis=0)) / pooled.std(axis=0) for table in tables]
    counts = np.array([[len(table)] * 600 for table in tables])
    figures = [[summary(table, axis=0) for table in tables] for summary in (np.mean, np.std)]
    shapes = [shape_of(zscore(table), len(table)) for table in tables]
    parts = Distributions(engine.secret(counts, 0), *map(engine.secret, [*figures, shapes]))
    found = numbers(is_dominated(parts, engine.secret(1 / (55 - counts)), 1.0)) > 0

    shares = []
    for party in range(3):
        others = np.vstack(tables[:party] + tables[party + 1 :])
        squares = np.square(others - others.mean(axis=0))
        share = squares.max(axis=0) / squares.sum(axis=0) / (1 - 1 / len(others))
        shares.append(share * (squares.sum(axis=0) > 1))
    largest = np.max(shares, axis=0)
    assert found[largest > 0.9].all()
    assert not found[largest < 0.75].any()
    assert 100 < found.sum() < 500
