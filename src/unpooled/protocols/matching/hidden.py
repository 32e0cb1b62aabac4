"""Matching by a helper, after which nobody knows which ids are shared.

Who sends what: the first party sends the others a key. Each party shuffles its rows in secret, and
sends the helper their ids as tags under that key; the label's holder adds each row's uses. The
helper finds the tags that all have sent, and puts them in a secret order of its own. It tells the
positions in each party's table to one holder of shares, as `mpc.selection` needs them.

Who learns what: the parties learn how many rows there are for each use, and the label's holder
which of its rows are scored. The helper learns how many ids any set of parties has in common.

Assumes: parties follow the protocol, and the helper colludes with none of them.
"""

import hmac
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Indices
from unpooled.mpc.job import Job
from unpooled.mpc.randomness import KEY_BYTES, key_for, new_key, shuffled
from unpooled.mpc.selection import POSITION, Selection
from unpooled.mpc.shares import Shares
from unpooled.protocols.link import Link, Slot, malformed
from unpooled.protocols.matching.uses import SCORED, USES, Uses, least_matches
from unpooled.protocols.party import Party
from unpooled.protocols.secure import Matched, ask_helper_to_match, row_key, taker_of
from unpooled.study.base import Study

_TAG = np.dtype("S16")  # two of a billion ids have the same one with a chance under 1e-20


class _Tags(msgspec.Struct, frozen=True):
    seed: bytes  # of the masks on this party's rows
    tags: bytes
    uses: bytes  # only from the label's holder


class _Matches(msgspec.Struct, frozen=True):
    """What the helper tells one party. The lists have an entry for each use."""

    shared: int  # 0 if they are too few
    counts: list[int]
    positions: list[dict[str, bytes]]
    scored: bytes  # at the label's holder, the positions in its own table


class HiddenMatches(NamedTuple):
    shared: int
    rows: dict[int, Indices]  # for each use, the rows that this party must hand in, in that order
    matched: dict[int, Matched]
    scored: Indices  # at the label's holder, its rows in the order of their scores


async def match_in_secret(
    party: Party[Any], ids: Sequence[bytes], uses: Uses | None
) -> HiddenMatches:
    """Have the helper match these ids. Only the label's holder has their `uses`."""
    assert party.helper is not None
    scope, party.has_released = party.opening, True
    about = "a random key for the ids' tags, which the helper never gets"
    key = await scope.announce("id-key", bytes, new_key() if party.leads else None, about)
    secret = scope.record("id-secret", bytes, new_key)
    order, seed = shuffled(key_for(secret, "order"), len(ids)), key_for(secret, "masks")
    tags = b"".join(hmac.digest(key, ids[row], "sha256")[: _TAG.itemsize] for row in order.tolist())
    about = "keyed tags of the ids in a random order, and the key of the masks on their rows"
    if uses is not None:
        about += "; and for each tag whether it is trained on, held out or scored"
    sent = _Tags(seed, tags, b"" if uses is None else uses[order].tobytes())
    scope.send([party.helper], "id-tags", sent, about)
    ask_helper_to_match(party)

    told = await scope.receive(party.helper, "matches", _Matches)
    if not len(told.counts) == len(told.positions) == len(USES):
        raise malformed(party.helper)
    rows = {use: order if uses is None else order[uses[order] & use > 0] for use in USES}
    matched = {
        use: Matched(use, count, seed, positions)
        for use, count, positions in zip(USES, told.counts, told.positions, strict=True)
    }
    scored = rows[SCORED][np.frombuffer(told.scored, POSITION)]
    return HiddenMatches(told.shared, rows, matched, scored)


class Matcher(NamedTuple):
    """What the helper keeps of a matching. Both have an entry for each party, in order."""

    seeds: list[bytes]
    positions: Mapping[int, list[bytes]]  # for each use

    def completed(self, job: Job) -> Job:
        """Give a job's selections the keys and positions that only the helper has."""
        selections = [
            Selection(
                Shares(own.shares.layout, row_key(self.seeds[place], job.round)),
                own.use,
                own.count,
                self.positions[own.use][place],
            )
            for place, own in enumerate(job.selections)
        ]
        return msgspec.structs.replace(job, selections=selections)


async def match_as_helper(link: Link, study: Study, parties: Sequence[str], round_: int) -> Matcher:
    holders = study.roles(parties, link.name)[:2]
    told = await link.receive([Slot(name, round_, "id-tags") for name in parties], _Tags)
    for name, own in zip(parties, told, strict=True):
        count, rest = divmod(len(own.tags), _TAG.itemsize)
        if rest or len(own.seed) != KEY_BYTES or len(own.uses) not in (0, count):
            raise malformed(name)
    order_key = link.record(Slot(link.name, round_, "order"), bytes, new_key)
    holder = max(range(len(parties)), key=lambda place: len(told[place].uses))
    shared, positions = _matched_positions(told, holder, order_key, study)
    for place, name in enumerate(parties):
        taken = [k for k, owner in enumerate(parties) if taker_of(owner, holders) == name]
        matches = _Matches(
            shared,
            [len(positions[use][0]) // POSITION.itemsize for use in USES],
            [{parties[k]: positions[use][k] for k in taken} for use in USES],
            positions[SCORED][holder] if place == holder else b"",
        )
        about = "the number of matches" + ", and their places in others' shuffled tables" * bool(
            taken
        )
        about += "; and which of its own rows are scored" * bool(matches.scored)
        link.send([name], Slot(link.name, round_, "matches"), matches, about)
    return Matcher([own.seed for own in told], positions)


def _matched_positions(
    told: Sequence[_Tags], holder: int, order_key: bytes, study: Study
) -> tuple[int, dict[int, list[bytes]]]:
    """Return the number of shared ids that have a use, and each use's positions at each party.

    The label's holder hands in only the rows that have the use, so its positions count only those.
    """
    tags, uses = (
        [np.frombuffer(own.tags, _TAG) for own in told],
        np.frombuffer(told[holder].uses, np.uint8),
    )
    common = reduce(np.intersect1d, tags, tags[holder][uses > 0])
    is_enough = len(common) >= least_matches(min(map(len, tags)), study)
    common = common[shuffled(order_key, len(common) * is_enough)]
    places = [(order := own.argsort())[own.searchsorted(common, sorter=order)] for own in tags]
    positions = {}
    for use in USES:
        has_use = uses & use > 0
        found = [own[has_use[places[holder]]] for own in places]
        found[holder] = (np.cumsum(has_use) - 1)[found[holder]]
        positions[use] = [own.astype(POSITION).tobytes() for own in found]
    return len(common), positions
