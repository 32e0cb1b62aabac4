"""All that a study may open under `mpc`. The engine refuses the rest, and the consent lists it."""

from unpooled.models.registry import family_of
from unpooled.mpc.opened import REFUSAL, Opening
from unpooled.protocols.left_out import ROWS_LEFT_OUT
from unpooled.protocols.matching.openings import matching_openings
from unpooled.protocols.units import UNIT_CHECKS
from unpooled.protocols.validation_openings import validation_openings
from unpooled.runs.leave_party_out import PARTY_METRICS, study_for_refit
from unpooled.study.base import Study


def openings_of(study: Study, parties: int) -> list[Opening]:
    """List each opening that a run of this study with so many parties can make, once."""
    if not study.privacy.uses_engine:
        return []
    family = family_of(study)
    found = matching_openings(study, parties) if study.vertical else [ROWS_LEFT_OUT, UNIT_CHECKS]
    found += [*(() if study.frozen else family.openings(study)), *validation_openings(study)]
    if study.leave_party_out:
        found += [*family.openings(study_for_refit(study)), PARTY_METRICS]
    return list(dict.fromkeys([*found, REFUSAL]))  # the exit itself can refuse any program
