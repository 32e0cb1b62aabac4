"""Who may use the page: a browser on this computer that was given the token, and no other site."""

import secrets
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form would not name its origin
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_NO_TOKEN = (
    "This page opens only from its own address, which changes each time the app starts. Start the "
    "app again, or copy the address from its window. Nothing is lost."
)


class Guard:
    def __init__(self, port: int) -> None:
        self.token = secrets.token_urlsafe(32)
        self._port, self._cookie = port, f"unpooled-{port}"
        self._single_use: set[str] = set()

    def address(self, single_use: bool = False) -> str:
        """Return the page's address. A browser's command line, which others may see, gets one
        that serves once."""
        token = secrets.token_urlsafe(32) if single_use else self.token
        if single_use:
            self._single_use.add(token)
        return f"http://127.0.0.1:{self._port}/?token={token}"

    async def __call__(
        self, request: Request, answer: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._instead(request) or await answer(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _instead(self, request: Request) -> Response | None:
        """Return a refusal, or the way in for a token. None lets the request through."""
        host, origin = request.headers.get("host"), request.headers.get("origin")
        port = "" if self._port == 80 else f":{self._port}"
        if host not in (f"127.0.0.1{port}", f"localhost{port}"):
            return PlainTextResponse("This page answers only at the address 127.0.0.1.", 403)
        reads = request.method in ("GET", "HEAD")
        if origin != f"http://{host}" and not (reads and origin is None):
            return PlainTextResponse("This page takes no request from another page.", 403)
        token = request.query_params.get("token", "")
        if reads and (self._is_the_token(token) or token in self._single_use):
            self._single_use.discard(token)
            way_in = RedirectResponse("/", 303)
            way_in.set_cookie(self._cookie, self.token, httponly=True, samesite="lax")
            return way_in
        if not self._is_the_token(request.cookies.get(self._cookie, "")):
            return PlainTextResponse(_NO_TOKEN, 403)
        return None

    def _is_the_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self.token.encode())
