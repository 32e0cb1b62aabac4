"""Agreeing on a live stream for one attempt at a job, and on its keys.

Who sends what: a role *offers* an attempt when a process comes to the job, or waits for its shares,
and again when its stream has failed. It sends each other role a fresh nonce and a fresh key. The
latest offers of all roles name a *session*, so a role that starts again draws the others into a new
one.

Who learns what: that a role has started again. Nothing here is computed from rows.

Assumes: each role's own clock runs forward.
"""

import hashlib
import secrets
from collections.abc import Sequence

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from unpooled.runs.mailbox import Mailbox
from unpooled.runs.notices import Offer, decoded, fresh_tag
from unpooled.transports.stream import Session
from unpooled.wire import codec

_KEY_BYTES = 32


class Offers:
    """This role's own offer is kept only in memory, so no journal can bring its keys back."""

    def __init__(self, mailbox: Mailbox, round_: int, roles: Sequence[str]) -> None:
        self._mailbox, self.round, self.roles = mailbox, round_, tuple(roles)
        self._name = mailbox.identity.name
        self._peers = [role for role in roles if role != self._name]
        self.renew()

    def renew(self) -> None:
        self._nonce = secrets.token_bytes(16)
        self._keys = {peer: secrets.token_bytes(_KEY_BYTES) for peer in self._peers}
        about = "a key for the live stream of secure computation"
        for peer, key in self._keys.items():
            offer = codec.encode(Offer(self.round, self._nonce, key))
            self._mailbox.send([peer], 0, fresh_tag("attempt"), offer, about)
        self._mailbox.journal.commit()

    @property
    def missing(self) -> list[str]:
        offers = self._latest()
        return [peer for peer in self._peers if peer not in offers]

    def session(self) -> Session | None:
        if self.missing:
            return None
        offers, name = self._latest(), self._name
        nonces = (self._nonce if role == name else offers[role].nonce for role in self.roles)
        id_ = hashlib.sha256(b"".join(nonces)).hexdigest()[:32]
        keys = {
            p: (_derived(self._keys[p], id_), _derived(offers[p].key, id_)) for p in self._peers
        }
        return Session(self._mailbox.run or "", id_, name, self.roles, keys)

    def _latest(self) -> dict[str, Offer]:
        offers = ((n.sender, decoded(n, Offer)) for n in self._mailbox.journal.notices("attempt"))
        return {sender: offer for sender, offer in offers if offer.round == self.round}


def _derived(key: bytes, session: str) -> bytes:
    """One offer can stand in several sessions, each of which counts its frames from 1."""
    return HKDF(SHA256(), _KEY_BYTES, None, f"unpooled stream {session}".encode()).derive(key)
