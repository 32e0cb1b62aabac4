"""A helper's whole part in a run: it matches any ids, and deals for each job.

Who sends what, who learns what, and what is assumed: see `matching.hidden` and `secure`.
"""

from collections.abc import Sequence

from unpooled.protocols.link import Link, malformed
from unpooled.protocols.matching.hidden import Matcher, match_as_helper
from unpooled.protocols.secure import calls_from, deal_for
from unpooled.study.base import Study


async def take_part_as_helper(link: Link, study: Study, parties: Sequence[str]) -> None:
    matcher = Matcher([], {})
    async for call, later in calls_from(link, study.roles(parties, link.name)[0]):
        if not isinstance(call, int):
            await deal_for(link, matcher.completed(call), later)
        elif study.hides_matches:
            matcher = await match_as_helper(link, study, parties, call)
        else:
            raise malformed(later.sender)
