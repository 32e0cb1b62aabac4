"""A helper's whole part in a run: it matches any ids, and then deals for each job.

Who sends what, who learns what, and what is assumed: see `matching.hidden` and `secure`.
"""

from collections.abc import Sequence

from unpooled.protocols.link import Link
from unpooled.protocols.matching.hidden import Matcher, match_as_helper
from unpooled.protocols.secure import help_out
from unpooled.study.base import Study


async def take_part_as_helper(link: Link, study: Study, parties: Sequence[str]) -> None:
    holders, matcher = study.roles(parties, link.name)[:2], Matcher([], {})
    if study.hides_matches:
        matcher = await match_as_helper(link, parties, holders)
    await help_out(link, holders[0], matcher.completed)
