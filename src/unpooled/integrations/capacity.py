"""What a party has to work with: a limit on its memory, a disk, a cluster. None of it is sent."""

import importlib.util
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unpooled.errors import InputError
from unpooled.learners.rows import HOME, Crew
from unpooled.listener import Listener
from unpooled.room import MEMORY, DiskRoom, Room
from unpooled.sizes import parse_size
from unpooled.study import Study

_ROW_BYTES, _ROW_BYTES_WITH_EVIDENCE = 20, 40


@dataclass(frozen=True)
class Capacity:
    """Each field is the command-line flag of the same name."""

    memory: int | str | None = None
    scratch: Path | str | None = None
    scheduler: str | None = None

    def room(self, study: Study) -> Room:
        if self.memory is None:
            if self.scratch is not None:
                raise InputError("--scratch is where --memory keeps the table. Pass --memory too.")
            return MEMORY
        _refuse_secure(study, "--memory")
        evidence = study.holdout or study.cv or study.intervals
        return DiskRoom(
            parse_size(self.memory, "--memory"),
            None if self.scratch is None else Path(self.scratch),
            _ROW_BYTES_WITH_EVIDENCE if evidence else _ROW_BYTES,
        )

    @contextmanager
    def crew(self, study: Study, listener: Listener) -> Iterator[Crew]:
        if self.scheduler is None:
            yield HOME
            return
        _refuse_secure(study, "--scheduler")
        if importlib.util.find_spec("distributed") is None:
            raise InputError(
                "--scheduler needs Dask, which is not installed. Run: pip install distributed"
            )
        from unpooled.integrations.cluster import Cluster

        with closing(Cluster(self.scheduler, listener)) as cluster:
            yield cluster


def _refuse_secure(study: Study, flag: str) -> None:
    if study.privacy == "mpc":
        raise InputError(
            f"{flag} does not serve --privacy mpc or --vertical, whose engine holds the whole "
            f"table in this machine's memory. Leave {flag} out, or use --privacy guarded."
        )
