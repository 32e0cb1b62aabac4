"""The plan: who takes part, under which keys, in which study. A short TOML file for review."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from unpooled.errors import InputError
from unpooled.study.base import MAX_PARTIES, FrozenModel, Study
from unpooled.study.file import StudyFile, gathered, parse_toml, toml_lines, toml_pair
from unpooled.study.options import options_of
from unpooled.system.files import load_file

FORMAT = "unpooled-plan"
VERSION = 3
KEY_BYTES = 64  # an Ed25519 key, then an X25519 key

_FINGERPRINT = re.compile(
    r"(?i)(?<!plan )(?<!plan's )fingerprint\W{1,9}((?:[0-9a-f]{4}[ :-]{0,3}){8})"
)


class Member(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A party as the others know it."""

    name: str
    key: bytes

    @property
    def fingerprint(self) -> str:
        return _grouped(hashlib.sha256(self.key).digest())


@dataclass(frozen=True)
class Plan:
    members: tuple[Member, ...]  # in the order of the ring, and then any helper
    study: Study  # of a study file, what its analyses share
    digest: bytes  # of the file's values, so that comments and line endings may differ
    helper: str | None = None
    study_file: StudyFile | None = None

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def parties(self) -> list[str]:
        """Those who hold a table."""
        return [name for name in self.names if name != self.helper]

    @property
    def roles(self) -> tuple[str, ...]:
        """Those who run the secure engine."""
        return self.study.roles(self.parties, self.helper) if self.study.privacy.uses_engine else ()

    @cached_property
    def input_parties(self) -> tuple[str, ...]:
        """With a study file under `mpc`, those who do not compute. They write only to the roles."""
        roles = self.roles if self.study_file and not self.study.vertical else ()
        return tuple(name for name in self.parties if roles and name not in roles)

    @property
    def first(self) -> str:
        """The party that draws the run's id."""
        return next(name for name in self.names if name not in self.input_parties)

    @property
    def fingerprint(self) -> str:
        return _grouped(self.digest)

    def member(self, name: str) -> Member | None:
        return next((member for member in self.members if member.name == name), None)


def check_name(name: str) -> None:
    """Names go into file names, which every system that carries an envelope must keep intact."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(
            f"{name!r} cannot be a party's name. Use up to 40 letters without accents, digits, "
            "hyphens and underscores, such as st-gallen."
        )


def plan_text(
    parties: Sequence[Member], agreed: Study | StudyFile, helper: Member | None = None
) -> str:
    members = [*parties, helper] if helper else parties
    study = agreed if isinstance(agreed, Study) else agreed.overall
    study = _checked(members, study, helper.name if helper else None)
    if study.privacy.uses_engine and len(members) > 3 and not study.compute:
        study = msgspec.structs.replace(
            study, compute=tuple(m.name for m in members[: 2 if helper else 3])
        )
    lines = [
        "# A plan for unpooled. Every party joins with the same values; comments may differ.",
        "# Before you join, confirm each fingerprint with its owner by telephone or in person.",
        f'format = "{FORMAT}"',
        f"version = {VERSION}",
    ]
    if helper:
        lines.append(f'helper = "{helper.name}"  # It brings no table, and gets no result.')
    if frozen := study.frozen:
        lines += [
            "",
            "# Nothing is trained. The label's holder gets scores from this model.",
            "[score]",
        ]
        lines += map(toml_pair, frozen.__struct_fields__, msgspec.structs.astuple(frozen))
    lines += ["", "[study]"]
    if isinstance(agreed, StudyFile):
        lines += toml_lines(agreed.with_roles(study).written, "study.")
    else:
        lines += (
            f"{toml_pair(name, value)}  # {options_of(type(study))[name].about.help}"
            for name, value in msgspec.to_builtins(study.settings()).items()
        )
    lines += ["", "# The parties, in the order of the ring. The first one adds up the masked sums."]
    for member in members:
        lines += [
            "[[party]]",
            f'name = "{member.name}"  # fingerprint {member.fingerprint}',
            f'key = "{base64.b64encode(member.key).decode()}"',
            "",
        ]
    return "\n".join(lines)


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    format: str
    version: int
    study: dict[str, Any]
    party: list[Member]
    helper: str | None = None
    score: FrozenModel | None = None


def read_plan(path: str | Path, make: Callable[[dict[str, Any], int], Study | StudyFile]) -> Plan:
    """`make` checks the study's values, as that version of the plan meant them."""
    content = read_toml(path, "plan", FORMAT, VERSION)
    try:
        stored = msgspec.convert(content, _Stored)
        values = _with_todays_engine(stored)
        agreed = make(gathered(values) if "analysis" in values else values, stored.version)
        study = agreed if isinstance(agreed, Study) else agreed.overall
        study = _checked(stored.party, study, stored.helper)
        if stored.score and not (study.joint_scoring and isinstance(agreed, Study)):
            raise InputError("[score] does not fit its study. Write the plan again.")
        study = msgspec.structs.replace(study, frozen=stored.score)
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"The plan {path} has a fault: {error}") from None
    digest = hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).digest()
    study_file = agreed.with_roles(study) if isinstance(agreed, StudyFile) else None
    return Plan(tuple(stored.party), study, digest, stored.helper, study_file)


def _with_todays_engine(stored: _Stored) -> dict[str, Any]:
    """Return the study's values, with the engine that now does what the plan meant.

    Three roles that were to run SPU run the built-in engine, where likewise no one of them can read
    the rows. For two, an early plan that names no engine meant SPU.
    """
    engine, is_pair = stored.study.get("engine"), len(stored.party) == 2
    if engine == "spu" and not (is_pair or stored.helper):
        return stored.study | {"engine": "builtin"}
    if engine is None and is_pair and stored.version < 3 and stored.study.get("privacy") == "mpc":
        return stored.study | {"engine": "spu"}
    return stored.study


def read_toml(path: str | Path, what: str, form: str, version: int) -> dict[str, Any]:
    """A file of ours, checked for its kind, and for a version from 1 to `version`."""
    raw = load_file(path, what)
    try:
        content = parse_toml(text := raw.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        where = re.search(r"at line \d+", str(error))
        raise InputError(
            f"{path} is not a {what}, or is damaged{f' {where[0]}' if where else ''}. "
            "Get a fresh copy."
        ) from None
    if content.get("format") != form:
        found = str(content.get("format")).removeprefix("unpooled-").replace("-", " ")
        said = f"a {found}, " if found in ("plan", "study", "public key", "private key") else ""
        raise InputError(f"{path} is {said}not a {what}. Check the file's name.")
    if content.get("version") not in range(1, version + 1):
        raise InputError(
            f"{path} has format version {content.get('version')!r}, and this unpooled reads "
            f"{'up to ' if version > 1 else ''}version {version}. Upgrade unpooled."
        )
    _check_fingerprints(text, content, path)
    return content


def _check_fingerprints(text: str, content: dict[str, Any], path: str | Path) -> None:
    """People confirm the fingerprint in a comment, so it must be that of the key beside it."""
    parties = content.get("party")
    if isinstance(parties, list):
        blocks = re.split(r"(?m)^\s*\[\[[^.\n]*?\]\]", text)[1:]  # not at [[study.analysis]]
    else:
        parties, blocks = [content] if "public" in content["format"] else [], [text]
    for party, block in zip(parties, blocks, strict=False):
        try:
            member = Member(party["name"], base64.b64decode(party["key"]))
        except (KeyError, TypeError, ValueError):
            continue  # the caller says what is wrong
        for shown in _FINGERPRINT.findall(block):
            if re.sub(r"\W", "", shown).lower() != member.fingerprint.replace(" ", ""):
                raise InputError(
                    f"In {path}, the key of {member.name} does not have the fingerprint that "
                    f"stands beside it, but {member.fingerprint}. The file was altered. Do not use "
                    "it; get a fresh copy, and confirm each fingerprint with its owner."
                )


def _checked(members: Sequence[Member], study: Study, helper: str | None) -> Study:
    """The study, with its engine settled."""
    if not 2 <= len(members) <= MAX_PARTIES:
        raise InputError(f"A plan needs the public keys of 2 to {MAX_PARTIES} parties.")
    for member in members:
        check_name(member.name)
        if len(member.key) != KEY_BYTES:
            raise InputError(f"The key of {member.name} is damaged. Get a fresh copy.")
    names, keys = {m.name.lower() for m in members}, {m.key for m in members}
    if min(len(names), len(keys)) < len(members):
        raise InputError("Two parties share a name or a key. Each needs its own `unpooled keygen`.")
    parties = [member.name for member in members if member.name != helper]
    if helper is not None:
        _check_helper(study, parties, members[-1].name == helper)
    study.check_parties(parties, helper is not None)
    return study.with_engine()


def _check_helper(study: Study, parties: Sequence[str], comes_last: bool) -> None:
    if not comes_last:
        raise InputError("The helper's key must be the last in the plan. Write the plan again.")
    if not study.privacy.uses_engine:
        raise InputError("--helper serves secure computation. Leave out --privacy, or --helper.")
    if len(parties) < 2 or (len(parties) > 2 and not study.hides_matches):
        cure = "Three or more need none; leave it out" if len(parties) > 2 else "Name both first"
        raise InputError(f"--helper serves exactly two parties, not {len(parties)}. {cure}.")
    if study.engine == "spu":
        raise InputError("--helper serves the built-in engine, and not SPU. Leave one of them out.")


def _grouped(digest: bytes) -> str:
    return digest[:16].hex(" ", 2)
