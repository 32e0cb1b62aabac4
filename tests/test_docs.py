"""The examples in the docs run, and the package installs."""

import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from collections import defaultdict
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trustme
from lifelines import CoxPHFitter, KaplanMeierFitter

import unpooled
from consortium import NO_PROXY
from support import clinic, command, divided, result_of, saved
from unpooled.cli.main import cli
from unpooled.models.plan_file import load_plan
from unpooled.models.registry import all_options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SAID = {
    "audit": ["Recommended: --privacy mpc"],
    "evidence": ["north alone", "log loss", "odds ratio"],
    "regression": ["rate ratio", "Dispersion", "p, interaction"],
    "running": ["north.json", "south.json"],
    "scale": ["2 (visits, west)"],
    "secure": ["built-in engine"],
    "split-columns": ["on split columns", "Scored  240 shared ids"],
    "study": ["results/survival.json", "Baseline table, by party"],
    "survival": ["log-rank", "Kaplan-Meier estimates", "hazard ratio", "Baseline survival"],
    "trees": ["leaves", "AUC"],
}


def examples(page, language):
    return "\n".join(
        re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def run_shell(script, folder):
    """On loopback and on free ports. What the script leaves running is ended."""
    ports = defaultdict(free_port)
    script = re.sub(r"\b(443|8000|8470|878[67]|9094)\b", lambda port: ports[port[0]], script)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (
        (log := folder / "said.log").open("wb") as output,
        subprocess.Popen(
            ["bash", "-ec", script.replace("0.0.0.0", "127.0.0.1")],
            cwd=folder,
            env=NO_PROXY | path,
            start_new_session=True,
            stdout=output,
            stderr=subprocess.STDOUT,
        ) as shell,
    ):
        try:
            shell.wait(timeout=900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, 9)
    said = log.read_text("utf-8")
    assert shell.returncode == 0, said
    return said


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the files that the pages take for granted."""
    monkeypatch.chdir(tmp_path)
    command("demo", "--tables", tmp_path)
    (tmp_path / "visits").mkdir()
    for site in ("north", "south"):
        shutil.copy(f"{site}.csv", "visits")
    frame, random = clinic(), np.random.default_rng(0)
    trial = pd.DataFrame(
        {
            "age": frame.age,
            "drinks": random.choice([0, 2, 5, 99], 240),
            "arm": random.integers(1, 3, 240),
            "sex": random.choice(["f", "m"], 240),
            "days": random.integers(1, 900, 240),
            "died": np.where(frame.y == "ill", "yes", "no"),
        }
    )
    saved(tmp_path, *divided(trial, 3))
    Path("study.toml").write_text(examples("docs/study.md", "toml"), "utf-8")
    people = frame.assign(customer=frame.index, default=frame.y.mask(frame.index < 12))
    people[["customer", "age", "default"]].to_csv("bank.csv", index=False)
    people[["customer", "bmi"]].to_csv("insurer.csv", index=False)
    frame.rename(columns={"ward": "city"})[["age", "city", "y"]].to_csv("new.csv", index=False)
    return tmp_path


def test_no_command_stands_where_it_would_not_be_run():
    indented = [
        line
        for page in PAGES
        for line in re.sub(r"(?s)```.*?```", "", page.read_text("utf-8")).splitlines()
        if re.match(r" {4,}(unpooled|dask|flwr|flower-\w+) ", line)
    ]
    assert indented == ["    unpooled demo"]
    with_commands = {page.stem for page in PAGES if examples(page, "sh")}
    assert with_commands == {"README", "tutorial", "scoring", "export", "hub", "flower", *SAID}


def test_the_readmes_commands(tmp_path):
    said = run_shell(examples("README.md", "sh"), tmp_path)
    assert "95% interval" in said
    assert "Recommended: --privacy mpc" in said
    assert (tmp_path / "clinics/report.html").exists()


def test_the_tutorial(tmp_path):
    said = run_shell(examples("docs/tutorial.md", "sh"), tmp_path)
    assert said.count("Releases from one table add up") == 3
    runs = {"primary": "north south west", "baseline": "north-4 south-4 west-4 east"}
    for name, sites in runs.items():
        assert len({(tmp_path / site / f"{name}.json").read_bytes() for site in sites.split()}) == 1
    tables = [pd.read_csv(tmp_path / f"{site}.csv") for site in ("north", "south", "west")]
    pooled = pd.concat(tables, ignore_index=True).dropna()
    pooled = pooled.eval("drug = 1 * (arm == 'drug')").eval("died = died == 'yes'")
    report = (tmp_path / "report.html").read_text("utf-8")
    manual = (ROOT / "docs/tutorial.md").read_text("utf-8")

    def hazard_ratios(formula):
        return CoxPHFitter().fit(pooled, "days", "died", formula=formula).summary

    expected = hazard_ratios("drug + age + stage")
    found = pd.read_csv(tmp_path / "estimates.csv")
    assert found.estimate.tolist() == pytest.approx(expected.coef.tolist(), abs=1e-3)
    ratio = "{:.2f} ({:.2f} to {:.2f})".format(*expected.filter(like="exp(coef)").loc["drug"])
    assert ratio in report and ratio in manual
    assert f"Analysed: {len(pooled)} people" in report and f"{len(pooled)} were analysed" in manual

    subgroups = result_of("show", tmp_path / "north/primary.json")["subgroups"]
    assert [own["level"] for own in subgroups] == ["female", "male", "early", "late"]
    for own in subgroups:
        pooled["outside"] = 1 * (pooled[own["column"]] != own["level"])
        expected = hazard_ratios("drug * outside + age" + " + stage" * (own["column"] == "sex"))
        assert own["estimate"] == pytest.approx(expected.coef["drug"], abs=2e-3)
        assert f"{own['hazard_ratio']:.2f} (" in report[report.index("Subgroup plot") :]

    points = result_of("show", tmp_path / "north/survival.json")["curves"]
    assert len(points) == 10
    for point in points:
        arm = pooled[pooled.arm == point["group"]]
        survival = KaplanMeierFitter().fit(arm.days, arm.died).predict(point["time"])
        assert point["survival"] == pytest.approx(survival, abs=2e-3)

    for words in ("Baseline table, by Treatment", "Number at risk", "Table 7"):
        assert words in report
    assert "simulat" not in report
    assert load_plan(tmp_path / "plan.toml").fingerprint in report


def test_a_bank_and_an_insurer_get_from_two_files_to_scored_customers(tmp_path):
    said = run_shell(examples("docs/scoring.md", "sh"), tmp_path)
    assert "bank alone" in said and "Beside the label's holder alone" in said
    applicants, insured, scored = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("applicants", "insurer", "scored")
    )
    joined = applicants.merge(insured).sort_values("customer")
    assert scored.id.tolist() == joined.customer.tolist()
    exact = unpooled.load(tmp_path / "bank/model.json").predict_proba(joined)[:, 1]
    assert scored.band[np.argsort(exact)].is_monotonic_increasing and scored.band.nunique() > 4


@pytest.mark.parametrize("page", SAID)
def test_a_pages_commands(folder, page):
    if page == "secure" and find_spec("spu") is None:
        pytest.skip("SPU is not installed")
    said = run_shell(examples(f"docs/{page}.md", "sh"), folder)
    assert [words for words in SAID[page] if words not in said] == []
    exec(examples(f"docs/{page}.md", "python"), {})


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="sqlite3 is not installed")
def test_the_export_page(folder):
    command("simulate", "new.csv", "--label", "y", "--out", "model.json")
    said = run_shell(examples("docs/export.md", "sh"), folder)
    assert len(re.findall(r"(?m)^(ill|well),", said)) == 240
    exec(examples("docs/export.md", "python"), names := {})
    assert names["score"].shape == (2,)


def test_the_hub_page(folder):
    issued = trustme.CA().issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path("chain.pem")
    issued.private_key_pem.write_to_path("key.pem")
    for site in ("north", "south"):
        command("keygen", site)
    command("plan", "north.pub", "south.pub", "--label", "benign", "--out", "plan.toml")
    started = "until grep -q https:// said.log; do kill -0 $!; sleep 0.2; done"
    said = run_shell(f"{examples('docs/hub.md', 'sh').strip()} &\n{started}", folder)
    assert "https://127.0.0.1:" in said


def test_the_flower_page(tmp_path):
    """With one round in place of all, since each takes Flower many seconds."""
    script = examples("docs/flower.md", "sh").replace("--alpha 0.1", "--alpha 0.1 --max-rounds 1")
    assert "Every party has the model." in run_shell(script, tmp_path)


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples("docs/python.md", "python"), names := {})
    assert names["search"].best_score_ > 0.95


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


def test_every_command_option_and_name_is_documented():
    commands, python = (
        (ROOT / "docs" / name).read_text("utf-8") for name in ("commands.md", "python.md")
    )
    assert [
        name
        for name in [*cli.commands, *(o.flag for o in all_options().values())]
        if f"`{name}" not in commands
    ] == []
    assert [name for name in unpooled.__all__ if f"`{name}" not in python] == []


def test_the_manual_tells_nobody_to_ask_for_the_default_level():
    asking = re.compile(r'--privacy[ =]mpc|privacy="mpc"')
    assert [page.name for page in PAGES if asking.search(page.read_text("utf-8"))] == []


def test_a_built_wheel_holds_the_whole_package(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.startswith(f"unpooled-{unpooled.__version__}-")
    sources = {path.relative_to(ROOT / "src").as_posix() for path in (ROOT / "src").rglob("*.py")}
    assert sources | {"unpooled/py.typed"} <= set(zipfile.ZipFile(wheel).namelist())
