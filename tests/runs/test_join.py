import json
import os
import random
import shutil
import stat
from pathlib import Path

import pytest

import support
import unpooled
from consortium import Consortium, Hub, finish
from support import (
    EVERY_WAY,
    GUARDED,
    HEART_STUDY,
    clinic,
    command,
    divided,
    error_of,
    result_of,
    saved,
    way,
)
from unpooled.models.plan_file import load_plan
from unpooled.runs.journal import Journal, journal_paths, locked
from unpooled.wire.envelope import MAX_BYTES
from unpooled.wire.keys import load_identity

STUDY = ["--label", "y", "--model", "logistic", "--max-rounds", 4, *GUARDED]
DP = [
    *(
        "--label",
        "y",
        "--privacy",
        "dp",
        "--dp-epsilon",
        1,
        "--max-rounds",
        3,
        "--levels",
        "y=ill,well",
    ),
    *("--features", "age", "--bounds", "age=20:90"),
]
HEART_BOUNDS = [
    "--features",
    "age,cp,oldpeak",
    "--bounds",
    "age=20:80",
    "--levels",
    "cp=1,2,3,4",
    "--bounds",
    "oldpeak=-3:7",
]


@pytest.fixture
def three(tmp_path):
    return Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 3)), *STUDY)


def heart_study(model, solver):
    if model in ("svr", "elastic-net"):
        return [*HEART_STUDY[:4], *way(model, solver)]
    return [*HEART_STUDY, *way(model, solver), *["--components", 64] * (model == "one-class")]


def carry_by_hand(consortium):
    """Each party has a folder of its own, and only the files that it lists are moved."""
    left = list(consortium.files)
    folders = {name: consortium.folder / name / "post" for name in left}
    for folder in folders.values():
        folder.mkdir()
    while left:
        for name in list(left):
            result = consortium.step(name, "--via", folders[name], "--json", code=(0, 75))
            for recipient, paths in json.loads(result.stdout)["outgoing"].items():
                for path in map(Path, paths):
                    path.replace(folders[recipient] / path.name)
            left = [other for other in left if other != name or result.exit_code]


@pytest.mark.parametrize("how", ["folder", "hub", "by hand"])
@pytest.mark.parametrize(("model", "solver"), [*EVERY_WAY, ("svm", "dp")])
def test_the_heart_hospitals_get_simulates_model(data_dir, tmp_path, how, model, solver):
    quick = [("svm", "lbfgs", "hub"), ("svm", "dp", "by hand"), ("svr", "pegasos", "by hand")]
    if (model, solver, how) not in quick and not support.SLOW:
        pytest.skip("UNPOOLED_SLOW_TESTS runs every model over every transport")
    study = [*heart_study(model, None if solver == "dp" else solver), *GUARDED]
    if solver == "dp":
        study += ["--privacy", "dp", "--dp-epsilon", 2, *HEART_BOUNDS]
    limit = ["--max-rounds", 5] * (how == "by hand")
    consortium = Consortium(tmp_path, support.heart_files(data_dir), *study, *limit)
    if how == "hub":
        with Hub(consortium):
            consortium.run()
    else:
        consortium.run() if how == "folder" else carry_by_hand(consortium)
    if solver == "dp":
        assert json.loads(consortium.model())["training"]["dp"]["epsilon"] == 2
    else:
        consortium.assert_equals_simulation()


def test_validation_and_intervals_run_from_a_journal(tmp_path):
    study = [
        "--label",
        "y",
        "--model",
        "logistic",
        "--holdout",
        0.3,
        "--intervals",
        "--positive",
        "well",
        *GUARDED,
    ]
    consortium = Consortium(tmp_path, saved(tmp_path, *divided(clinic(600), 2)), *study)
    assert "own held-out rows" in consortium.step_all("--report", tmp_path / "report.html")
    consortium.assert_equals_simulation()
    joined, simulated = (
        result_of("show", tmp_path / path) for path in ("a/model.json", "simulated.json")
    )
    assert (joined["holdout"], joined["intervals"]) == (
        simulated["holdout"],
        simulated["intervals"],
    )
    assert "the Hessian" in (tmp_path / "report.html").read_text()


def test_join_in_python_takes_a_frame(three):
    others = [three.start(name) for name in "ac"]
    frame = divided(clinic(), 3)[1]
    fitted = unpooled.join(
        three.plan,
        key=three.folder / "b/b.key",
        data=frame,
        via=three.via,
        out=three.folder / "b/model.json",
        timeout=100,
    )
    for process in others:
        finish(process)
    three.assert_equals_simulation()
    assert set(fitted.predict(frame)) == {"ill", "well"}


def test_it_shows_what_will_leave_and_asks_once(three):
    arguments = [a for a in three.arguments("a", "--no-wait") if a != "--yes"]
    refused = command(*arguments, answer="list\nn\n", code=2).stderr
    assert "the loss and its gradient" in refused
    assert all(member.fingerprint in refused for member in load_plan(three.plan).members)
    assert not list(three.via.iterdir())
    assert "Take part?" in command(*arguments, answer="y\n", code=75).stderr
    again = command(*arguments, code=75)
    assert "Take part?" not in again.stderr
    assert "Carry to b:" in again.stdout
    assert "Waiting for b, c." in again.stdout


def test_duplicated_reordered_delayed_and_truncated_envelopes_change_nothing(three):
    chance, known, withheld = random.Random(0), set(), {}

    def meddle():
        for path in [path for path in withheld if chance.random() < 0.5]:
            path.write_bytes(withheld.pop(path))
        for path in sorted(set(three.via.iterdir()) - known):
            content, copy = path.read_bytes(), path.with_name(f"{path.stem} (1).envelope")
            known.update([path, copy])
            copy.write_bytes(content)
            withheld[path], cut = content, chance.randrange(len(content) - 16)
            path.write_bytes(
                chance.choice([content[:cut], content[:cut].ljust(len(content), b"\0")])
            )

    three.step_all(between=meddle)
    three.assert_equals_simulation()


def test_bad_envelopes_are_rejected_and_reported(three, tmp_path):
    three.step_all()
    (old,) = [path.read_bytes() for path in three.via.glob("to-a.from-b.*.key.envelope")]
    three.forget()
    for name in "bca":
        three.step(name)
    before = set(three.via.iterdir())
    three.step("b")
    fresh = {
        path.name.split(".")[0]: path
        for path in set(three.via.iterdir()) - before
        if ".key." in path.name
    }
    path, good = fresh["to-a"], fresh["to-a"].read_bytes()
    stranger = load_identity(three.folder / "c/c.key").signing.sign(good[:-64])
    for content, reason in [
        (good[:-80] + bytes([good[-80] ^ 1]) + good[-79:], "it was altered"),
        (good[:-64] + stranger, "not signed by b"),
        (old, "replayed from another run"),
        (fresh["to-c"].read_bytes(), "it is meant for c"),
        (good + b"more", "longer than it says"),
        (good[:50], "arrived only in part"),
        (None, "over 512 MiB"),
    ]:
        path.write_bytes(content) if content else os.truncate(path, MAX_BYTES + 1)
        result = three.step("a")
        assert reason in result.stderr
        assert "Waiting for b, c" in result.stdout
    three.step_all()
    three.assert_equals_simulation()


def test_a_second_run_has_new_masks_and_a_warning(three):
    assert "add up" not in three.step_all()
    assert "had already finished" in three.step("b", code=0).stderr
    three.forget()
    assert "b.csv has been in 1 earlier run. Releases from one table add up" in three.step_all()
    three.assert_equals_simulation()
    terms = [three.opened(path) for path in three.via.glob("to-a.from-b.*.means.envelope")]
    assert len({address.run for address, _ in terms}) == len({term for _, term in terms}) == 2


def test_a_changed_file_plan_or_option_and_a_second_process_are_refused(three):
    three.step("a")
    original = three.files["a"].read_text()
    three.files["a"].write_text(original.replace("east", "west", 1))
    assert "a.csv has changed" in three.step("a", code=2).stderr
    three.files["a"].write_text(original)
    assert "other options for reading" in three.step("a", "--missing-values", 40, code=2).stderr
    three.write_plan(*STUDY, "--alpha", 0.5)
    assert "The plan has changed" in three.step("a", code=2).stderr
    three.write_plan(*STUDY)
    three.plan.write_bytes(b"# reviewed\r\n" + three.plan.read_bytes().replace(b"\n", b"\r\n"))
    with locked(three.state("a")):
        assert "Another process is using" in finish(three.start("a"), 2)
    assert "is the state of a" in three.step("b", "--state", three.state("a"), code=2).stderr
    three.step_all()
    three.assert_equals_simulation()


def test_keys_journals_and_ledgers_are_private(three):
    three.step_all()
    home = three.folder / "a"
    private = [home / "a.key", home / "a.ledger", three.state("a"), *three.state("a").iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in private] == [0] * len(private)
    assert "never replaced" in error_of("keygen", "a", "--dir", home)
    journal = Journal(*journal_paths(three.state("a")))
    assert journal.recorded(0, "secret") is None
    journal.close()


def test_the_ledger_adds_up_runs_and_keeps_to_the_cap(tmp_path):
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *DP)
    two.step_all("--dp-cap", 2.5)
    two.forget()
    assert "come to epsilon 2, delta 2e-05" in two.step_all()
    two.forget()
    two.files["a"] = Path(shutil.copy(two.files["a"], tmp_path / "renamed.csv"))
    two.files["b"].write_text(two.files["b"].read_text() + "50,20,east,70,ill\n")
    for name in "ab":
        assert "has spent epsilon 2 of its cap of 2.5" in two.step(name, code=4).stderr
    two.step("a", "--dp-cap", 3, code=3)
    two.step("b", "--dp-cap", 3)
    assert "come to epsilon 3" in two.step_all()


def test_the_log_accounts_for_every_envelope(three):
    three.step_all()
    (run,) = result_of("log", three.state("b"))["runs"]
    assert {e["name"]: e["size"] for e in run["envelopes"]} == {
        p.name: p.stat().st_size for p in three.via.glob("*.from-b.*")
    }
    said = " ".join(command("log", three.state("b")).stdout.split())
    assert "To a, 4 times in rounds 1 to 4: the loss and its gradient, masked" in said
    assert "ward: east, north, west" in said
    assert "holds no journal" in error_of("log", three.folder)


def test_bad_keys_and_plans_are_named(three):
    a, b = (three.folder / name / name for name in "ab")
    assert "is a private key, not a public key" in error_of("plan", f"{a}.key", f"{b}.pub")
    assert "share a name or a key" in error_of("plan", f"{a}.pub", f"{a}.pub")
    assert "2 to 256 parties" in error_of("plan", f"{a}.pub")
    assert "cannot be a party's name" in error_of("keygen", "../up")
    command("keygen", "a", "--dir", three.folder / "other")
    assert (
        "is not in the plan"
        in three.step("a", "--key", three.folder / "other/a.key", code=2).stderr
    )
    assert "must start with https://" in three.step("a", "--via", "ftp://127.0.0.1", code=2).stderr
    text = three.plan.read_text()
    for old, new, message in [
        ("alpha =", "alfa =", 'no option "alfa"'),
        ("version = 3", "version = 9", "Upgrade"),
        ("[study]", "[study", "damaged at line"),
    ]:
        three.plan.write_text(text.replace(old, new))
        assert message in three.step("a", code=2).stderr


def test_a_plan_keeps_any_text(three):
    odd = 'é "q" \\ # \x7f 😀'
    three.write_plan(
        "--label",
        odd,
        "--levels",
        f"{odd}=a,b",
        "--bounds",
        "x.y=1:2",
        "--alpha",
        "1,0.1",
        "--cv",
        3,
    )
    study = load_plan(three.plan).study
    assert (study.label, study.levels, study.bounds, study.alphas) == (
        odd,
        {odd: ("a", "b")},
        {"x.y": (1, 2)},
        (1, 0.1),
    )
    assert "no column" in command("check", three.files["a"], "--plan", three.plan, code=2).stdout
