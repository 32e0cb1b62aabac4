"""Whether this machine has the optional packages that a study needs."""

from unpooled.errors import InputError, UnpooledError
from unpooled.mpc.spu.host import require_spu
from unpooled.privacy.dp.gate import opendp
from unpooled.schema.encode import Warn
from unpooled.study.base import Study
from unpooled.study.plan import Plan
from unpooled.text import listed


def missing_software(
    study: Study, plan: Plan | None, party: str, warn: Warn
) -> list[UnpooledError]:
    """Return the refusal that `join` would give this party for a package that is not installed.

    Only the parties that compute need the engine. If the plan does not have this party's name,
    and some parties do not compute, the refusal is given as a warning.
    """
    computing = [name for name in plan.roles if name != plan.helper] if plan else []
    try:
        if study.privacy.adds_noise:
            opendp()
        elif plan is None:
            require_spu(study, parties=3)
        elif party in computing or party not in plan.parties:
            require_spu(study, len(plan.parties))
    except InputError as error:
        if plan is None or party in computing or len(computing) in (0, len(plan.parties)):
            return [error]
        warn(f"At {listed(computing, quote=False)}, which compute, `join` would refuse: {error}")
    return []
