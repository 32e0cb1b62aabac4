"""The best item of each segment, in few turns.

Each round divides a segment into heats, and compares every pair in a heat at once. So large heats
save rounds and cost comparisons. These must be exact, or a heat could be without a winner.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import cast

import numpy as np

from unpooled.arrays import Indices
from unpooled.mpc.engine import Engine
from unpooled.mpc.fractions import precise_factor, precise_product
from unpooled.mpc.secret import Secret
from unpooled.protocols.decisions.segments import Segments
from unpooled.stats.numbers import Numbers, below_zero

# From the items' fields and the places of some pairs: 1 where the second is the better, and else 0.
Overtakes = Callable[[Numbers, Indices, Indices], Numbers]

# The comparisons whose bytes take about as long as a round's turns. Without a dealer each is dear.
_PRICE_OF_A_ROUND, _PRICE_FOR_A_PAIR = 2**12, 2**6
_LARGEST_HEAT, _EARLY_HEAT = 64, 4
_MOST_FACTORS = 8  # beyond which it is cheaper to count an item's wins than to multiply them


def by_key(bits: int, handicap: float = 0.0) -> Overtakes:
    """Go by the first field. In secret, it must be a multiple of 2**-bits under 2**(58 - bits).

    An item loses the `handicap`, which is such a multiple too, for each place that it comes later.
    """

    def overtakes(fields: Numbers, first: Indices, second: Indices) -> Numbers:
        lead = fields[0][..., first] - fields[0][..., second] + (second - first) * handicap
        if isinstance(lead, np.ndarray):
            return below_zero(lead)
        return below_zero(lead.scaled(bits - 25) + 2.0**-26)  # half a step is margin enough

    return overtakes


def by_fraction(fields: Numbers, first: Indices, second: Indices) -> Numbers:
    """Go by the first field over the second, which is above 0. Their products must be under 16."""
    if isinstance(fields, np.ndarray):
        products = fields[:2][..., first] * fields[1::-1][..., second]
        return below_zero(products[0] - products[1])
    both = precise_factor(fields[:2])
    crossed = precise_product(both[..., first], both[::-1][..., second])
    return crossed[0] < crossed[1]


def winners(runs: Segments, fields: Numbers, overtakes: Overtakes) -> Numbers:
    """Return the fields of each segment's best item. Of equal items, the first wins."""
    while (longest := int(runs.lengths.max())) > 1:
        copies = math.prod(fields.shape[1:]) // longest
        heats, runs = _in_heats(runs, _plan(longest, copies, _price(fields))[1])
        fields = _play(heats, fields, overtakes)
    return fields


def thinned(fields: Numbers, overtakes: Overtakes) -> Numbers:
    """Play one cheap round among the items, for a caller that is still waiting for others."""
    size = _EARLY_HEAT if _price(fields) == _PRICE_OF_A_ROUND else 2
    return _play(_in_heats(Segments([fields.shape[-1]]), size)[0], fields, overtakes)


def _price(fields: Numbers) -> int:
    if not isinstance(fields, Secret):
        return 0
    roles = cast(Engine, fields.engine).channel.names
    return _PRICE_OF_A_ROUND if len(roles) > 2 else _PRICE_FOR_A_PAIR


def _in_heats(runs: Segments, size: int) -> tuple[Segments, Segments]:
    """Return even heats of at most this size, and the segments that their winners make."""
    left = Segments(-(-runs.lengths // size))
    lengths, count = runs.lengths[left.owners], left.lengths[left.owners]
    return Segments(lengths // count + (left.places < lengths % count)), left


def _play(heats: Segments, fields: Numbers, overtakes: Overtakes) -> Numbers:
    """Return the fields of each heat's winner, from one batch of comparisons."""
    challengers = np.flatnonzero(heats.places)  # if none of them wins, the heat's first item does
    if not len(challengers):
        return fields
    matches = Segments(heats.lengths[heats.owners[challengers]] - 1)
    item = challengers[matches.owners]
    rival = item - heats.places[item] + matches.places + (matches.places >= heats.places[item])
    is_later = rival < item
    overtook = overtakes(fields, rival[is_later], item[is_later])
    later, earlier = np.maximum(item, rival), np.minimum(item, rival)
    pair = (np.cumsum(heats.places) - heats.places)[later] + heats.places[earlier]
    wins = np.concatenate([1 - overtook, overtook], -1)[..., pair + is_later * is_later.sum()]
    if matches.lengths.max() > _MOST_FACTORS:
        has_won = below_zero(matches.lengths - 0.5 - matches.sums(wins))
    else:
        has_won = matches.reduced(wins, lambda first, second: first * second)
    gaps = fields[..., challengers] - fields[..., heats.starts[heats.owners[challengers]]]
    both = np.concatenate([fields[..., heats.starts], has_won * gaps], -1)
    return heats.sums(both[..., np.argsort(np.append(heats.starts, challengers))])


@lru_cache(2**12)
def _plan(length: int, copies: int, price: int) -> tuple[int, int]:
    """Return the least cost of some segments' tournaments, and the size of their first heats."""
    if length == 1:
        return 0, 1

    def cost(size: int) -> int:
        later = _plan(-(-length // size), copies, price)[0]
        return price + copies * length * (size - 1) // 2 + later

    return min((cost(size), size) for size in range(2, min(length, _LARGEST_HEAT) + 1))
