"""A real `unpooled app` process, with an HTTP client and a browser to use it."""

import html
import re
import shutil
import time
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import pyreadstat
import pytest

from consortium import finish, launch
from support import command

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]

STUDY = """
format = "unpooled-study"
version = 2
title = "Treatment and survival"

[columns]
age = { kind = "number", range = [18, 110], label = "Age", unit = "years" }
sex = { kind = "category", levels = ["female", "male"] }
arm = { kind = "category", levels = ["control", "treated"], codes = ["1", "2"] }
days = { kind = "number", range = [0, 4000], label = "Follow-up", unit = "days" }
died = { kind = "category", levels = ["no", "yes"] }

[[analysis]]
name = "baseline"
model = "describe"
features = ["age", "sex", "days"]
by = "arm"

[[analysis]]
name = "mortality"
model = "logistic"
formula = "died ~ arm + age + sex"
where = "age >= 40"
"""


def trial(rows=150, seed=0):
    """Made-up rows under the study's own names."""
    random = np.random.default_rng(seed)
    age = random.integers(20, 90, rows)
    return pd.DataFrame(
        {
            "age": age,
            "sex": random.choice(["female", "male"], rows),
            "arm": random.choice(["control", "treated"], rows),
            "days": 7 * random.integers(1, 500, rows),
            "died": np.where(random.random(rows) < age / 130, "yes", "no"),
        }
    )


def save_in_german(frame, path):
    """Write an SPSS file with other names, codes and units, in which arm's codes are reversed."""
    columns = {
        "Fall": 7000 + np.arange(len(frame)),
        "Alter": frame.age,
        "Geschlecht": frame.sex.map({"female": "w", "male": "m"}),
        "Gruppe": frame.arm.map({"treated": 1, "control": 2}),
        "Wochen": frame.days / 7,
        "verstorben": frame.died.map({"no": 0, "yes": 1}),
    }
    labels = {"Gruppe": {1: "Verum", 2: "Placebo"}, "verstorben": {0: "nein", 1: "ja"}}
    pyreadstat.write_sav(pd.DataFrame(columns), str(path), variable_value_labels=labels)
    return path


class App:
    def __init__(self, folder):
        self.folder = folder
        self.start()

    def start(self):
        self.process = launch("app", "--dir", self.folder, "--no-browser")
        self.address = self.process.stdout.readline().strip()
        assert self.address.startswith("http://127.0.0.1:"), self.process.communicate()
        self.origin = self.address.partition("/?")[0]
        self.client = httpx.Client(
            base_url=self.origin, follow_redirects=True, trust_env=False, timeout=60
        )
        self.client.get(self.address)

    def kill(self):
        """Its output ends only when the process of its task has ended too."""
        self.client.close()
        self.process.kill()
        assert "Traceback" not in (said := self.process.communicate(timeout=20)[1]), said

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def page(self, name=""):
        return text_of(self.client.get(f"/{name}"))

    def post(self, action, data=None, status=200, **files):
        """Submit a form, and return the text of the page that follows."""
        chosen = [(field, (path.name, path.read_bytes())) for field, path in files.items()]
        response = self.client.post(
            f"/{action}", data=data, files=chosen, headers={"Origin": self.origin}
        )
        assert response.status_code == status, text_of(response)
        return text_of(response)

    def settled(self, name=""):
        """Wait for the task to end, and return the page's text."""
        deadline = time.monotonic() + 300
        while self.client.get("/progress").status_code == 200:
            assert time.monotonic() < deadline, self.page("progress")
            time.sleep(0.05)
        return self.page(name)

    def confirm(self, name, status=200, **changes):
        """Submit a page's first form as it is filled in, but for these changes."""
        page = self.client.get(f"/{name}").text
        inputs = re.findall(r'type="(?:text|hidden)"[^>]*? name="(.*?)" value="(.*?)"', page)
        selects = re.findall(r'(?s)<select id="(.*?)".*?value="([^"]*)" selected', page)
        answers = {field: html.unescape(value) for field, value in inputs + selects}
        answers |= {field.replace("_", "-"): value for field, value in changes.items()}
        return self.post(name, answers, status)

    def prepare(self, table, **columns):
        """Go from a table to the end of its check, confirming what is suggested."""
        self.post("table", table=table)
        self.settled()
        if "Match your codes" in self.confirm("match", **columns):
            self.confirm("codes")
        return self.settled("check")

    def agree_and_start(self, **route):
        self.confirm("consent", agree="yes")
        return self.post("run", route)


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def write_plan(folder, names, *options):
    """Write a plan for these sites, making the key of each that has none yet."""
    for name in (name for name in names if not (folder / name / f"{name}.pub").exists()):
        command("keygen", name, "--dir", folder / name)
    keys = [folder / name / f"{name}.pub" for name in names]
    command("plan", *keys, *options, "--out", folder / "plan.toml")
    return folder / "plan.toml"


@contextmanager
def running(*commands):
    """Run these commands beside the block, and see that they end well after it."""
    processes = [launch(*arguments) for arguments in commands]
    try:
        yield processes
        for process in processes:
            finish(process)
    finally:
        for process in processes:
            process.kill()


@contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        try:
            context = browser.new_context(viewport={"width": 1060, "height": 640})
            context.set_default_timeout(200_000)
            yield context.new_page()
        finally:
            browser.close()
