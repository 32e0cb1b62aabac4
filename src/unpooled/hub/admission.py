"""Whom a hub serves: the keys of the plans that its operator allows, at a limited rate."""

import base64
import logging
import secrets
import time
from collections.abc import Hashable
from pathlib import Path

from starlette.exceptions import HTTPException

from unpooled.errors import InputError
from unpooled.models.plan_file import load_plan
from unpooled.study.plan import Plan
from unpooled.wire.hub_api import login_text
from unpooled.wire.keys import signed_by

log = logging.getLogger("unpooled.hub")

_CHALLENGE_SECONDS = 3600
_MOST_CALLERS = 10_000


class Admission:
    """Allows each plan whose file is in `folder`. Files may come and go while the hub runs."""

    def __init__(self, folder: Path, rate: float) -> None:
        self._folder, self._rate = folder, min(rate, 1e9)  # infinity times no time is not a number
        self._files: dict[tuple[Path, int], Plan | None] = {}
        self._plans: dict[str, Plan] = {}
        self._scanned = self._challenged = -float("inf")
        self._challenge = ""
        self._buckets: dict[Hashable, tuple[float, float]] = {}

    def challenge(self) -> str:
        if time.monotonic() > self._challenged + _CHALLENGE_SECONDS:
            self._challenge, self._challenged = secrets.token_hex(16), time.monotonic()
        return self._challenge

    def plans(self, wanted: str = "") -> dict[str, Plan]:
        if time.monotonic() > self._scanned + 1 or wanted not in self._plans:
            self._scan()
        return self._plans

    def admit(self, digest: str, credentials: str, caller: str) -> tuple[Plan, str]:
        """The plan and the party that the credentials prove."""
        name, challenge, signature = [*credentials.split(" "), "", ""][:3]
        if challenge != self.challenge():
            self.count(caller)
            raise HTTPException(401, "Sign the current challenge.")
        if digest not in self._plans:
            self.count(caller)
        if (plan := self.plans(digest).get(digest)) is None:
            raise HTTPException(
                403,
                "This plan is not allowed here. Check that it equals the others' copy, and ask "
                "the operator to pass it to `unpooled hub --allow`.",
            )
        try:
            proof = base64.b64decode(signature, validate=True)
        except ValueError:
            proof = b""
        member = plan.member(name)
        if not (member and signed_by(member, proof, login_text(challenge, plan.digest, name))):
            self.count(caller)
            raise HTTPException(403, "This key is not one of the plan's.")
        self.count((digest, name))
        return plan, name

    def count(self, caller: Hashable) -> None:
        """Take one request from the caller's bucket, which holds a second's worth."""
        now, size = time.monotonic(), max(self._rate, 2.0)
        tokens, then = self._buckets.pop(caller, (size, now))
        tokens = min(size, tokens + (now - then) * self._rate)
        self._buckets[caller] = (tokens - (tokens >= 1), now)
        if len(self._buckets) > _MOST_CALLERS:
            del self._buckets[next(iter(self._buckets))]
        if tokens < 1:
            raise HTTPException(429, "Too many requests.", {"Retry-After": "1"})

    def _scan(self) -> None:
        files = {}
        for path in self._folder.glob("*.toml"):
            try:
                key = (path, path.stat().st_mtime_ns)
            except OSError:
                continue
            files[key] = self._files[key] if key in self._files else _loaded(path)
        self._files, self._scanned = files, time.monotonic()
        self._plans = {plan.digest.hex(): plan for plan in files.values() if plan}


def _loaded(path: Path) -> Plan | None:
    try:
        plan = load_plan(path)
    except InputError as error:
        log.warning("Not allowed: %s", error)
        return None
    log.info("Allowing plan %s, for %s.", plan.fingerprint, ", ".join(plan.names))
    return plan
