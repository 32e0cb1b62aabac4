"""An engine with no secrets, and a way to run a program or a function on any engine."""

import importlib
import importlib.util
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import unpooled
from unpooled.mpc import ring
from unpooled.mpc.engine import Engine
from unpooled.mpc.job import Job, Program
from unpooled.mpc.local import run_locally
from unpooled.mpc.opened import Opening
from unpooled.mpc.randomness import new_key
from unpooled.mpc.roles import run_job
from unpooled.mpc.schedule import awaited
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Input, split
from unpooled.wire.codec import decode, encode

ROLES = {"builtin": ("a", "b", "c"), "oblivious": ("a", "b"), "cheetah": ("a", "b")}
needs_spu = pytest.mark.skipif(not importlib.util.find_spec("spu"), reason="SPU is not installed")
ENGINES = ["clear", "builtin", "oblivious", pytest.param("cheetah", marks=needs_spu)]


class ClearEngine(Engine):
    """One role, whose share is the value. It rounds at random, as the real engines do.

    With `checks`, a value that is truncated or compared must be under 2**125 in size. One that has
    wrapped around the ring is caught three times in four.
    """

    def __init__(self, checks=True, seed=0):
        super().__init__(SimpleNamespace(name="a", names=ROLES["builtin"]), holders=1)
        self.checks, self.shown = checks, []  # each name and value that was opened or decided
        self._random = np.random.default_rng(seed)

    def secret(self, values, bits=40):
        return self.constant(np.asarray(values, np.float64), bits)

    def prepare(self, secrets):
        for secret in secrets:
            secret.prepared = secret.share

    def multiply(self, left, right, product):
        for factor in (left, right) if self.checks else ():
            largest = np.abs(ring.decode(factor.prepared, 0)).max(initial=0.0)
            assert largest <= 2.0 ** (factor.most_bits or 127), "a factor is not as short as noted"
        return product(left.prepared, right.prepared)

    def truncate(self, shares, bits):
        self._check(shares, "truncated")
        noise = ring.from_words(self._random.integers(0, 2**bits, shares.shape, np.uint64), 0)
        positive = ring.add(ring.add(shares, noise), ring.integer(2**126))
        return ring.subtract(ring.shift_right(positive, bits), ring.integer(2 ** (126 - bits)))

    def negative(self, shares, rough):
        self._check(shares, "compared")
        if rough:
            noise = ring.from_words(self._random.integers(0, 2**64, shares.shape, np.uint64), 0)
            shares = ring.subtract(shares, noise)
        return ring.from_words(ring.words(shares)[..., 1] >> 63, 0)

    def open(self, figures):
        values = super().open(figures)
        self.shown += [(name, value) for (name, _), value in zip(figures, values, strict=True)]
        return values

    def decide(self, name, flags):
        assert flags.bits == 0
        (value,) = self.open([(name, flags)])
        assert np.isin(value, (0, 1)).all()
        return value > 0

    def announce(self, opening, content):
        self.opened.enter(opening)
        return content

    def _check(self, shares, what):
        largest = np.abs(ring.decode(shares, 0)).max(initial=1.0)
        assert not self.checks or largest <= 2.0**125, f"2**{np.log2(largest):.1f} was {what}"


@cache
def declarations():
    """Every opening that the package declares."""
    root, found = Path(unpooled.__file__).parent, []
    for path in sorted(root.rglob("*.py")):
        if "= Opening(" in path.read_text(encoding="utf-8"):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            found += vars(importlib.import_module(name)).values()
    return list({id(value): value for value in found if isinstance(value, Opening)}.values())


def run_clear(program, inputs, engine=None):
    """The program's own result. `inputs` has a dict of `Input`s for each party."""
    engine = engine or ClearEngine()
    held = [{name: engine.secret(*own) for name, own in party.items()} for party in inputs]
    return program.run(engine, held)


def run_roles(engine, program, inputs, traffic=None):
    """Each role's encoded result, on a real engine."""
    roles, hands = ROLES[engine], [split(own, new_key()) for own in inputs]
    job = partial(Job, name=type(program).__name__, settings=encode(program), roles=roles)
    job = partial(job, round=0, openings=(*map(str, declarations()), "scores"))
    kind = "spu" if engine == "cheetah" else "builtin"
    jobs = {
        role: job(engine=kind, shares=[hand[place] for hand in hands])
        for place, role in enumerate(roles)
    }
    return run_locally(
        {r: partial(run_job, job=jobs[r], progress=lambda _: None) for r in roles}, traffic
    )


def run_program(engine, program, inputs, kind):
    """The leader's result, on the engine of this name."""
    if engine == "clear":
        return decode(encode(run_clear(program, inputs)), kind)
    return decode(run_roles(engine, program, inputs)["a"], kind)


class Calls(Program, frozen=True):
    """Calls functions of secrets, and gives this role's shares of all that they return."""

    __module__ = "mpc.clear"  # for SPU's process, whatever name pytest imports this file under

    calls: list[tuple[str, str, int]]  # the module, the name and the number of arguments

    def run(self, engine, inputs):
        results = []
        for (module, name, count), own in zip(self.calls, inputs, strict=True):
            function = getattr(importlib.import_module(module.removeprefix("tests.")), name)
            found = function(*(own[str(k)] for k in range(count)))
            found = [found] if isinstance(found, Secret) else found
            results.append([(awaited(x.share).tobytes(), x.shape, x.bits) for x in found])
        return results


def evaluate_all(engine, calls):
    """For each (function, *arguments), the secrets that it returns, as a list of clear secrets.

    An argument is an `Input`, or numbers to be given 40 fraction bits. SPU's process imports the
    functions, so each must stand at the top of its module.
    """
    program = Calls([(f.__module__, f.__name__, len(arguments)) for f, *arguments in calls])
    inputs = [
        {str(k): x if isinstance(x, Input) else Input(np.asarray(x, float)) for k, x in own}
        for own in (enumerate(arguments) for _, *arguments in calls)
    ]
    kind = list[list[tuple[bytes, tuple[int, ...], int]]]
    if engine == "clear":
        held = [run_program(engine, program, inputs, kind)]
    else:
        held = [decode(own, kind) for own in run_roles(engine, program, inputs).values()]
    return [list(map(_joined, *call)) for call in zip(*held, strict=True)]


def evaluate(engine, function, *arguments):
    """The numbers that one function returns, as a list of arrays."""
    return [numbers(secret) for secret in evaluate_all(engine, [(function, *arguments)])[0]]


def numbers(secret):
    return ring.decode(secret.share, secret.bits)


def integers(share):
    """Ring elements as Python's integers, with their signs."""
    found = [int.from_bytes(own.tobytes(), "little", signed=True) for own in share.ravel()]
    return np.array(found, object).reshape(share.shape)


def _joined(*parts):
    _, shape, bits = parts[0]
    total = np.zeros(shape, ring.ELEMENT)
    for content, *_ in parts:
        if content:
            total = ring.add(total, np.frombuffer(content, ring.ELEMENT).reshape(shape))
    return Secret(ClearEngine(), total, bits)
