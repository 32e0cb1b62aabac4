"""From a plan's file to a plan whose study, or whose study file, has been checked."""

from pathlib import Path
from typing import Any

from unpooled.models.analyses import make_study_file
from unpooled.models.registry import make_older_study, make_study
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.study.plan import Plan, read_plan


def load_plan(path: str | Path) -> Plan:
    return read_plan(path, _study_of)


def _study_of(values: dict[str, Any], version: int) -> Study | StudyFile:
    if "analysis" in values:
        return make_study_file(values)
    return make_older_study(values) if version < 3 else make_study(values)
