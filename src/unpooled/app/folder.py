"""Where a site's files lie. They are those of the commands, so either can finish a run."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from unpooled.app.record import Record, Upload
from unpooled.errors import InputError
from unpooled.models.plan_file import load_plan
from unpooled.runs.join import Joining
from unpooled.runs.source import Source
from unpooled.study.mapping import SiteMapping, read_mapping
from unpooled.study.plan import Member, Plan
from unpooled.tables.options import ReadOptions
from unpooled.text import listed
from unpooled.wire.keys import load_identity

RECORD, PLAN, MAPPING, CARRIED = "app.json", "plan.toml", "mapping.toml", "carried"
MODEL, AUTHORITY, REPORT = "scoring-model.json", "hub-authority.pem", "report.html"
_PATIENCE = 14 * 86_400.0  # seconds; sites join when they find the time, and the page has a Stop


@dataclass(frozen=True)
class Folder:
    """The app's folder, as it stands at one moment."""

    root: Path
    record: Record

    @property
    def key(self) -> Path | None:
        keys = sorted(self.root.glob("*.key"))
        if len(keys) > 1:
            raise InputError(
                f"{self.root} holds the keys {listed(key.name for key in keys)}, and the app "
                "serves one site. Move the others away, or give each a folder of its own."
            )
        return keys[0] if keys else None

    @property
    def member(self) -> Member | None:
        return load_identity(key).member if (key := self.key) else None

    @property
    def name(self) -> str:
        return member.name if (member := self.member) else ""

    @property
    def run(self) -> Path:
        """The folder of the present run's plan, mapping and results."""
        return self.root / f"run-{self.record.run}"

    def state(self, run: int) -> Path:
        """Return a run's state folder. The first is the one that `join` takes by default."""
        assert self.key is not None
        return self.root / f"{self.key.stem}{f'-{run}' * (run > 1)}.state"

    @property
    def plan(self) -> Plan | None:
        if not (path := self.run / PLAN).exists():
            return None
        status = path.stat()
        return _plan(path, status.st_ino, status.st_mtime_ns, status.st_size)

    @property
    def is_helper(self) -> bool:
        return self.plan is not None and self.plan.helper == self.name

    @property
    def lacks_model(self) -> bool:
        scores = self.plan is not None and self.plan.study.frozen is not None
        return scores and not self.is_helper and not (self.run / MODEL).exists()

    @property
    def mail(self) -> Path:
        """The folder of envelopes: the shared one, or else that of the files to carry."""
        route = self.record.route
        return Path(route.address) if route and route.way == "folder" else self.run / CARRIED

    @property
    def mapping(self) -> SiteMapping:
        return read_mapping(self._if_there(MAPPING))

    def path_of(self, upload: Upload) -> Path:
        return self.root / upload.folder / (upload.file or "table")

    def source(self) -> Source | None:
        if self.is_helper or (table := self.record.table) is None:
            return None
        return Source(self.path_of(table), ReadOptions(**table.reading), mapping=self.mapping)

    def joining(self) -> Joining:
        """Return what `unpooled join` would be given for this run."""
        assert self.key is not None
        route = self.record.route
        hub = route if route and route.way == "hub" else None
        return Joining(
            plan=self.run / PLAN,
            key=self.key,
            source=self.source(),
            via=hub.address if hub else str(self.mail),
            state=self.state(self.record.run),
            timeout=_PATIENCE,
            wait=not (route and route.way == "carry"),
            ca=self._if_there(AUTHORITY) if hub else None,
            carried=self.mail if hub and hub.takes_carried else None,
            skip=tuple(self.record.skip),
            models=(self.run / MODEL,),
        )

    def _if_there(self, name: str) -> Path | None:
        return path if (path := self.run / name).exists() else None


@lru_cache(maxsize=1)
def _plan(path: Path, *version: int) -> Plan:
    return load_plan(path)
