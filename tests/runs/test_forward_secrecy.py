"""What a recording of a run gives to someone who later gets every key file and state folder."""

import shutil
import struct
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke

from consortium import Consortium, Hub, finish
from support import GUARDED, clinic, divided, saved, slow
from unpooled.hub.store import Store
from unpooled.models.plan_file import load_plan
from unpooled.runs.journal import Journal
from unpooled.wire.envelope import parse_name

STUDY = """
format = "unpooled-study"
version = 2
[columns]
pulse = { kind = "number", range = [0, 300] }
bmi = { kind = "number", range = [0, 100] }
[[analysis]]
name = "fit"
model = "linear"
formula = "pulse ~ bmi"
"""
LOGISTIC = ["--label", "y", "--model", "logistic"]
FIRST_WORDS = {"knock", "welcome", "hello", "roster", "waiting", "key", "header"}
SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def opened_with(keys, recording):
    """Try every key on every envelope, as docs/wire.md lays it out, whatever its address says."""
    opened = {}
    for name, envelope in recording.items():
        end = 20 + struct.unpack_from(">H", envelope, 10)[0]
        for key in keys:
            with suppress(InvalidTag):
                info = b"UNPOOLED" + envelope[20:end]
                opened[parse_name(name)] = SUITE.decrypt(envelope[end:-64], key, info=info)
    return opened


def kinds(names):
    return {name.tag.split("-")[0] for name in names}


def key_files(group):
    return [group.identity(name).opening for name in group.members]


@contextmanager
def recorded(group):
    """Copy every envelope in the folder while the block runs, and keep the run keys aside."""
    recording, over = {}, threading.Event()

    def copy():
        for path in group.via.glob("*.envelope"):
            if path.name not in recording:
                with suppress(FileNotFoundError):
                    recording[path.name] = path.read_bytes()
        group.keep_run_keys()

    def watch():
        while not over.wait(0.01):
            copy()

    (thread := threading.Thread(target=watch)).start()
    try:
        yield recording
    finally:
        over.set()
        thread.join()
        copy()


def with_study(folder, sites):
    (folder / "study.toml").write_text(STUDY)
    files = saved(folder, *divided(clinic(), sites))
    return Consortium(folder, files, "--study", folder / "study.toml")


def results(group, name):
    return ["--out", group.folder / name / "results"]


def test_a_recording_and_all_key_files_open_no_share_of_an_online_party(tmp_path):
    """a, b and c compute, and b is killed once. d is online, and e makes one trip."""
    five = with_study(tmp_path, 5)
    with recorded(five) as recording:
        assert "sealed to the long-term keys of a and b" in " ".join(
            five.step("e", *results(five, "e")).stderr.split()
        )
        processes = {name: five.start(name, *results(five, name)) for name in "abcd"}
        five.await_row("b", "SELECT 1 FROM outbox WHERE tag = 'stream'", processes["b"])
        processes["b"].kill()
        processes["b"].communicate()
        pages = b"".join(path.read_bytes() for path in five.state("b").glob("*.journal*"))
        processes["b"] = five.start("b", *results(five, "b"))
        for process in processes.values():
            finish(process)
        five.step("e", *results(five, "e"), code=0)
    assert len({path.read_bytes() for path in tmp_path.glob("?/results/fit.json")}) == 1

    stolen = opened_with(key_files(five), recording)
    assert kinds(name for name in stolen if name.sender != "e") <= FIRST_WORDS
    assert kinds(name for name in stolen if name.sender == "e") == {"knock", "header", "shares"}
    assert {name.sender for name in map(parse_name, recording) if name.recipient == "e"} == {"a"}

    # The recording is whole: with the keys that have been erased, it gives all the rest.
    rest = opened_with(five.run_keys.values(), recording)
    assert len(stolen) + len(rest) == len(recording)
    assert {"shares", "attempt", "result", "confirm"} <= kinds(rest)
    shares = {name: share for name, share in rest.items() if name.tag == "shares-0"}
    assert {name.sender for name in shares} == set("acd")

    # Nor is a share or a stream's key in any page that a journal ever wrote to its disk.
    assert not list(tmp_path.rglob("*.secret")) and not list(five.via.glob("*.shares*"))
    pages += b"".join(path.read_bytes() for path in tmp_path.glob("?/*.state/*"))
    offers = [offer for name, offer in rest.items() if name.tag.startswith("attempt")]
    assert not any(secret[-16:] in pages for secret in [*shares.values(), *offers])


def test_the_key_files_open_no_masked_term_and_no_sum(tmp_path):
    files = saved(tmp_path, *divided(clinic(), 3))
    three = Consortium(tmp_path, files, *LOGISTIC, "--max-rounds", 2, *GUARDED)
    three.step_all()
    recording = {path.name: path.read_bytes() for path in three.via.iterdir()}
    assert {"header", "gradient", "step"} <= kinds(map(parse_name, recording))
    assert kinds(opened_with(key_files(three), recording)) == {"knock", "welcome", "key"}
    assert not list(tmp_path.rglob("*.secret"))


def test_a_site_that_waits_sends_no_share_before_the_run_keys_and_is_told_how_to(tmp_path):
    four = with_study(tmp_path, 4)
    said = finish(four.start("d", *results(four, "d"), "--timeout", 0.5), 3)
    assert "without forward secrecy, pass --no-wait" in " ".join(said.split())
    assert not list(four.via.glob("*.shares*"))
    four.step("d", *results(four, "d"))
    assert {path.name[3] for path in four.via.glob("*.shares*")} == set("abc")


@slow
def test_a_hub_holds_no_share_once_the_run_has_finished(tmp_path):
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *LOGISTIC, helper=True)
    with Hub(two, tls=False) as hub:
        two.run()
    with closing(Store(hub.folder, 10**9, float("inf"))) as store:
        listings = [store.listing(load_plan(two.plan).digest, name, 0) for name in two.members]
    held = kinds(parse_name(entry.name) for listing in listings for entry in listing.envelopes)
    assert "knock" in held and "shares" not in held


@pytest.fixture
def two(tmp_path):
    files = saved(tmp_path, *divided(clinic(), 2))
    group = Consortium(tmp_path, files, *LOGISTIC, "--max-rounds", 2, *GUARDED)
    for name in "abab":
        group.step(name)
    return group


@pytest.mark.parametrize("left", [None, b"", bytes(64), bytes(range(64))])
def test_a_run_whose_secret_is_lost_is_refused_with_a_cure_that_works(two, left):
    (secret,) = two.state("b").glob("*.secret")
    secret.unlink() if left is None else secret.write_bytes(left)
    assert "each with a new --state" in " ".join(two.step("b", code=2).stderr.split())
    two.forget()
    two.step_all()
    two.assert_equals_simulation()


def test_a_secret_is_overwritten_even_if_its_process_died_as_the_run_ended(two, tmp_path):
    (secret,) = two.state("b").glob("*.secret")
    assert not secret.stat().st_mode & 0o077
    shutil.copy(secret, tmp_path / "copy")
    two.step_all()
    secret.hardlink_to(tmp_path / "copy")  # a second name shows what becomes of the same blocks
    two.step("b", code=0)
    assert not secret.exists()
    assert (tmp_path / "copy").read_bytes() == bytes(64)


def test_a_failed_run_erases_its_secret_too(tmp_path):
    frames = divided(clinic(), 2)
    files = saved(tmp_path, frames[0], frames[1].assign(smoker=1))
    group = Consortium(tmp_path, files, *LOGISTIC, *GUARDED)
    while group.step("a", code=(75, 2, 3)).exit_code == 75:
        group.step("b", code=(75, 2))
    with closing(Journal(group.state("a") / "run-0001.journal")) as journal:
        assert (journal.fact("ended"), journal.secret_path.exists()) == ("failed", False)
