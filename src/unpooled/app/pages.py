"""What each page shows. Showing a page changes nothing."""

import datetime
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from unpooled.app import carrying, matching
from unpooled.app.actions import consent_in, mark_of, mark_of_inputs
from unpooled.app.folder import AUTHORITY, MAPPING, REPORT, Folder
from unpooled.app.record import FileColumn
from unpooled.app.site import Site
from unpooled.app.steps import steps_of
from unpooled.app.templating import TEMPLATES
from unpooled.app.uploads import LARGE, SMALL, too_large
from unpooled.app.wanted import wanted_by
from unpooled.app.wording import READING, reworded
from unpooled.runs.consent_page import consent_of
from unpooled.runs.journal import Journal, journal_paths
from unpooled.runs.log import account
from unpooled.study.dictionary import EPOCH, Entry
from unpooled.system.shell import shell_word
from unpooled.tables.spelling import name_key
from unpooled.text import listed

Shown = dict[str, Any]


def render(site: Site, page: str, error: str = "", answers: Mapping[str, str] | None = None) -> str:
    """Write a page. After an `error`, its form keeps the `answers` that were given."""
    with site.lock:
        folder, work = site.folder, site.work
    record = folder.record
    shown: Shown = {"answers": {}} | _CONTENT.get(page, lambda _: {})(folder)
    shown["answers"] = shown["answers"] | dict(answers or {})
    if not error and record.error and page == record.error[0].replace("read", "table"):
        error = record.error[1]
    return TEMPLATES.get_template(f"{page}.html").render(
        page=page,
        steps=steps_of(folder),
        folder=folder,
        record=record,
        work=work,
        error=error,
        inputs=partial(mark_of_inputs, folder),
        is_fixed=record.finished or record.task == "run",
        limits={"small": (SMALL, too_large(SMALL)), "large": (LARGE, too_large(LARGE))},
        plain=partial(reworded, root=folder.root),
        contents=_contents,
        expectation=_expectation,
        **shown,
    )


def _plan(folder: Folder) -> Shown:
    if folder.plan is None:
        return {"consent": None}
    has_columns = not (folder.is_helper or folder.lacks_model)
    wanted = wanted_by(folder).columns if has_columns else {}
    return {"consent": consent_of(folder.plan, folder.name), "wanted": wanted}


def _table(folder: Folder) -> Shown:
    reading = folder.record.table.reading if folder.record.table else {}
    answers = {k: ", ".join(v) if isinstance(v, list) else str(v) for k, v in reading.items()}
    return {"answers": answers, "reading": READING}


def _match(folder: Folder) -> Shown:
    if (survey := folder.record.survey) is None:
        return {"wanted": None}
    wanted, names = wanted_by(folder), {name_key(column.name) for column in survey.columns}
    suggestions, sources = {}, folder.record.sources
    if sources is None:
        saved = {name: own.source for name, own in folder.mapping.columns.items()}
        saved = {name: source for name, source in saved.items() if name_key(source) in names}
        suggestions = matching.column_suggestions(wanted, survey)
        suggestions = {
            name: own
            for name, own in suggestions.items()
            if name not in saved and own.choice not in saved.values()
        }
        sources = {name: own.choice for name, own in suggestions.items()} | saved
    answers = matching.column_answers(wanted, survey, sources)
    chosen = {place for field, place in answers.items() if field.startswith("column-")}
    return {"wanted": wanted, "suggestions": suggestions, "answers": answers, "chosen": chosen}


def _codes(folder: Folder) -> Shown:
    record, saved, answers = folder.record, folder.mapping, dict[str, str]()
    assert record.survey is not None and record.sources is not None
    pairs = matching.pairs_of(wanted_by(folder), record.survey, record.sources)
    for pair in pairs:
        answers |= pair.answers(saved.columns.get(pair.name))
    return {"pairs": pairs, "answers": answers, "confirmed": saved.columns}


def _consent(folder: Folder) -> Shown:
    return {"consent": (consent := consent_in(folder)), "mark": mark_of(consent)}


def _run(folder: Folder) -> Shown:
    route, plan, answers = folder.record.route, folder.plan, {}
    assert plan is not None
    if route:
        answers = {"way": route.way, route.way: route.address}
        answers["takes_carried"] = "yes" * route.takes_carried
    computes = folder.name in plan.roles
    return {
        "answers": answers,
        "computes": computes,
        "others_may_carry": computes and len(plan.names) > len(plan.roles),
        "has_authority": (folder.run / AUTHORITY).exists(),
        "outgoing": carrying.outgoing(folder),
        "command": _command(folder) if route and not folder.record.finished else "",
    }


def _command(folder: Folder) -> str:
    """Write the command with which a terminal would carry this run on."""
    joining = folder.joining()
    assert folder.plan is not None
    flags: list[tuple[str, object]] = [("key", joining.key), ("state", joining.state)]
    flags += [("via", joining.via), ("ca", joining.ca), ("carried", joining.carried)]
    if source := joining.source:
        flags += [("data", source.path), ("skip", ",".join(joining.skip))]
        flags.append(("mapping", source.mapping.columns and source.mapping.name))
        flags.append(("score", folder.plan.study.frozen and joining.models[0]))
        for name, value in vars(source.reading).items():
            values = value if isinstance(value, tuple) else [value]
            flags += [(name.replace("_", "-"), own) for own in values]
    words = [f"--{flag} {shell_word(str(value))}" for flag, value in flags if value]
    no_wait = [] if joining.wait else ["--no-wait"]
    return " ".join(["unpooled join", shell_word(joining.plan), *words, *no_wait])


def _results(folder: Folder) -> Shown:
    has_mapping = (folder.run / MAPPING).exists()
    return {"report": REPORT, "has_mapping": has_mapping, "outgoing": carrying.outgoing(folder)}


def _log(folder: Folder) -> Shown:
    runs = []
    for number in range(folder.record.run, 0, -1):
        for path in reversed(journal_paths(folder.state(number))):
            with closing(Journal(path, read_only=True)) as journal, journal.storage():
                facts = {name: journal.fact(name) for name in ("table", "plan", "ended", "forked")}
                sent = journal.log()
            if sent:
                times = [datetime.datetime.fromtimestamp(own.time, datetime.UTC) for own in sent]
                facts["plan"] = bytes.fromhex(facts["plan"] or "")[:16].hex(" ", 2)
                facts["when"] = f"{min(times):%Y-%m-%d %H:%M} to {max(times):%Y-%m-%d %H:%M} UTC"
                runs.append((number, facts, account(sent)))
    return {"runs": runs}


def _contents(column: FileColumn) -> str:
    """Say in a few words what one of the file's columns holds."""
    if column.span and (column.kind == "date" or not 0 < len(column.values or ()) < 5):
        return _span(column.span, column.kind)
    if column.values:
        return listed((value.text[:30] for value in column.values), quote=False, most=4)
    return {"empty": "nothing", "mixed": "cells of mixed kinds"}.get(column.kind, "many values")


def _expectation(entry: Entry | None) -> str:
    """Say in a few words what one of the study's columns should hold."""
    if entry is None:
        return ""
    if entry.levels:
        return "one of " + ", ".join(entry.levels[:12]) + ", ..." * (len(entry.levels) > 12)
    said = {"identifier": "an identifier", "category": "categories"}.get(entry.kind)
    said = said or (_span(entry.range, entry.kind) if entry.range else f"{entry.kind}s")
    return said + (f", in {entry.unit}" if entry.unit else "")


def _span(span: tuple[float, float], kind: str) -> str:
    if kind == "date":
        return "dates from {} to {}".format(*(EPOCH + datetime.timedelta(end) for end in span))
    return "numbers from {:.10g} to {:.10g}".format(*span).removesuffix(" to inf")


_CONTENT: dict[str, Callable[[Folder], Shown]] = {
    "plan": _plan,
    "table": _table,
    "match": _match,
    "codes": _codes,
    "consent": _consent,
    "run": _run,
    "results": _results,
    "log": _log,
}
