"""The parts of the engine for two parties alone, and that what each party receives is noise.

`test_operations.py` holds this engine's results to Python's integers, as it does the others'.
"""

import random
from collections import defaultdict

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.testing import assert_array_equal
from scipy import stats

from mpc.clear import integers
from unpooled.errors import PeerError
from unpooled.mpc import ring
from unpooled.mpc.local import Traffic, run_locally
from unpooled.mpc.oblivious import base, engine, extension, products, punctured
from unpooled.mpc.oblivious.engine import ObliviousHolder
from unpooled.mpc.oblivious.hashing import TweakableHash
from unpooled.mpc.schedule import awaited
from unpooled.mpc.secret import Secret

ALARM = 1e-10
DRAW = random.Random(0)


class Pair:
    """Two engines that are set up once, and then play whatever they are given."""

    def __init__(self):
        self.engines = run_locally(dict.fromkeys("ab", ObliviousHolder))

    def play(self, part, traffic=None):
        def role(channel):
            self.engines[channel.name].channel = channel
            return part(self.engines[channel.name])

        return run_locally(dict.fromkeys("ab", role), traffic).values()


@pytest.fixture(scope="module")
def pair():
    return Pair()


def shared(values):
    """Each party's shares of some integers, by whether it leads."""
    masks = np.array([DRAW.getrandbits(128) for _ in values.flat], object).reshape(values.shape)
    halves = (np.array([ring.integer(x) for x in own.flat]) for own in (masks, values - masks))
    return [half.reshape(values.shape) for half in halves]


def ends(bits, *shape):
    """Integers under 2**bits in size, most of them at the ends of that range."""
    most = 2**bits - 1
    values = [
        DRAW.choice([most, -most, 0, -1, DRAW.randint(-most, most)]) for _ in np.ndindex(shape)
    ]
    return np.array(values, object).reshape(shape)


# Transfers


def test_base_transfers_give_all_seeds_but_the_missed_one(pair):
    missed = {"a": [0, 3, 1], "b": [2, 2, 0]}
    a, b = pair.play(lambda own: base.all_but_one(own._exchange, missed[own.channel.name], 4))
    for sender, receiver, gaps in ((a, b, missed["b"]), (b, a, missed["a"])):
        assert receiver.received == [
            {place: seed for place, seed in enumerate(group) if place != gap}
            for group, gap in zip(sender.offered, gaps, strict=True)
        ]
    assert len({seed for own in (a, b) for group in own.offered for seed in group}) == 24


def test_the_point_without_a_key_looks_like_a_public_key():
    points = [base._random_point().public_numbers() for _ in range(400)]
    for bits in ([point.y % 2 for point in points], [point.x >> 255 for point in points]):
        assert stats.binomtest(sum(bits), len(bits)).pvalue > ALARM


def test_a_point_off_the_curve_is_refused():
    def garbled(channel):
        for _ in range(2):
            channel.send("a", bytes(len(channel.receive("a"))))

    with pytest.raises(PeerError, match="b sent a message that does not fit"):
        run_locally({"a": ObliviousHolder, "b": garbled})


def test_extended_transfers_differ_by_the_offset_where_chosen_and_none_is_used_twice(pair):
    def part(own):
        return own._link.extension.offset, [own._link.extension.random(n) for n in (5, 300_000)]

    (offset, sent), (_, taken) = pair.play(part)
    for sender, chooser in zip(sent, taken, strict=True):
        assert_array_equal(chooser.chosen, sender.keys ^ (chooser.choices[:, np.newaxis] * offset))
    assert sent[1].first == taken[1].first == sent[0].first + 5
    assert len(np.unique(np.concatenate([own.keys[:, 0] for own in sent]))) == 300_005
    assert stats.binomtest(int(taken[1].choices.sum()), 300_000).pvalue > ALARM


def test_each_run_has_a_new_offset(pair):
    engines = [*pair.engines.values(), *Pair().engines.values()]
    assert len({own._link.extension.offset.tobytes() for own in engines}) == 4


def test_the_hash_is_the_published_one():
    key, keys = DRAW.randbytes(16), [DRAW.getrandbits(128) for _ in range(4)]
    cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()

    def permuted(x):
        return int.from_bytes(cipher.update(x.to_bytes(16, "little")), "little")

    expected = [
        permuted(permuted(x) ^ (number << 64 | count)) ^ permuted(x)
        for row, number, length in ((keys[:2], 7, 3), (keys[2:], 2**40, 1))
        for count in range(length)
        for x in row
    ]
    rows = ring.words(np.array(list(map(ring.integer, keys)))).reshape(2, 2, 2)
    found = TweakableHash(key)(rows, np.array([7, 2**40]), np.array([3, 1]))
    assert (integers(found.view(ring.ELEMENT)).ravel() % 2**128).tolist() == expected


def test_a_chooser_gets_every_leaf_but_that_of_its_digit(pair):
    digits, numbers = np.arange(16, dtype=np.uint8), 4 * np.arange(16)

    def part(own):
        link, bits = own._link, np.unpackbits(digits[:, np.newaxis], 1, 4, "little")

        def protocol(_):
            transfers = yield from link.extension.choose(bits.ravel())
            leaves, levels = punctured.grow(link, transfers.keys.reshape(16, 4, 2), numbers)
            (theirs,) = yield [levels]
            chosen = transfers.chosen.reshape(16, 4, 2)
            found.extend([leaves, punctured.regrow(link, chosen, numbers, digits, theirs)])
            return [own.zeros((1,))]

        found = []
        awaited(own._schedule.request(protocol, own.zeros((1,)), 1)[0])
        return found

    (grown, _), (_, regrown) = pair.play(part)
    assert_array_equal((grown != regrown).any(axis=2), np.eye(16, dtype=bool))


# Products

SHAPES = [
    (ring.multiply, np.multiply, (9,), (9,)),
    (ring.multiply, np.multiply, (3, 1, 2), (4, 1)),
    (ring.multiply, np.multiply, (1,), (2, 5)),
    (ring.matmul, np.dot, (2, 3), (3, 5)),
    (ring.matmul, np.dot, (5, 3), (3, 1)),
    (ring.upper_matmul, lambda x, y: np.triu(x @ y), (6, 2), (2, 4)),
    (ring.upper_matmul, lambda x, y: np.triu(x @ y), (4, 2), (2, 6)),
]


def assert_exact(pair, bits, binary=False):
    """Multiply by a factor of so many bits, on either side and in every shape."""
    cases = []
    for product, oracle, *shapes in SHAPES:
        for side in (0, 1):
            values = [ends(bits if k == side else 127, *shapes[k]) for k in (0, 1)]
            values[side] = abs(values[side]) if binary else values[side]
            cases.append((product, side, list(map(shared, values)), oracle(*values)))

    def part(own):
        found = []
        for product, side, shares, _ in cases:
            factors = [Secret(own, halves[own.leads], 0) for halves in shares]
            factors[side].most_bits, factors[side].binary = bits, binary
            found.append(own.multiply(*factors, product))
        return list(map(awaited, found))

    for *halves, case in zip(*pair.play(part), cases, strict=True):
        assert_array_equal(integers(ring.add(*halves)) % 2**128, case[-1] % 2**128, strict=True)


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 41, 62, 63, 64, 87, 122, 123, 124, 126, 127])
def test_a_short_factor_is_exact_up_to_the_ends_of_its_range(pair, bits):
    assert_exact(pair, bits)


def test_zeros_and_ones_are_exact_as_a_factor(pair):
    assert_exact(pair, 1, binary=True)


def test_batches_of_any_size_give_the_same(pair, monkeypatch):
    monkeypatch.setattr(products, "_BATCH_BYTES", 4000)
    monkeypatch.setattr(products, "_CHUNK_PADS", 300)
    monkeypatch.setattr(engine, "_MOST_TRANSFERS", 64 * 3)
    monkeypatch.setattr(engine, "_MOST_TERMS", 20)
    assert_exact(pair, 41)
    halves = shared(values := ends(124, 11))
    signs = pair.play(lambda own: awaited(own.negative(halves[own.leads], False)))
    assert_array_equal(integers(ring.add(*signs)), values < 0)


def test_no_tweak_serves_twice(pair, monkeypatch):
    tweaks, call = [], TweakableHash.__call__

    def noting(self, keys, numbers, lengths=None):
        if self is pair.engines["a"]._link.as_sender:
            counts = np.ones(len(keys), int) if lengths is None else lengths
            tweaks.extend((n, k) for n, m in zip(numbers, counts, strict=True) for k in range(m))
        return call(self, keys, numbers, lengths)

    monkeypatch.setattr(TweakableHash, "__call__", noting)
    assert_exact(pair, 41)
    pair.play(lambda own: awaited(own.truncate(own.negative(own.zeros((70,)), True), 3)))
    assert len(set(tweaks)) == len(tweaks) > 10_000


def test_independent_operations_share_their_turns(pair):
    def part(own):
        x = Secret(own, own.zeros((4,)), 40)
        return [awaited(y.share) for y in [(x * x).rounded() for _ in range(10)]]

    pair.play(part, traffic := Traffic())
    assert traffic.turns <= 4  # two for a product, one for a truncation, and any for more transfers


# What a party receives. The shares are all 0, so any byte that lacks its mask shows.


def _factor(own, *shape, binary=False, most_bits=None):
    secret = Secret(own, own.zeros(shape), 0)
    secret.binary, secret.most_bits = binary, most_bits
    return secret


OPERATIONS = {
    "product": lambda own: (_factor(own, 100) * _factor(own, 100)).share,
    "short product": lambda own: (_factor(own, 300, most_bits=41) * _factor(own, 300)).share,
    "matrix product": lambda own: (_factor(own, 10, 10) @ _factor(own, 10, 10)).share,
    "selection": lambda own: (_factor(own, 8000, binary=True) * _factor(own, 8000)).share,
    "truncation": lambda own: own.truncate(own.zeros((16_000,)), 40),
    "sign": lambda own: own.negative(own.zeros((1024,)), False),
    "rough sign": lambda own: own.negative(own.zeros((1024,)), True),
    "extension": lambda own: own._link.extension.random(2**18 + 1).keys,
}


def failures(pair, operation):
    """The parts of each turn's messages that are not uniform."""
    parts, send = defaultdict(list), ObliviousHolder._send

    def noting(own, recipient, *arrays):
        turns[recipient] += 1
        for array in filter(np.size, arrays):
            parts[recipient, turns[recipient], array.dtype].append(array.tobytes())
        send(own, recipient, *arrays)

    turns = defaultdict(int)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ObliviousHolder, "_send", noting)
        pair.play(lambda own: awaited(OPERATIONS[operation](own)))
    assert set(turns) == {"a", "b"}
    return [key for key, own in parts.items() if not _looks_uniform(b"".join(own))]


def _looks_uniform(content):
    values = np.frombuffer(content, np.uint8)
    halves = np.bincount(np.concatenate([values >> 4, values & 15]), minlength=16)
    words = np.frombuffer(content, np.uint64, len(content) // 8)
    return stats.chisquare(halves).pvalue > ALARM and len(np.unique(words)) == len(words)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_party_receives_only_noise(pair, operation):
    assert failures(pair, operation) == []


def _without_random_choices(patch):
    take = extension.Extension.random

    def bare(self, count):
        return take(self, count)._replace(choices=np.zeros(count, np.uint8))

    patch.setattr(extension.Extension, "random", bare)


def _without_pads(patch):
    call = TweakableHash.__call__
    patch.setattr(TweakableHash, "__call__", lambda *given: np.zeros_like(call(*given)))


def _without_the_count_in_a_tweak(patch):
    def repeated(self, keys, numbers, lengths=1):
        return np.repeat(call(self, keys, numbers), lengths, axis=0)

    call = TweakableHash.__call__
    patch.setattr(TweakableHash, "__call__", repeated)


def _without_streams(patch):
    patch.setattr(extension.RandomStream, "draw", lambda self, *form: np.zeros(*form))


@pytest.mark.parametrize(
    ("take_out", "operation"),
    [
        *(
            (take_out, operation)
            for take_out in (_without_random_choices, _without_pads)
            for operation in OPERATIONS
            if operation != "extension"
        ),
        (_without_the_count_in_a_tweak, "matrix product"),
        (_without_streams, "extension"),
    ],
)
def test_a_missing_mask_is_found(spoilt_pair, take_out, operation, monkeypatch):
    take_out(monkeypatch)
    assert failures(spoilt_pair, operation)


@pytest.fixture(scope="module")
def spoilt_pair():
    return Pair()
