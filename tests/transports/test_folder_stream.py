"""The live stream over a folder: its files, half-written or altered, and their clearing away."""

import os
import random
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from unpooled import PeerError
from unpooled.transports import folder_stream
from unpooled.transports.folder_stream import FolderStream, clear_streams
from unpooled.transports.stream import Session

KEYS = {pair: os.urandom(32) for pair in ("ab", "ba")}


@pytest.fixture
def end():
    def opened(name, folder):
        folder.mkdir(exist_ok=True)
        peer = "ab".replace(name, "")
        keys = {peer: (KEYS[name + peer], KEYS[peer + name])}
        session = Session("run", "session", name, ("a", "b"), keys)
        return stack.enter_context(closing(FolderStream(session, folder)))

    with ExitStack() as stack:
        yield opened


def written_by_a(end, folder, message):
    a = end("a", folder)
    a.send("b", message)
    a.finish()
    a.close()
    (path,) = folder.iterdir()
    return path.name, path.read_bytes()


def test_two_that_flood_each_other_get_all_in_order_and_keep_few_files(end, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_stream, "FILE_BYTES", 2**16)
    chance, counts = random.Random(0), []
    sizes = [0, 2**18, *(int(2 ** chance.uniform(0, 20)) for _ in range(150))]
    messages = [chance.randbytes(size) for size in sizes]
    a, b = end("a", tmp_path), end("b", tmp_path)

    def flood(stream, peer):
        for message in messages:
            stream.send(peer, message)
            counts.append(len(list(tmp_path.glob(f"*from-{stream.name}.*"))))
        return [stream.receive(peer) for _ in messages]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(flood, (a, b), "ba")) == [messages, messages]
    assert max(counts) <= folder_stream.FILES_IN_FLIGHT + 2
    a.close()
    b.close()
    assert not list(tmp_path.iterdir())


def test_a_sender_waits_for_a_reader_that_is_not_there(end, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_stream, "FILE_BYTES", 2**16)
    a, message = end("a", tmp_path), os.urandom(2**23)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(a.send, "b", message)
        while len(list(tmp_path.iterdir())) <= folder_stream.FILES_IN_FLIGHT:
            time.sleep(0.01)
        assert a.missing == ["b"] and not sending.done()
        assert end("b", tmp_path).receive("a") == message


def test_a_file_that_is_short_or_has_holes_counts_as_not_yet_written(end, tmp_path):
    name, content = written_by_a(end, tmp_path / "one", message := os.urandom(5000))
    assert message[:16] not in content
    b = end("b", tmp_path / "two")
    with (tmp_path / "two" / name).open("wb", 0) as file:
        holed = content[:2000] + bytes(100) + content[2100:]
        for state in (content[:5], content[:900], content[:900].ljust(len(content), b"\0"), holed):
            file.write(state)
            file.seek(0)
            time.sleep(0.1)
            assert b.failure is None
        file.write(content)
    assert b.receive("a") == message
    with pytest.raises(PeerError, match="a left"):
        b.receive("a")
    clear_streams(tmp_path / "one", "run", "a")
    assert not list((tmp_path / "one").iterdir())


@pytest.mark.parametrize("fault", ["altered", "repeated"])
def test_a_frame_that_was_tampered_with_ends_the_stream(end, tmp_path, fault):
    name, content = written_by_a(end, tmp_path / "one", b"hello")
    first = content[4 : 12 + int.from_bytes(content[4:8])]
    if fault == "altered":
        first = first[:-1] + bytes([first[-1] ^ 1])
    b = end("b", tmp_path / "two")
    (tmp_path / "two" / name).write_bytes((zlib.crc32(first).to_bytes(4) + first) * 2)
    with pytest.raises(PeerError, match="altered"):
        b.receive("a"), b.receive("a")


def test_a_write_that_fails_half_way_is_made_again(end, tmp_path):
    resource = pytest.importorskip("resource")
    a, b, message = end("a", tmp_path), end("b", tmp_path), os.urandom(2**23)
    limits, most = resource.getrlimit(resource.RLIMIT_FSIZE), 2**22 + 1000
    with ThreadPoolExecutor() as pool:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, limits[1]))
        try:
            sending = pool.submit(a.send, "b", message)
            while not any(path.stat().st_size == most for path in tmp_path.iterdir()):
                time.sleep(0.001)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sending.result()
    assert b.receive("a") == message


def test_a_write_that_keeps_failing_ends_the_stream_with_its_cause(end, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_stream, "_RETRY_PAUSES", (0.001,) * 3)
    a = end("a", tmp_path / "mail")
    (tmp_path / "mail").rename(tmp_path / "unmounted")
    with pytest.raises(PeerError, match=r"Cannot write to .*mail: "):
        a.send("b", b"hello"), a.receive("b")
