"""What each button does. An action that raises leaves the earlier steps as they were."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from starlette.datastructures import FormData

from unpooled.app import carrying, matching
from unpooled.app.folder import AUTHORITY, CARRIED, MAPPING, MODEL, PLAN, Folder
from unpooled.app.record import Check, Route, Upload
from unpooled.app.site import UNCHECKED, UNMATCHED, Site
from unpooled.app.uploads import LARGE, SMALL, chosen, new_folder, received, store
from unpooled.app.wanted import wanted_by
from unpooled.app.wording import READING
from unpooled.errors import InputError
from unpooled.models.plan_file import load_plan
from unpooled.runs.consent_page import Consent, consent_of
from unpooled.runs.journal import Journal, journal_paths, locked
from unpooled.runs.scoring import load_frozen, own_copy
from unpooled.study.mapping import read_mapping, write_mapping
from unpooled.tables.options import ReadOptions
from unpooled.tables.spelling import name_key, names_in
from unpooled.text import listed
from unpooled.transports.network import trusted
from unpooled.wire.keys import Identity, save_keys


class Action(NamedTuple):
    do: Callable[[Site, FormData], str]  # returns the page to show next
    page: str  # whose form it takes
    limit: int = SMALL
    changes_inputs: bool = True  # and so is refused while a run goes on, and once it has finished


class StaleForm(InputError):
    """A form was filled in for another plan or table, so its answers must not be shown again."""


def answers_of(form: FormData) -> dict[str, str]:
    return {name: value for name, value in form.items() if isinstance(value, str)}


def make_key(site: Site, form: FormData) -> str:
    if site.folder.key is None:
        save_keys(Identity.generate(answers_of(form).get("name", "").strip()), site.folder.root)
    return "key"


def open_plan(site: Site, form: FormData) -> str:
    folder = site.folder
    with received(form, "plan", folder.root) as path:
        plan = load_plan(path)
        if folder.member not in plan.members:
            raise InputError(
                f"Your key is not in this plan, which is for {listed(plan.names, quote=False)}. "
                "Send your public key, from the step Key, to the plan's author, and ask for a new "
                "plan."
            )
        if folder.plan is not None and folder.plan.digest == plan.digest:
            return "plan"
        site.stop()
        site.update(**UNMATCHED)
        folder.run.mkdir(exist_ok=True)
        (folder.run / MODEL).unlink(missing_ok=True)
        path.replace(folder.run / PLAN)
    if frozen := plan.study.frozen:
        earlier = [*folder.root.glob("run-*/model.json"), *folder.root.glob("run-*/results/*.json")]
        for path in earlier:
            with suppress(InputError):
                own_copy(frozen, [path])
                shutil.copyfile(path, folder.run / MODEL)
    return "plan"


def open_model(site: Site, form: FormData) -> str:
    plan = site.folder.plan
    with received(form, "model", site.folder.root) as path:
        if plan and plan.study.frozen:
            if load_frozen(path).scoring.seal != plan.study.frozen.seal:
                raise InputError(
                    f"{path.name} is not the model that this plan scores with. Choose the file "
                    "that your site saved when that model was trained."
                )
            site.stop()
            site.update(**UNMATCHED)
            path.replace(site.folder.run / MODEL)
    return "plan"


def take_table(site: Site, form: FormData) -> str:
    """Read the chosen files, or with none chosen, the present table under other settings."""
    reading, files, root = _reading(answers_of(form)), chosen(form, "table"), site.folder.root
    site.stop()
    if files:
        folder = new_folder(root)
        are_parts = sum(not str(own.filename).lower().endswith(".sas7bcat") for own in files) > 1
        paths = [store(own, folder / "table" if are_parts else folder) for own in files]
        main = min(paths, key=lambda path: path.suffix.lower() == ".sas7bcat")
        place = folder.relative_to(root).as_posix()
        upload = Upload(place, "" if are_parts else main.name, reading)
    elif table := site.record.table:
        upload = Upload(table.folder, table.file, reading)
    else:
        raise InputError("No file was chosen. Choose the file of your table.")
    site.start("read", incoming=upload)
    return "table"


def _reading(answers: dict[str, str]) -> dict[str, Any]:
    given: dict[str, Any] = {k: answers[k].strip() for k in READING if answers.get(k, "").strip()}
    for name in given.keys() & {"missing_values", "blank_as_no"}:
        is_by_column = name == "missing_values" and "=" in given[name]
        given[name] = [given[name]] if is_by_column else names_in(given[name])
    try:
        if "header_line" in given:
            given["header_line"] = int(given["header_line"])
    except ValueError:
        raise InputError("The line of the column names must be a number, such as 3.") from None
    ReadOptions(**given).check()
    return given


def mark_of_inputs(folder: Folder, with_sources: bool) -> str:
    """Hash all that gives meaning to the places in a form of the step Match."""
    record, plan = folder.record, folder.plan
    inputs = [plan and plan.digest, record.table, record.sources if with_sources else None]
    return hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()


def _refuse_stale(site: Site, form: FormData, with_sources: bool) -> None:
    if form.get("inputs") != mark_of_inputs(site.folder, with_sources):
        raise StaleForm("Something has changed in another tab, so nothing was saved. Match again.")


def match_columns(site: Site, form: FormData) -> str:
    _refuse_stale(site, form, with_sources=False)
    survey = site.record.survey
    assert survey is not None
    wanted = wanted_by(site.folder)
    sources = matching.sources_from(answers_of(form), wanted, survey) if survey.columns else {}
    site.stop()
    site.update(**UNMATCHED | {"sources": sources})
    if any(own.has_codes or own.has_unit for own in matching.pairs_of(wanted, survey, sources)):
        return "codes"
    return _save_mapping(site, {})


def match_codes(site: Site, form: FormData) -> str:
    _refuse_stale(site, form, with_sources=True)
    return _save_mapping(site, answers_of(form))


def _save_mapping(site: Site, answers: dict[str, str]) -> str:
    record, path = site.record, site.folder.run / MAPPING
    assert record.survey is not None and record.sources is not None
    pairs = matching.pairs_of(wanted_by(site.folder), record.survey, record.sources)
    mapping = matching.mapping_from(answers, pairs, site.folder.mapping)
    site.stop()
    site.update(**UNCHECKED)
    if mapping.columns:
        write_mapping(mapping, path)
    else:
        path.unlink(missing_ok=True)
    site.start("check", matched=True)
    return "check"


def open_mapping(site: Site, form: FormData) -> str:
    survey = site.record.survey
    assert survey is not None
    with received(form, "mapping", site.folder.root) as path:
        mapping, names = read_mapping(path), {name_key(own.name) for own in survey.columns}
        sources = {name: name for name in wanted_by(site.folder).columns}
        sources |= {name: column.source for name, column in mapping.columns.items()}
        if absent := [
            c.source for c in mapping.columns.values() if name_key(c.source) not in names
        ]:
            raise InputError(
                f"{path.name} is for a table with {listed(absent)}, which yours lacks. Choose "
                "another mapping, or match the columns here."
            )
        site.stop()
        site.update(**UNMATCHED)
        path.replace(site.folder.run / MAPPING)
    site.start("check", sources=sources, matched=True)
    return "check"


def check_again(site: Site, form: FormData) -> str:
    plan = site.folder.plan
    names = list(plan.study_file.analyses) if plan and plan.study_file else []
    skip = [name for place, name in enumerate(names) if f"skip-{place}" in form]
    if names and skip == names:
        raise InputError("That would leave no analysis. Correct your table instead.")
    site.start("check", **UNCHECKED | {"skip": skip})
    return "check"


def consent_in(folder: Folder) -> Consent:
    """Return the consent that is open to the person. A helper's needs no check of a table."""
    assert folder.plan is not None
    check = folder.record.check
    return check.consent if check and check.consent else consent_of(folder.plan, folder.name)


def mark_of(consent: Consent) -> str:
    return hashlib.sha256(consent.text().encode()).hexdigest()


def agree(site: Site, form: FormData) -> str:
    consent = consent_in(site.folder)
    if form.get("shown") != mark_of(consent):
        raise InputError("The consent has changed since you opened it. Read it again.")
    if "agree" not in form:
        raise InputError("Tick the box if you agree. Until then nothing is sent.")
    check = site.record.check or Check([], [], [], consent)
    site.update(check=check, agreed=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"))
    return "run"


def start_run(site: Site, form: FormData) -> str:
    answers, folder = answers_of(form), site.folder
    way = answers.get("way", "")
    address = answers.get(way, "").strip().strip('"')  # Windows copies a path with quotes
    if way not in ("hub", "folder", "carry"):
        raise InputError("Choose how your site reaches the others.")
    if way == "hub" and "://" not in address:
        raise InputError("Give the hub's whole address, which begins with https://.")
    if way == "folder" and not (Path(address).is_absolute() and Path(address).is_dir()):
        raise InputError(
            "This computer finds no such folder. Open the shared folder in your file manager, and "
            "copy its whole path from there."
        )
    if way == "hub" and chosen(form, "authority"):
        with received(form, "authority", folder.root) as path:
            trusted(path)
            path.replace(folder.run / AUTHORITY)
    given = {"way": way, "address": address, "takes_carried": "takes_carried" in form}
    site.start("run", route=msgspec.convert(given, Route), started=True, outcome=None)
    return "run"


def take_carried(site: Site, form: FormData) -> str:
    if not (site.record.route and (files := chosen(form, "carried"))):
        raise InputError("No file was chosen. Choose those that were brought to you.")
    for upload in files:
        carrying.take_in(upload, site.folder)
    if site.record.route.way == "carry" and not site.record.finished:
        site.start("run", outcome=None)
    return "run"


def stop(site: Site, form: FormData) -> str:
    site.stop()
    return ""


def new_run(site: Site, form: FormData) -> str:
    """Begin again with the same inputs. The earlier run keeps its results and its log."""
    if not (site.record.finished or "give_up" in form):
        raise InputError("Tick the box to give this run up.")
    site.stop()
    before, record = site.folder, site.record
    if not record.finished:
        _give_up(before)
    after = Folder(before.root, msgspec.structs.replace(record, run=record.run + 1))
    after.run.mkdir(exist_ok=True)
    for name in (PLAN, MAPPING, MODEL, AUTHORITY):
        if (before.run / name).exists():
            shutil.copyfile(before.run / name, after.run / name)
    site.update(**UNCHECKED | {"run": record.run + 1, "started": False})
    return "plan"


def _give_up(folder: Folder) -> None:
    """Erase the open run's secret and its shares, also those that were waiting to be carried."""
    for path in journal_paths(state := folder.state(folder.record.run))[-1:]:
        with locked(state), closing(Journal(path)) as journal, journal.storage():
            journal.end(journal.fact("ended") or "failed")
    shutil.rmtree(folder.run / CARRIED, ignore_errors=True)


def delete_table(site: Site, form: FormData) -> str:
    """Delete the copy of the table, and all that the record quotes of its cells."""
    check = Check([], [], [], consent_in(site.folder))
    site.update(table=None, survey=None, sources=None, check=check)
    site.sweep()
    return "results"


ACTIONS = {
    "key": Action(make_key, "key"),
    "plan": Action(open_plan, "plan"),
    "model": Action(open_model, "plan", LARGE),
    "table": Action(take_table, "table", LARGE),
    "match": Action(match_columns, "match"),
    "codes": Action(match_codes, "codes"),
    "mapping": Action(open_mapping, "match"),
    "check": Action(check_again, "check"),
    "consent": Action(agree, "consent"),
    "run": Action(start_run, "run"),
    "carried": Action(take_carried, "run", LARGE, changes_inputs=False),
    "stop": Action(stop, "key", changes_inputs=False),
    "new-run": Action(new_run, "run", changes_inputs=False),
    "delete-table": Action(delete_table, "results", changes_inputs=False),
}
