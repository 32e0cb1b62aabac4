"""Starting a hub."""

import logging
import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from unpooled.errors import InputError
from unpooled.hub.admission import Admission, log
from unpooled.hub.app import Hub
from unpooled.hub.store import Store
from unpooled.hub.streams import PacedWebSocket
from unpooled.models.plan_file import load_plan
from unpooled.system.files import load_file, save_file
from unpooled.transports.network import is_loopback
from unpooled.wire.envelope import MAX_BYTES
from unpooled.wire.hub_api import FRAME_BYTES


@dataclass(frozen=True)
class HubSettings:
    host: str
    port: int
    folder: Path
    allow: Sequence[Path]
    certificate: Path | None
    key: Path | None
    behind_proxy: bool
    max_size: int
    max_storage: int
    max_rate: float
    keep_days: float


def serve(settings: HubSettings, listening: Callable[[str], None]) -> None:
    """Run until stopped. `listening` is given the hub's address once it takes connections."""
    _check(settings)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    with closing(
        Store(settings.folder, settings.max_storage, settings.keep_days * 86_400)
    ) as store:
        largest = min(settings.max_size, settings.max_storage, MAX_BYTES)
        hub = Hub(store, _admission(settings), largest)
        config = _config(hub, settings)
        with _listen(settings.host, settings.port) as listener:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            listening(f"{'https' if config.ssl else 'http'}://{host}:{listener.getsockname()[1]}")
            _Server(config, hub).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, hub: Hub) -> None:
        super().__init__(config)
        self._hub = hub

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._hub.wake_all()  # so that long polls end now
        await super().shutdown(sockets)


def _check(settings: HubSettings) -> None:
    if settings.key and not settings.certificate:
        raise InputError("--tls-key goes with --tls-cert. Pass both.")
    if not (settings.certificate or settings.behind_proxy or is_loopback(settings.host)):
        raise InputError(
            f"Listening on {settings.host} needs --tls-cert and --tls-key, or --behind-proxy if a "
            "proxy in front of the hub does the TLS."
        )
    for flag, size in (("--max-size", settings.max_size), ("--max-storage", settings.max_storage)):
        if size < 1000:
            raise InputError(f"{flag} must be at least 1kB, or no run could begin. Try 500MB.")
    if not settings.max_rate > 0:
        raise InputError("--max-rate must be a number above 0; inf lifts the limit.")
    if not settings.keep_days > 0:
        raise InputError("--keep-days must be a number above 0; inf keeps envelopes for ever.")


def _admission(settings: HubSettings) -> Admission:
    plans = settings.folder / "plans"
    plans.mkdir(exist_ok=True)
    for path in settings.allow:
        save_file(plans / f"{load_plan(path).digest.hex()[:16]}.toml", load_file(path, "plan"))
    admission = Admission(plans, settings.max_rate)
    if not admission.plans():
        log.warning(
            "No plan is allowed yet. Pass --allow plan.toml, or copy a plan into %s.", plans
        )
    return admission


def _config(hub: Hub, settings: HubSettings) -> uvicorn.Config:
    config = uvicorn.Config(
        hub.app,
        ssl_certfile=settings.certificate,
        ssl_keyfile=settings.key,
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        lifespan="on",
        ws=PacedWebSocket,
        ws_ping_timeout=None,  # a pong can queue behind megabytes; the parties keep the time
        ws_max_size=2 * FRAME_BYTES,
        ws_per_message_deflate=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=2,
    )
    try:
        config.load()
    except OSError:  # which includes ssl.SSLError
        raise InputError(
            f"--tls-cert {settings.certificate} and --tls-key must be a PEM certificate and its "
            "private key. Check the paths, and that they belong together."
        ) from None
    return config


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError, ValueError) as error:  # the last two are for malformed names
        why = error.strerror if isinstance(error, OSError) else "that is not a host's name"
        raise InputError(f"Cannot listen on {host}, port {port}: {why}. Choose another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
