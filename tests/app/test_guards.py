"""The page refuses strangers and wrong files, and keeps what it has."""

import http.client
import re
import shutil
import subprocess
import sys
import zipfile

import httpx
import pytest

from app_driver import STUDY, App, text_of, trial, write_plan
from consortium import finish, launch
from support import SAMPLES, command, error_of
from unpooled.app.actions import ACTIONS
from unpooled.app.record import VERSION, load_record
from unpooled.errors import InputError

MARKUP = "<img src=x onerror=alert(1)>"
PAGES = ["key", "plan", "table", "match", "codes", "check", "consent", "log"]


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    """A site that has come as far as the consent, with markup in its plan and its table."""
    folder = tmp_path_factory.mktemp("guards")
    study = STUDY.replace("Treatment and", MARKUP).replace("Age", MARKUP)
    (folder / "study.toml").write_text(study)
    plan = write_plan(folder, "abc", "--study", folder / "study.toml")
    frame = trial().replace({"female": f"female{MARKUP}\u202e"}).assign(**{MARKUP: "{{ 7*7 }}"})
    frame.to_csv(folder / "a.csv", index=False)
    with App(folder / "a") as app:
        app.post("plan", plan=plan)
        app.post("table", table=folder / "a.csv")
        app.settled()
        app.confirm("match")
        assert "Say what" in app.confirm("codes", status=400)
        app.confirm("codes", of_1_0="0")
        assert "Your table is ready" in app.settled("check")
        yield app


def test_a_request_without_the_token_or_from_elsewhere_is_refused(ready):
    before = (ready.folder / "app.json").read_bytes()
    paths = ["/", "/static/app.css", "/progress", "/files/a.pub", "/?token=guess", "/?token=é"]
    with httpx.Client(base_url=ready.origin, trust_env=False) as stranger:
        assert {stranger.get(path).status_code for path in [*paths, "/log"]} == {403}
        posted = {stranger.post(f"/{a}", headers={"Origin": ready.origin}) for a in ACTIONS}
        assert {response.status_code for response in posted} == {403}
        assert stranger.get(ready.address, headers={"Host": "example.org"}).status_code == 403
    port = ready.origin.rpartition(":")[2]
    for host in ("example.org", f"example.org:{port}", "127.0.0.1:1"):
        assert ready.client.get("/key", headers={"Host": host}).status_code == 403
    for origin in ("https://example.org", "null", "http://127.0.0.1:1"):
        assert ready.client.get("/key", headers={"Origin": origin}).status_code == 403
        assert ready.client.post("/check", headers={"Origin": origin}).status_code == 403
    assert ready.client.post("/check").status_code == 403
    assert (ready.folder / "app.json").read_bytes() == before


def test_it_serves_no_key_and_no_file_but_its_own(ready):
    (ready.folder / "run-1/model.json").write_text("not a result of this run")
    names = ["a.key", "..%2Fa.key", "%2E%2E/a.key", "plan.toml", "model.json", "..%2Fapp.json"]
    paths = [f"/{place}/{name}" for place in ("files", "static", "carry") for name in names]
    paths += [
        "/a.key",
        "/report",
        "/static/..%2Ftemplates%2Fbase.html",
        f"/files/{ready.folder}/a.key",
    ]
    assert {ready.client.get(path).status_code for path in paths} == {404}
    assert ready.client.get("/files/a.pub").content == (ready.folder / "a.pub").read_bytes()
    secret = (ready.folder / "a.key").read_text().split('key = "')[1][:40]
    for action in ("table", "plan", "mapping"):
        said = ready.post(action, status=400, **{action: ready.folder / "a.key"})
        assert "a.key is a private key" in said and secret not in said


def test_cells_and_the_plans_text_stay_text_and_nothing_comes_from_the_network(ready):
    responses = {name: ready.client.get(f"/{name}") for name in PAGES}
    for name, response in responses.items():
        assert response.url.path == f"/{name}"
        assert "<img" not in response.text and "\u202e" not in response.text
        assert all(
            re.match("/[a-z]|#", url) for url in re.findall(r' (?:src|href)="(.*?)"', response.text)
        )
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert all(MARKUP in text_of(responses[name]) for name in PAGES[1:5])
    assert "{{ 7*7 }}" in text_of(responses["table"])


def test_the_consent_is_the_terminals(ready):
    home = ready.folder
    own = ["--key", home / "a.key", "--data", home.parent / "a.csv", "--via", home / "mail"]
    own += ["--mapping", home / "run-1/mapping.toml", "--out", home / "results"]
    terms = command("join", home / "run-1/plan.toml", *own, "--terms").stdout
    page = ready.page("consent").replace(" (it is printed too while it is open)", "")
    assert " ".join(terms.split()) in page


def test_nothing_starts_without_consent_to_what_was_shown(ready):
    assert "Tick the box" in ready.confirm("consent", status=400)
    assert "has changed" in ready.confirm("consent", status=400, agree="yes", shown="older")
    assert "Who learns what" in ready.post("run", {"way": "folder", "folder": str(ready.folder)})
    assert not list(ready.folder.glob("*.state"))


def test_a_wrong_or_oversized_file_leaves_the_earlier_steps_standing(ready, tmp_path):
    before = {name: ready.page(name) for name in ("plan", "codes", "check", "consent")}
    (pdf := tmp_path / "letter.pdf").write_bytes(b"%PDF-1.7\n" + bytes(range(256)))
    assert "letter.pdf is not a plan" in ready.post("plan", status=400, plan=pdf)
    assert "No file was chosen" in ready.post("plan", status=400)
    foreign = write_plan(tmp_path, "abc", "--label", "died")
    assert "Your key is not in this plan" in ready.post("plan", status=400, plan=foreign)
    assert "plan.toml is not a mapping" in ready.post("mapping", status=400, mapping=foreign)
    assert "must be a number" in ready.post("table", {"header_line": "x"}, status=400)
    assert "another tab" in ready.confirm("match", status=400, inputs="older")
    assert 'You chose "age" for' in ready.confirm("match", status=400, column_3="0")
    assert '"7,5" is not a number' in ready.confirm("codes", status=400, of_0_times="7,5")
    ready.post("table", table=pdf)
    said = ready.settled("table")
    assert "Your table letter.pdf" in said and "a.csv has 150 rows" in said
    assert [path.name for path in ready.folder.glob("uploaded/*/*")] == ["a.csv"]
    for action, size, limit in (("plan", 2**27, "64 MiB"), ("table", 2**33, "4 GiB")):
        connection = http.client.HTTPConnection(ready.origin.removeprefix("http://"))
        cookie = "; ".join(map("=".join, ready.client.cookies.items()))
        headers = {"Origin": ready.origin, "Cookie": cookie, "Content-Length": str(size)}
        connection.request("POST", f"/{action}", headers=headers)
        response = connection.getresponse()
        assert response.status == 413 and f"over {limit}" in response.read().decode()
        connection.close()
    assert {name: ready.page(name) for name in before} == before


def test_a_second_start_leads_to_the_running_app(ready):
    assert ready.address in finish(launch("app", "--dir", ready.folder, "--no-browser"))


def test_a_folder_or_port_that_cannot_serve_is_explained(ready, tmp_path):
    port = ready.origin.rpartition(":")[2]
    assert "Leave --port out" in error_of("app", "--dir", tmp_path, "--port", port)
    for name in "ab":
        command("keygen", name, "--dir", tmp_path)
    assert "serves one site" in error_of("app", "--dir", tmp_path)


def test_the_wheel_holds_the_templates_and_static_files(tmp_path):
    root = SAMPLES.parents[1]
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, root]
    subprocess.run(build, check=True, capture_output=True)
    files = [*root.glob("src/unpooled/app/templates/*"), *root.glob("src/unpooled/app/static/*")]
    held = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert files and {path.relative_to(root / "src").as_posix() for path in files} <= held


def test_a_stored_record_opens_and_a_newer_or_damaged_one_is_explained(tmp_path):
    path = shutil.copy(SAMPLES / "app/app-v1.json", tmp_path / "app.json")
    record = load_record(path)
    assert record.finished and record.sources["age"] == "Alter" and record.survey.rows == 150
    assert "Who learns what" in record.check.consent.text()
    path.write_text(path.read_text().replace('"version": 1', f'"version": {VERSION + 1}'))
    with pytest.raises(InputError, match="Upgrade"):
        load_record(path)
    path.write_text("{")
    with pytest.raises(InputError, match="Move it away"):
        load_record(path)
