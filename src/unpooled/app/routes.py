"""From a request to a page, an action or one of the site's own files."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from unpooled.app import carrying
from unpooled.app.actions import ACTIONS, Action, StaleForm, answers_of
from unpooled.app.folder import MAPPING, REPORT, Folder
from unpooled.app.guard import Guard
from unpooled.app.pages import render
from unpooled.app.site import Site
from unpooled.app.steps import is_open, next_page
from unpooled.app.uploads import too_large
from unpooled.errors import InputError, UnpooledError
from unpooled.wire.keys import load_member

_REPORT_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)
_NO_FILE = "There is no such file. Go back to the page."


def application(site: Site, guard: Guard) -> Starlette:
    app = Starlette(
        routes=[
            Mount("/static", StaticFiles(packages=[("unpooled.app", "static")])),
            Route("/", _show),
            Route("/progress", _progress),
            Route("/report", _report),
            Route("/files/{name:path}", _download),
            Route("/carry/{recipient}", _to_carry),
            Route("/{page}", _show),
            Route("/{action}", _act, methods=["POST"]),
        ],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={UnpooledError: _damaged},
    )
    app.state.site = site
    return app


def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _show(request: Request) -> Response:
    site, page = _site(request), request.path_params.get("page", "")
    if page not in ("", "log", "results", *ACTIONS):
        raise HTTPException(404, _NO_FILE)
    if not is_open(site.folder, page):
        return RedirectResponse(f"/{next_page(site.folder)}", 303)
    return HTMLResponse(render(site, page))


def _progress(request: Request) -> Response:
    """Answer with how the task stands, or with nothing once it has ended."""
    site = _site(request)
    with site.lock:
        return HTMLResponse(render(site, "progress")) if site.work else Response(status_code=204)


async def _act(request: Request) -> Response:
    site, length = _site(request), request.headers.get("content-length", "")
    if (action := ACTIONS.get(request.path_params["action"])) is None:
        raise HTTPException(404, _NO_FILE)
    if not length.isdecimal():
        raise HTTPException(411)
    if int(length) > action.limit:
        return await run_in_threadpool(_refusal, site, action, too_large(action.limit), None, 413)
    try:
        async with request.form(max_fields=200_000) as form:
            return await run_in_threadpool(_carry_out, site, action, form)
    except ClientDisconnect:
        return Response(status_code=400)
    except OSError as error:
        said = f"A file could not be saved: {error.strerror}. Make room on the disk, and try again."
        return await run_in_threadpool(_refusal, site, action, said, None, 507)


def _carry_out(site: Site, action: Action, form: FormData) -> Response:
    with site.lock:
        if not is_open(site.folder, action.page):  # the form was in an older tab
            return RedirectResponse("/", 303)
        try:
            if action.changes_inputs and site.record.finished:
                raise InputError("This run has finished. Start a new one in the step Results.")
            if action.changes_inputs and site.record.task == "run":
                raise InputError("The run is under way. To change this, stop it in the step Run.")
            return RedirectResponse(f"/{action.do(site, form)}", 303)
        except UnpooledError as error:
            answers = None if isinstance(error, StaleForm) else answers_of(form)
            return _refusal(site, action, str(error), answers, 400)
        finally:
            site.sweep()


def _refusal(
    site: Site, action: Action, error: str, answers: dict[str, str] | None, status: int
) -> Response:
    page = action.page if is_open(site.folder, action.page) else next_page(site.folder)
    return HTMLResponse(render(site, page, error, answers), status)


def _damaged(request: Request, error: Exception) -> Response:
    return PlainTextResponse(f"A file in the app's folder cannot be used. {error}", 500)


def _own_file(folder: Folder, name: str) -> Path:
    """Return a file that the page offers. No other is ever served, whatever the folder holds."""
    results = folder.record.outcome.files if folder.record.outcome else []
    offered = {own: folder.run / own for own in (*results, MAPPING)}
    if key := folder.key:
        offered[f"{folder.name}.pub"] = key.with_suffix(".pub")
    if (path := offered.get(name)) is None or path.is_symlink() or not path.is_file():
        raise HTTPException(404, _NO_FILE)
    if path.suffix == ".pub":
        load_member(path)  # which refuses a private key under this name
    return path


def _download(request: Request) -> Response:
    path = _own_file(_site(request).folder, request.path_params["name"])
    return FileResponse(path, media_type="application/octet-stream", filename=path.name)


def _report(request: Request) -> Response:
    path = _own_file(_site(request).folder, REPORT)
    return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})


def _to_carry(request: Request) -> Response:
    folder, recipient = _site(request).folder, request.path_params["recipient"]
    if not (paths := carrying.outgoing(folder).get(recipient)):
        raise HTTPException(404, _NO_FILE)
    saved_as = f'attachment; filename="to-{recipient}.from-{folder.name}.zip"'
    return Response(
        carrying.zipped(paths),
        media_type="application/zip",
        headers={"Content-Disposition": saved_as},
    )
