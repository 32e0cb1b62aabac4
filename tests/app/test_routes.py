"""Carried files, a hub, a helper, scoring, and runs that pass between the page and a terminal."""

import io
import re
import shlex
import time
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd

from app_driver import STUDY, App, running, trial, write_plan
from consortium import Hub
from support import command, slow
from unpooled.study.mapping import MappedColumn, SiteMapping, write_mapping


def joining(folder, name, via, *more):
    own = ["--key", folder / name / f"{name}.key", "--via", via, "--yes", "--timeout", 200]
    return ["join", folder / "plan.toml", *own, *more]


def with_table(folder, name, frame, out="results"):
    frame.to_csv(folder / f"{name}.csv", index=False)
    return ["--data", folder / f"{name}.csv", "--out", folder / name / out]


def study_plan(folder, names):
    (folder / "study.toml").write_text(STUDY)
    return write_plan(folder, names, "--study", folder / "study.toml")


def study_of(folder, settings, analysis):
    """Write the usual dictionary with these settings, and one analysis that is called risk."""
    head = STUDY.partition("[[analysis]]")[0].replace("[columns]", f"{settings}\n[columns]")
    (folder / "study.toml").write_text(f'{head}[[analysis]]\nname = "risk"\n{analysis}')
    return folder / "study.toml"


def wait_for(app, words):
    while words not in (said := app.page("progress")):
        assert said, app.page("run")
        time.sleep(0.1)


def test_a_site_carries_its_files_and_gets_the_report(tmp_path):
    plan, mail = study_plan(tmp_path, "abcd"), tmp_path / "mail"
    with App(tmp_path / "d") as app:
        app.post("plan", plan=plan)
        assert "is ready" in app.prepare(with_table(tmp_path, "d", trial(seed=9))[1])
        assert not (app.folder / "run-1/mapping.toml").exists()
        app.agree_and_start(way="carry")
        assert "Waiting for files from" in app.settled("run")
        for link in re.findall(r'href="(/carry/\w+)"', app.client.get("/run").text):
            zipfile.ZipFile(io.BytesIO(app.client.get(link).content)).extractall(mail)
        tables = {n: with_table(tmp_path, n, trial(seed=seed)) for seed, n in enumerate("abc")}
        with running(*(joining(tmp_path, name, mail, *tables[name]) for name in "abc")):
            other = next(mail.glob("to-a.*.envelope"))
            assert "holds nothing for d" in app.post("carried", status=400, carried=other)
        back = sorted(mail.glob("to-d.*"))
        (cut := tmp_path / back[0].name).write_bytes(back[0].read_bytes()[:-9])
        assert "Ask for it again" in app.post("carried", status=400, carried=cut)
        with zipfile.ZipFile(tmp_path / "back.zip", "w") as archive:
            for envelope in back:
                archive.write(envelope, f"stick/{envelope.name}")
        app.post("carried", carried=tmp_path / "back.zip")
        assert "The run has finished" in app.settled()
        result = app.client.get("/files/results/mortality.json").content
        assert result == (tmp_path / "a/results/mortality.json").read_bytes()
        report = app.page("report").lower()
        assert "odds ratio" in report and "forest plot" in report
        assert "has finished" in app.post("table", status=400, table=tmp_path / "d.csv")
        app.post("delete-table")
        assert not list(app.folder.glob("uploaded/*"))
        assert "has been deleted" in app.page("table") and "Agreed on" in app.page("consent")
        app.post("new-run")
        assert "Choose the table" in app.page() and "Run 1, finished" in app.page("log")
        assert (app.folder / "run-1/results/mortality.json").read_bytes() == result


@slow
def test_a_run_goes_from_a_terminal_to_the_page_and_back_over_a_hub(tmp_path):
    plan = write_plan(tmp_path, "abc", "--model", "logistic", "--formula", "died ~ age + arm")
    tables = {n: with_table(tmp_path, n, trial(seed=k), "model.json") for k, n in enumerate("abc")}
    with Hub(SimpleNamespace(folder=tmp_path, plan=plan)) as hub, App(tmp_path / "a") as app:
        own = {
            name: joining(tmp_path, name, hub.url, *tables[name], "--ca", hub.ca) for name in "abc"
        }
        command(*own["a"], "--timeout", 1, code=3)
        app.post("plan", plan=plan)
        assert "is ready" in app.prepare(tmp_path / "a.csv")
        app.agree_and_start(way="hub", hub=hub.url)
        said = app.settled("run")
        assert "choose that authority's certificate below" in said and "--ca" not in said
        app.post("run", {"way": "hub", "hub": hub.url}, authority=hub.ca)
        wait_for(app, "0:30 so far")  # by then a run has long stopped repeating whom it awaits
        assert "Waiting for b and c" in app.page("run")
        assert "The run is under way" in app.post("table", status=400, table=tmp_path / "a.csv")
        app.post("stop")
        advised = shlex.split(re.search("unpooled (join .*)", app.page("run"))[1])
        with running([*advised, "--out", tmp_path / "a/model.json"], own["b"], own["c"]):
            pass
        app.post("run", {"way": "hub", "hub": hub.url})
        assert "The run has finished" in app.settled()
        assert (
            app.client.get("/files/model.json").content == (tmp_path / "b/model.json").read_bytes()
        )
    assert len(list(tmp_path.glob("a/a.state/*.journal"))) == 1


@slow
def test_a_site_that_computes_takes_in_carried_files_beside_a_hub(tmp_path):
    plan = study_plan(tmp_path, "abcd")
    tables = {n: with_table(tmp_path, n, trial(seed=seed)) for seed, n in enumerate("abcd")}
    carrier = joining(tmp_path, "d", stick := tmp_path / "stick", *tables["d"], "--no-wait")
    command(*carrier, code=75)
    with (
        Hub(SimpleNamespace(folder=tmp_path, plan=plan), tls=False) as hub,
        App(tmp_path / "a") as app,
    ):
        app.post("plan", plan=plan)
        app.prepare(tmp_path / "a.csv")
        app.agree_and_start(way="hub", hub=hub.url, takes_carried="yes")
        with running(
            *(joining(tmp_path, n, hub.url, *tables[n], "--carried", stick) for n in "bc")
        ):
            for envelope in stick.glob("to-a.*"):
                app.post("carried", carried=envelope)
            assert "Save the file for d" in app.settled()
        zipfile.ZipFile(io.BytesIO(app.client.get("/carry/d").content)).extractall(stick)
    command(*carrier)
    held = [tmp_path / own / "results/mortality.json" for own in ("a/run-1", "d")]
    assert held[0].read_bytes() == held[1].read_bytes()


def test_the_labels_holder_and_the_helper_train_on_split_columns_and_then_score(tmp_path):
    people = trial(300).assign(case=lambda frame: frame.index)
    bank = people[["case", "age", "died"]].rename(columns={"case": "Kunde", "age": "Alter"})
    bank[:240].to_csv(tmp_path / "old.csv", index=False)
    bank[240:].drop(columns="died").to_csv(tmp_path / "new.csv", index=False)
    insurer = with_table(tmp_path, "b", people[["case", "days", "sex"]][:280], "model.json")
    command("keygen", "h", "--dir", tmp_path / "h")
    split = ["--helper", tmp_path / "h/h.pub", "--vertical"]
    (mail := tmp_path / "mail").mkdir()

    def run(plan, table, columns, *more):
        assert "You are this plan's helper" in helper.post("plan", plan=plan)
        helper.agree_and_start(way="folder", folder=str(mail))
        assert "is ready" in holder.prepare(tmp_path / table, **columns)
        holder.agree_and_start(way="folder", folder=str(mail))
        with running(joining(tmp_path, "b", mail, *insurer, *more)):
            assert "The run has finished" in holder.settled()
        assert "A helper gets no result" in helper.settled()

    training = ["--id", "case", "--model", "logistic", "--formula", "died ~ age + days + sex"]
    plan = write_plan(tmp_path, "ab", *split, *training)
    with App(tmp_path / "a") as holder, App(tmp_path / "h") as helper:
        holder.post("plan", plan=plan)
        run(plan, "old.csv", {"column_0": "0", "column_2": "1"})
        plan = write_plan(tmp_path, "ab", *split, "--score", tmp_path / "b/model.json")
        holder.post("new-run"), helper.post("new-run")
        said = holder.post("plan", plan=plan)
        assert "Nothing is trained" in said and "Your copy of the model" not in said
        (holder.folder / "run-2/scoring-model.json").unlink()
        assert "Your copy of the model" in holder.page()
        assert "plan.toml" in holder.post("model", status=400, model=plan)
        holder.post("model", model=holder.folder / "run-1/model.json")
        run(plan, "new.csv", {}, "--score", tmp_path / "b/model.json")
        scored = pd.read_csv(io.BytesIO(holder.client.get("/files/predictions.csv").content))
    assert sorted(scored.id) == list(range(240, 280)) and scored.band.nunique() > 2


@slow
def test_both_sites_of_a_study_with_split_columns_use_the_page(tmp_path):
    analysis = 'model = "logistic"\nformula = "died ~ age + days + sex"'
    study = study_of(tmp_path, 'vertical = true\nid = "case"', analysis)
    command("keygen", "h", "--dir", tmp_path / "h")
    plan = write_plan(tmp_path, "ab", "--helper", tmp_path / "h/h.pub", "--study", study)
    people = trial(300).assign(case=lambda frame: frame.index)
    (mail := tmp_path / "mail").mkdir()
    with App(tmp_path / "a") as holder, App(tmp_path / "b") as other:
        for app, columns in ((holder, ["age", "died"]), (other, ["days", "sex", "arm"])):
            app.post("plan", plan=plan)
            table = with_table(tmp_path, app.folder.name, people[["case", *columns]])[1]
            assert "if all sites have their ids" in app.prepare(table)
            app.agree_and_start(way="folder", folder=str(mail))
        with running(joining(tmp_path, "h", mail)):
            assert "The run has finished" in holder.settled()
            assert "The run has finished" in other.settled()
        held = {app.client.get("/files/results/risk.json").content for app in (holder, other)}
        assert len(held) == 1 and "included 300 people" in other.page("report")


def test_every_site_with_split_columns_must_choose_its_id(tmp_path):
    split = ["--vertical", "--reveal-matches", "--id", "case", "--label", "died"]
    trial().rename_axis("Kunde").to_csv(tmp_path / "a.csv")
    plan = write_plan(tmp_path, "abc", *split)
    with App(tmp_path / "a") as app:
        app.post("plan", plan=plan)
        app.post("table", table=tmp_path / "a.csv")
        assert "the id by which rows are matched" in app.settled("match")
        assert 'for "case". Every site needs it' in app.confirm("match", status=400, column_0="")


@slow
def test_the_page_runs_a_study_under_dp_and_adds_up_its_epsilon(tmp_path):
    analysis = 'model = "logistic"\nlabel = "died"\nalpha = 0.01'
    study = study_of(tmp_path, 'privacy = "dp"\ndp_epsilon = 2', analysis)
    plan = write_plan(tmp_path, "abc", "--study", study)
    tables = {n: with_table(tmp_path, n, trial(3000, seed)) for seed, n in enumerate("abc")}
    (mail := tmp_path / "mail").mkdir()
    with App(tmp_path / "a") as app:
        app.post("plan", plan=plan)
        assert "is ready" in app.prepare(tmp_path / "a.csv")
        app.agree_and_start(way="folder", folder=str(mail))
        with running(*(joining(tmp_path, name, mail, *tables[name]) for name in "bc")):
            assert "The run has finished" in app.settled()
        result = app.client.get("/files/results/risk.json").content
        assert result == (tmp_path / "b/results/risk.json").read_bytes()
        app.post("new-run")
        app.post("check")
        assert "its dp runs come to epsilon 4" in app.settled("consent")


def test_the_cures_that_the_page_names_work_in_the_page(tmp_path):
    frame = trial().assign(days=lambda own: own.days.where(own.index != 5, -9))
    frame.loc[frame.age >= 40, "died"] = None
    with pd.ExcelWriter(book := tmp_path / "a.xlsx") as writer:
        frame.to_excel(writer, sheet_name="2023", index=False)
        frame.to_excel(writer, sheet_name="2024", index=False)
    with App(tmp_path / "a") as app:
        assert "cannot be a party's name" in app.post("key", {"name": "Zürich"}, status=400)
        app.post("key", {"name": "a"})
        study = STUDY.replace("died ~ arm + age + sex", "died ~ arm + weight")
        (tmp_path / "study.toml").write_text(
            study.replace("[columns]", '[columns]\nweight = { kind = "number" }')
        )
        app.post("plan", plan=write_plan(tmp_path, "abc", "--study", tmp_path / "study.toml"))
        app.post("table", table=book)
        assert 'Set “Sheet” to one of "2023", "2024"' in app.settled("table")
        app.post("table", {"sheet": "2024"}, table=book)
        app.settled()
        assert 'Choose your column for "weight"' in app.confirm("match", status=400)
        frame.assign(weight=np.nan, died=trial().died).to_csv(tmp_path / "a.csv", index=False)
        said = app.prepare(tmp_path / "a.csv")
        assert '"-9" (line 7)' in said and "mark it as missing in the step Match" in said
        app.confirm("codes", of_4_missing="-9")
        assert "is ready" in app.settled("check")
        app.post("check", {"skip-1": "yes"})
        app.settled()
        assert "You leave out mortality" in app.page("consent")


def test_a_saved_mapping_serves_and_a_run_that_is_given_up_leaves_no_secret(tmp_path):
    trial().rename(columns={"age": "Alter"}).to_csv(tmp_path / "d.csv", index=False)
    write_mapping(SiteMapping({"age": MappedColumn("Alter")}), tmp_path / "saved.toml")
    plan = study_plan(tmp_path, "abcd")
    with App(tmp_path / "d") as app:
        app.post("plan", plan=plan)
        app.post("table", table=tmp_path / "d.csv")
        app.settled()
        app.post("mapping", mapping=tmp_path / "saved.toml")
        assert "is ready" in app.settled("check")
        app.agree_and_start(way="carry")
        app.settled()
        secrets = [*app.folder.rglob("*.secret"), *app.folder.rglob("*.envelope")]
        assert {path.suffix for path in secrets} == {".secret", ".envelope"}
        assert "Tick the box" in app.post("new-run", status=400)
        app.post("new-run", {"give_up": "yes"})
        assert not any(path.exists() for path in secrets)
        app.post("check")
        assert "d.csv has been in 1 earlier run" in app.settled("consent")


def test_the_page_answers_and_shows_progress_while_a_million_rows_are_checked(tmp_path):
    plan = study_plan(tmp_path, "abc")
    trial(1_000_000).to_csv(tmp_path / "a.csv", index=False)
    with App(tmp_path / "a") as app:
        app.post("plan", plan=plan)
        app.post("table", table=tmp_path / "a.csv")
        app.settled()
        app.confirm("match")
        app.confirm("codes")
        steps = set()
        while (progress := app.client.get("/progress")).status_code == 200:
            steps |= {*re.findall(r'<progress .*value="(\d+)"', progress.text)}
            assert "Treatment and survival" in app.page("plan")
        assert steps
        assert "baseline 1,000,000 rows" in app.page("check")
