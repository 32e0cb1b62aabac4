"""One site goes from nothing to the report in a real browser, while the others run `join`."""

import json
import os
import re
from pathlib import Path

import pandas as pd
import pytest

from app_driver import (
    STUDY,
    App,
    browser_page,
    needs_chromium,
    running,
    save_in_german,
    trial,
    write_plan,
)
from regression_oracles import pooled_glm
from unpooled.study.mapping import MappedColumn, read_mapping

UNLABELLED = """[...document.querySelectorAll("input:not([type=hidden]), select")]
    .filter(control => !control.labels.length).map(control => control.name)"""


def look_at(page, name):
    """Check a screen wide and narrow. With UNPOOLED_SCREENSHOTS set, keep pictures there."""
    assert page.evaluate(UNLABELLED) == []
    for width in (340, 1060):
        page.set_viewport_size({"width": width, "height": 520})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder := os.environ.get("UNPOOLED_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


def press(page, name):
    """Reach a button or a link with the Tab key alone, and press Enter."""
    page.get_by_text(name, exact=True).last.wait_for()
    for _ in range(120):
        page.keyboard.press("Tab")
        if (
            page.evaluate(
                "document.activeElement.matches('a, button') && document.activeElement.innerText"
            )
            == name
        ):
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    raise AssertionError(f"the keyboard does not reach {name}")


def choose_table(page, path):
    page.get_by_label("The table's file").set_input_files(path)
    press(page, "Read the table")


@needs_chromium
def test_a_site_gets_from_nothing_to_the_others_result(tmp_path):
    frames = {name: trial(seed=seed) for seed, name in enumerate(["basel", "bern", "chur"])}
    (study := tmp_path / "study.toml").write_text(STUDY)
    (mail := tmp_path / "mail").mkdir()
    (tmp_path / "bern").mkdir()
    with App(tmp_path / "site") as app, browser_page() as page:
        requests, complaints = [], []
        page.context.on("request", lambda request: requests.append(request.url))
        page.context.on("console", lambda message: complaints.append(message.text))
        page.context.on("weberror", lambda error: complaints.append(str(error.error)))
        page.goto(app.address)
        look_at(page, "start")
        page.get_by_label("Your site's short name").fill("bern")
        press(page, "Make the key")
        with page.expect_download() as download:
            page.get_by_text("Save your public key").click()
        download.value.save_as(tmp_path / "bern/bern.pub")
        assert page.locator("code").inner_text() in (tmp_path / "bern/bern.pub").read_text()
        look_at(page, "key")

        plan = write_plan(tmp_path, frames, "--study", study)
        press(page, "Next: open the plan")
        page.get_by_label("The plan's file").set_input_files(study)
        press(page, "Open the plan")
        assert (
            page.get_by_role("alert").inner_text().startswith("study.toml is a study, not a plan")
        )
        look_at(page, "wrong-plan")
        page.get_by_label("The plan's file").set_input_files(plan)
        press(page, "Open the plan")
        assert "rows where age >= 40" in page.inner_text("main")
        look_at(page, "plan")

        press(page, "Next: choose your table")
        look_at(page, "no-table")
        mistyped = frames["bern"].copy()
        mistyped.loc[39, "age"] = 460
        choose_table(page, save_in_german(mistyped, tmp_path / "Patienten.sav"))
        page.get_by_text("has 150 rows").wait_for()
        look_at(page, "table")
        press(page, "Next: match the columns")
        suggested = [text.split()[0] for text in page.locator("option:checked").all_inner_texts()]
        assert suggested == ["Alter", "Geschlecht", "Gruppe", "Wochen", "verstorben"]
        look_at(page, "match")
        press(page, "Confirm the columns")
        for value, level in {"w": "female", "Verum": "treated", "Placebo": "control"}.items():
            page.get_by_label(value, exact=True).select_option(label=level)
        page.get_by_role("group", name="Wochen").get_by_label("Multiply by").fill("7")
        look_at(page, "codes")
        press(page, "Confirm and check the table")
        page.get_by_text("To put right").wait_for()
        assert re.search(
            r'Patienten.sav, column "Alter".*"460" \(row 40\)', page.inner_text("main")
        )
        assert "--" not in page.inner_text("main")
        look_at(page, "problems")

        press(page, "choose the file again")
        choose_table(page, save_in_german(frames["bern"], tmp_path / "Patienten.sav"))
        press(page, "Next: match the columns")
        press(page, "Confirm the columns")
        press(page, "Confirm and check the table")
        page.get_by_text("Your table is ready").wait_for()
        look_at(page, "check")
        mapping = read_mapping(app.folder / "run-1/mapping.toml").columns
        assert mapping["days"] == MappedColumn("Wochen", times=7)
        assert mapping["sex"] == MappedColumn("Geschlecht", {"m": "male", "w": "female"})

        press(page, "Next: read the consent")
        look_at(page, "consent")
        printed = page.pdf()
        assert len(re.findall(rb"/Type /Page\b", printed)) == 1
        if folder := os.environ.get("UNPOOLED_SCREENSHOTS"):
            Path(folder, "consent.pdf").write_bytes(printed)
        assert not list(app.folder.glob("*.state"))
        page.get_by_label("my site agrees").press("Space")
        press(page, "Agree")
        page.get_by_label("Through a hub").check()
        look_at(page, "route")
        page.get_by_label("Through a shared folder").check()
        page.get_by_label("The folder's path").fill(str(mail))
        press(page, "Start")

        def joining(name):
            frames[name].to_csv(table := tmp_path / f"{name}.csv", index=False)
            own = ["--key", tmp_path / name / f"{name}.key", "--out", tmp_path / name / "results"]
            return ["join", plan, *own, "--data", table, "--via", mail, "--yes"]

        with running(joining("basel")):
            page.get_by_text(re.compile("Waiting for .*chur")).wait_for()
            look_at(page, "waiting")
            assert complaints == [complaints[0]] and "400" in complaints[0]  # the wrong plan
            origins = [app.origin]
            app.kill()
            page.get_by_text("The app has stopped").wait_for()
            look_at(page, "stopped")
            page, killed = page.context.new_page(), page
            killed.close()
            app.start()
            page.goto(app.address)
            with running(joining("chur")):
                press(page, "See the results")

        report = page.frame_locator("iframe").locator("body")
        assert "odds ratio" in report.inner_text().lower()
        look_at(page, "results")
        for name in ("baseline.json", "mortality.json"):
            with page.expect_download() as download:
                page.get_by_role("link", name=name).click()
            held = {
                (tmp_path / other / "results" / name).read_bytes() for other in ("basel", "chur")
            }
            assert held == {download.value.path().read_bytes()}
        press(page, "What has left this site")
        assert "Run 1, finished" in page.inner_text("main")
        assert "secret shares" in page.inner_text("main").lower()
        look_at(page, "log")
        assert [url for url in requests if not url.startswith((*origins, app.origin))] == []

    pooled = (
        pd.concat(frames.values()).query("age >= 40").assign(died=lambda f: 1 * (f.died == "yes"))
    )
    expected = pooled_glm(pooled, "logistic", "died ~ arm + age + sex").estimate
    found = json.loads((app.folder / "run-1/results/mortality.json").read_bytes())
    estimates = [own["estimate"] for own in found["evidence"]["intervals"]]
    assert sorted(estimates) == pytest.approx(sorted(expected), abs=0.01)
