"""The steps in order, and how far a site has come."""

from typing import NamedTuple

from unpooled.app.folder import Folder


class Step(NamedTuple):
    page: str
    title: str
    is_done: bool
    is_open: bool  # whether all before it are done


def steps_of(folder: Folder) -> list[Step]:
    record = folder.record
    done = {
        "key": folder.key is not None,
        "plan": folder.plan is not None and not folder.lacks_model,
        "table": record.finished or (record.table is not None and record.task != "read"),
        "match": record.matched,
        "check": record.check is not None and record.check.consent is not None,
        "consent": bool(record.agreed),
        "run": record.finished,
        "results": False,
    }
    steps, is_open = [], True
    for page, is_done in done.items():
        if not (folder.is_helper and page in ("table", "match", "check")):
            steps.append(Step(page, page.title(), is_done and is_open, is_open))
            is_open &= is_done
    return steps


def next_page(folder: Folder) -> str:
    return next(step.page for step in steps_of(folder) if not step.is_done)


def is_open(folder: Folder, page: str) -> bool:
    if page == "log":
        return folder.key is not None
    if page == "codes":
        return is_open(folder, "match") and folder.record.sources is not None
    return any(step.page == page and step.is_open for step in steps_of(folder))
