"""A name on a transport never holds two envelopes."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from consortium import Consortium, Hub
from support import clinic, divided, saved
from unpooled.models.plan_file import load_plan
from unpooled.transports.base import SlotTaken
from unpooled.transports.folder import FolderTransport


@pytest.fixture
def two(tmp_path):
    return Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), "--label", "y")


def folder(two, name):
    return FolderTransport(two.via, name, load_plan(two.plan))


@pytest.mark.parametrize("size", [10, 1_500_000])
@pytest.mark.parametrize("via", ["folder", "folder without links", "hub"])
def test_a_second_envelope_is_refused_and_so_is_all_after_it(two, via, size, monkeypatch):
    def no_link(*_):
        raise OSError(errno.EPERM, "no links here")

    with ExitStack() as stack:
        if via == "hub":
            stack.enter_context(Hub(two, tls=False))
            a, b = (stack.enter_context(closing(two.transport(name))) for name in "ab")
        else:
            a, b = folder(two, "a"), folder(two, "b")
        if via == "folder without links":
            monkeypatch.setattr(os, "link", no_link)
        a.put([first := two.envelope(bytes(size))] * 2)
        with pytest.raises(SlotTaken, match="new run"):
            a.put([two.envelope(bytes(size)), two.envelope(tag="later")])
        assert [(arrival.name, arrival.read()) for arrival in b.arrivals(0)] == [first]


def test_a_file_that_is_not_that_slots_envelope_is_replaced(two):
    a, (name, content) = folder(two, "a"), two.envelope()
    misplaced, forged = two.envelope(tag="u")[1], two.envelope(signer="b")[1]
    for held in (b"", content[:-9], bytes(len(content)), content + b"x", misplaced, forged):
        (two.via / name).write_bytes(held)
        a.put([(name, content)])
        assert [path.read_bytes() for path in two.via.iterdir()] == [content]


def test_of_writers_that_race_for_a_name_one_wins(two):
    def put(envelope):
        try:
            folder(two, "a").put([envelope])
        except SlotTaken:
            return None
        return envelope

    with ThreadPoolExecutor(4) as pool:
        for tag in "tuvwx":
            baselines = [two.envelope(tag=tag) for _ in range(4)]
            ((name, content),) = filter(None, pool.map(put, baselines))
            assert (two.via / name).read_bytes() == content
