"""What a party has to work with: a limit on its memory, a disk, a cluster. None of it is sent."""

import importlib.util
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unpooled.arrays.rows import LOCAL, Executor
from unpooled.arrays.storage import MEMORY, DiskStorage, Storage
from unpooled.errors import InputError
from unpooled.listener import Listener
from unpooled.models.registry import family_of, offer_for
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.system.sizes import parse_size

_ROW_BYTES, _ROW_BYTES_WITH_EVIDENCE = 20, 40


@dataclass(frozen=True)
class Capacity:
    """Each field is the command-line flag of the same name."""

    memory: int | str | None = None
    scratch: Path | str | None = None
    scheduler: str | None = None

    def storage(self, agreed: Study | StudyFile) -> Storage:
        if self.memory is None:
            if self.scratch is not None:
                raise InputError("--scratch is where --memory keeps the table. Pass --memory too.")
            return MEMORY
        studies = _served(agreed, "--memory")
        evidence = any(study.holdout or study.cv or study.intervals for study in studies)
        return DiskStorage(
            parse_size(self.memory, "--memory"),
            None if self.scratch is None else Path(self.scratch),
            _ROW_BYTES_WITH_EVIDENCE if evidence else _ROW_BYTES,
        )

    @contextmanager
    def executor(self, agreed: Study | StudyFile, listener: Listener) -> Iterator[Executor]:
        if self.scheduler is None:
            yield LOCAL
            return
        _served(agreed, "--scheduler")
        if importlib.util.find_spec("distributed") is None:
            raise InputError(
                "--scheduler needs Dask, which is not installed. Run: pip install distributed"
            )
        from unpooled.backends.dask import Cluster

        with closing(Cluster(self.scheduler, listener)) as cluster:
            yield cluster


def _served(agreed: Study | StudyFile, flag: str) -> list[Study]:
    studies = [*agreed.analyses.values()] if isinstance(agreed, StudyFile) else [agreed]
    for study in studies:
        _check(study, flag)
    return studies


def _check(study: Study, flag: str) -> None:
    if reason := family_of(study).lacks(flag, study):
        raise InputError(f"{flag} does not serve --model {study.model}: {reason}. Leave it out.")
    if study.privacy.uses_engine and family_of(study).holds_rows(study):
        raise InputError(
            f"{flag} does not serve secure computation, the default, whose engine holds the whole "
            f"table in this machine's memory. Leave {flag} out.{offer_for(study)}"
        )
