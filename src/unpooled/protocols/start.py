"""Where every host begins: check a party's table, then play the part that the study calls for."""

from collections.abc import Callable

from unpooled.data.holding import Holding, hold
from unpooled.data.keyed import Keyed, hold_keyed
from unpooled.data.table import Matrix, Table
from unpooled.protocols.party import Party
from unpooled.protocols.run import run
from unpooled.protocols.vertical import run_vertical
from unpooled.result import Result
from unpooled.study import Study


def hold_any(table: Table | Matrix, study: Study, warn: Callable[[str], None]) -> Holding | Keyed:
    return (hold_keyed if study.vertical else hold)(table, study, warn)


async def run_any(party: Party, holding: Holding | Keyed) -> Result:
    if isinstance(holding, Keyed):
        return await run_vertical(party, holding)
    return await run(party, holding)
