"""Whether this machine has the optional packages that a study needs."""

from unpooled.errors import InputError, UnpooledError
from unpooled.mpc.spu.host import require_spu
from unpooled.privacy.dp.gate import opendp
from unpooled.study.base import Study


def missing_software(study: Study) -> list[UnpooledError]:
    """Return the refusal that `join` would give a party for a package that is not installed."""
    try:
        if study.privacy.adds_noise:
            opendp()
        require_spu(study)
    except InputError as error:
        return [error]
    return []
