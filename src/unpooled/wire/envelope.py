"""Envelopes: a message sealed to its recipient, signed by its sender and bound to its slot.

docs/wire.md gives the layout. Sealing is HPKE (RFC 9180) and the signature is Ed25519. The key that
a message is sealed to is the recipient's long-term one, or the one that it has drawn for this run.
"""

import re
import struct
from typing import Annotated, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from unpooled.errors import InputError
from unpooled.study.plan import Plan
from unpooled.wire import codec
from unpooled.wire.keys import Identity, sealing_key, signed_by

VERSION = 4
MAX_BYTES = 512 * 2**20
NO_RUN = "0" * 24  # what an envelope is bound to before its sender knows the run

_MAGIC = b"UNPOOLED"
_FRAME = struct.Struct(">8sHHQ")  # magic, version, length of the address, length of the sealed part
_SIGNATURE_BYTES = 64
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_NAME = re.compile(
    r"to-([\w-]+)\.from-([\w-]+)\.(\w+)\.(\w+)\.([0-9]{1,9})\.([\w-]+)\.envelope", re.A
)

_Word = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{1,64}\Z")]
_RunKey = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]


class Rejected(Exception):
    """Not an envelope that may be opened. The message says why, and quotes none of it."""


class Incomplete(Rejected):
    """The start of an envelope, as of a file that is still being copied."""


class Stamp(NamedTuple):
    """Tells one envelope from any other that was made for the same slot."""

    name: str
    sent: float


class Address(msgspec.Struct, frozen=True):
    """What anyone who carries an envelope can read."""

    plan: bytes
    run: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{24}\Z")]
    sender: _Word
    recipient: _Word
    round: Annotated[int, msgspec.Meta(ge=0, lt=10**9)]
    tag: _Word
    sent: Annotated[float, msgspec.Meta(ge=0, lt=1e11)]  # by the sender's clock, since 1970
    journal: str = ""  # the nonce of the sender's journal
    heard: Stamp | None = None  # the last message that the sender had from the recipient
    run_key: _RunKey | None = None  # the sender's public key for this run
    sealed_to: _RunKey | None = None  # the recipient's; None stands for its long-term key

    @property
    def name(self) -> str:
        """Its name in a transport."""
        return (
            f"to-{self.recipient}.from-{self.sender}.{self.plan[:4].hex()}.{self.run}."
            f"{self.round:04}.{self.tag}.envelope"
        )


class OtherRunKey(Rejected):
    """A genuine envelope, sealed to a run key that its recipient does not hold."""

    def __init__(self, address: Address) -> None:
        super().__init__("it was sealed to a run key that is not here")
        self.address = address


class Name(NamedTuple):
    """What a name claims. Only the signed address is believed."""

    recipient: str
    sender: str
    plan: str
    run: str
    round: str
    tag: str


def parse_name(name: str) -> Name | None:
    return Name(*found.groups()) if (found := _NAME.fullmatch(name)) else None


def seal(address: Address, message: bytes, sender: Identity, plan: Plan) -> bytes:
    recipient = plan.member(address.recipient)
    assert recipient is not None
    written = codec.encode(address)
    run_key = address.sealed_to
    key = X25519PublicKey.from_public_bytes(run_key) if run_key else sealing_key(recipient)
    try:
        sealed = _SUITE.encrypt(message, key, info=_MAGIC + written)
    except ValueError:
        which = "The run key" if run_key else "The plan's key"
        raise InputError(f"{which} for {recipient.name} is not usable.") from None
    signed = _FRAME.pack(_MAGIC, VERSION, len(written), len(sealed)) + written + sealed
    if len(signed) + _SIGNATURE_BYTES > MAX_BYTES:
        raise InputError(
            f"A message would pass {MAX_BYTES >> 20} MiB, the limit of an envelope. "
            "Use fewer columns or classes."
        )
    return signed + sender.signing.sign(signed)


def verify(envelope: bytes, plan: Plan) -> Address:
    """The address of an envelope that a party of this plan signed. It needs no private key.

    Every version has the same frame, so that a hub can carry any and a party can name it.
    """
    written, _ = _parts(envelope)
    try:
        address = codec.decode(written, Address)
    except codec.MalformedError:
        raise Rejected("its address is damaged") from None
    if address.plan != plan.digest:
        raise Rejected("it belongs to another plan")
    sender = plan.member(address.sender)
    if sender is None or address.sender == address.recipient or not plan.member(address.recipient):
        raise Rejected("it does not go from one party of the plan to another")
    if not signed_by(sender, envelope[-_SIGNATURE_BYTES:], envelope[:-_SIGNATURE_BYTES]):
        raise Rejected(f"it was altered, or was not signed by {sender.name}")
    return address


def unseal(
    envelope: bytes, recipient: Identity, plan: Plan, run_key: X25519PrivateKey | None = None
) -> tuple[Address, bytes]:
    address = verify(envelope, plan)
    if address.recipient != recipient.name:
        raise Rejected(f"it is meant for {address.recipient}")
    key = recipient.opening
    if address.sealed_to:
        if run_key is None or run_key.public_key().public_bytes_raw() != address.sealed_to:
            raise OtherRunKey(address)
        key = run_key
    written, sealed = _parts(envelope)
    try:
        return address, _SUITE.decrypt(sealed, key, info=_MAGIC + written)
    except (InvalidTag, ValueError):
        raise Rejected("it was not sealed to this party's key") from None


def version_of(envelope: bytes) -> int:
    return int(_FRAME.unpack_from(envelope)[1])


def _parts(envelope: bytes) -> tuple[bytes, bytes]:
    # Some copiers make a file its full length first, so zeros are bytes that are yet to come.
    if len(envelope) < _FRAME.size or not any(envelope[: _FRAME.size]):
        raise Incomplete("it is incomplete")
    magic, _, address_bytes, sealed_bytes = _FRAME.unpack_from(envelope)
    if magic != _MAGIC:
        raise Rejected("it is not an envelope")
    start = _FRAME.size + address_bytes
    end = start + sealed_bytes
    if end + _SIGNATURE_BYTES > MAX_BYTES:
        raise Rejected(f"it is over {MAX_BYTES >> 20} MiB")
    if len(envelope) > end + _SIGNATURE_BYTES:
        raise Rejected("it is longer than it says")
    if len(envelope) < end + _SIGNATURE_BYTES or not any(envelope[-16:]):
        raise Incomplete("it is incomplete")
    return envelope[_FRAME.size : start], envelope[start:end]
