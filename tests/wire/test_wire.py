import random

import numpy as np
import pytest

from unpooled.models.penalised.summed_gradients import Proposal, Step
from unpooled.models.relays.online import Expansion, LearnerState
from unpooled.models.relays.protocol import Handover
from unpooled.study.base import Study
from unpooled.study.plan import Plan
from unpooled.wire import codec
from unpooled.wire.envelope import Address, Incomplete, Rejected, parse_name, seal, unseal
from unpooled.wire.keys import Identity

A, B, C = map(Identity.generate, "abc")
PLAN = Plan((A.member, B.member, C.member), Study(), b"p" * 32)
ADDRESS = Address(PLAN.digest, "1" * 24, "a", "b", 7, "gradient", 1.5)


def mutated(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(content) + 1)
        content[at : at + chance.choice([0, 1, 1, 1, 8, 500])] = chance.randbytes(
            chance.choice([0, 1, 1, 1, 8])
        )
    return bytes(content)


def test_only_the_recipient_opens_an_envelope_and_only_under_its_plan():
    envelope = seal(ADDRESS, b"the message", A, PLAN)
    assert unseal(envelope, B, PLAN) == (ADDRESS, b"the message")
    assert b"the message" not in envelope
    assert parse_name(ADDRESS.name) == ("b", "a", "70707070", "1" * 24, "0007", "gradient")
    for identity, plan, reason in [
        (C, PLAN, "meant for b"),
        (Identity("b", C.secret), PLAN, "not sealed to this party's key"),
        (B, Plan(PLAN.members, Study(), b"q" * 32), "another plan"),
    ]:
        with pytest.raises(Rejected, match=reason):
            unseal(envelope, identity, plan)


def test_a_party_cannot_pass_off_anothers_sealed_message_as_its_own():
    body = seal(ADDRESS, b"the message", A, PLAN)[:-64].replace(
        b"\xa6sender\xa1a", b"\xa6sender\xa1c"
    )
    with pytest.raises(Rejected, match="not sealed"):
        unseal(body + C.signing.sign(body), B, PLAN)


def test_every_prefix_is_incomplete_and_every_change_is_rejected():
    envelope, chance = seal(ADDRESS, b"the message", A, PLAN), random.Random(0)
    for length in range(len(envelope)):
        with pytest.raises(Incomplete):
            unseal(envelope[:length], B, PLAN)
    for changed in {mutated(envelope, chance) for _ in range(5000)} - {envelope}:
        with pytest.raises(Rejected):
            unseal(changed, B, PLAN)


@pytest.mark.parametrize(
    "message",
    [
        Step(np.arange(3.0), 0.5, None, Proposal(np.ones((2, 3)), np.ones(2))),
        Handover(
            LearnerState(9, expansion=Expansion(np.ones((1, 2, 2)), np.ones((1, 2)), np.zeros(1)))
        ),
        ADDRESS,
    ],
)
def test_a_fuzzed_message_is_a_value_of_its_type_or_malformed(message):
    content, chance, refused = codec.encode(message), random.Random(0), 0
    assert codec.encode(codec.decode(content, type(message))) == content
    for _ in range(10_000):
        try:
            assert type(codec.decode(mutated(content, chance), type(message))) is type(message)
        except codec.MalformedError:
            refused += 1
    assert refused > 5000


def test_arrays_that_are_not_finite_are_malformed():
    with pytest.raises(codec.MalformedError):
        codec.decode(codec.encode(np.array([np.nan])), np.ndarray)
