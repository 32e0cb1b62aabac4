"""The disclosure check of an online learner, whose weights are a sum of the rows that updated it.

A party may be able to replay its own updates and take them off. What is left can be a single row,
however large the tables are. So the outside rows that made updates must be as good as `min_count`
rows of equal weight. Their effective number is (sum of sizes)**2 / (sum of squared sizes), where a
row's size is its length times its multiple in the sum. It is never more than their count, and it is
near 1 if one of them outweighs the rest.
"""

import math

import numpy as np

from unpooled.models.relays.secure.learner import OnlineProblem
from unpooled.mpc.arithmetic import magnitude
from unpooled.mpc.floating import inverse_sqrt
from unpooled.mpc.functions import any_of
from unpooled.mpc.scratch import chunks
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.privacy.disclosure.outside import outside

_PARTS = 64  # of a row; one is forgiven, so that rounding does not decide for equal rows
_CELLS_A_ROOT = 100  # a square root takes the memory of so many


def rests_on_few_rows(
    problem: OnlineProblem, counts: Secret, parties: int, min_count: int
) -> Secret:
    """Return 1 if some party has some outside rows in an output's sum, but effectively too few.

    `counts` says how often each row entered the sums, by output and row.
    """
    multiples = counts.T if problem.tube is None else magnitude(counts.T)
    sizes = problem.weighted(multiples) * _lengths(problem.table)
    sizes = sizes.scaled(-math.ceil(math.log2(problem.rows * problem.max_steps))).as_factor()
    powers = stack([sizes, sizes * sizes], axis=1)
    sums = outside(stack([powers[problem.owners == k].sum(axis=0) for k in range(parties)]))
    totals, squares = sums[:, 0].as_factor(), sums[:, 1]
    is_few = totals * totals * _PARTS < squares * (min_count * _PARTS - 1)
    return any_of(is_few.reshape(-1))


def _lengths(table: Secret) -> Secret:
    """Return the length of each row. Every column of the table has a mean square of about 1."""
    parts = []
    for rows in chunks(len(table), table.shape[1] + _CELLS_A_ROOT):
        squares = (table[rows] * table[rows]).sum(axis=1).rounded()
        parts.append((squares * inverse_sqrt(squares).fixed).rounded())
    return concatenate(parts)[:, np.newaxis]
