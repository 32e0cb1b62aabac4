"""Starting the page: one process for a folder, which listens on this computer alone."""

import mimetypes
import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import uvicorn

from unpooled.app.guard import Guard
from unpooled.app.routes import application
from unpooled.app.site import Site
from unpooled.errors import InputError
from unpooled.runs.journal import locked
from unpooled.system.files import keep_private, save_file


def serve(root: Path, port: int, browse: bool, announce: Callable[[str], None]) -> None:
    """Serve until stopped. If the folder's app is running already, only lead to that one."""
    root = _made(root)
    address = root / ".app" / "address"  # of the running app, and worthless once that has ended
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(address.parent))
        except InputError:
            if not address.exists():
                raise InputError(f"The app for {root} is just starting. Wait for it.") from None
            announce(running := address.read_text("utf-8"))
            if browse:
                webbrowser.open(running)
            return
        site = Site(root)
        site.folder.member  # noqa: B018 (a key that cannot serve is reported before the page opens)
        listener = stack.enter_context(_listen(port))
        guard = Guard(listener.getsockname()[1])
        save_file(address, guard.address().encode(), private=True)
        stack.callback(address.unlink, missing_ok=True)
        stack.callback(site.halt)
        site.resume()
        announce(guard.address())
        if browse:
            once = guard.address(single_use=True)
            threading.Thread(target=webbrowser.open, args=(once,), daemon=True).start()
        # Windows takes these from its registry, where other programs overwrite them.
        for kind, suffix in (("css", ".css"), ("javascript", ".js"), ("html", ".html")):
            mimetypes.add_type(f"text/{kind}", suffix)
        config = uvicorn.Config(
            application(site, guard),
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=2,
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _made(root: Path) -> Path:
    root = root.expanduser().resolve()
    try:
        if not root.is_dir():
            root.mkdir(parents=True)
            keep_private(root)
    except OSError as error:
        raise InputError(f"Cannot make {root}: {error.strerror}. Pass another --dir.") from None
    return root


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        raise InputError(
            f"Port {port} is in use or not allowed. Leave --port out, and a free one is taken."
        ) from None
