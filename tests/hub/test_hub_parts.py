"""Large envelopes go in parts, so that a hub works behind a proxy with its stock limits."""

import hashlib
import os
import shutil
from contextlib import closing

import httpx
import msgspec
import numpy as np
import pandas as pd
import psutil
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import unpooled
from consortium import Consortium, Hub
from proxies import Relay, needs_nginx, nginx
from support import clinic, divided, error_of, saved, slow
from unpooled import PeerError
from unpooled.models.plan_file import load_plan
from unpooled.transports.base import Unreachable

PART = 2**19


@pytest.fixture
def two(tmp_path):
    return Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), "--label", "y")


def request(two, party, route, body=None):
    """A request as docs/hub.md describes it, with nothing of the client but its login."""
    with closing(two.transport(party)) as transport:
        headers = transport.credentials()
    url = f"{two.via}/v1/plans/{load_plan(two.plan).digest.hex()}/{route}"
    content = None if body is None else msgspec.msgpack.encode(body)
    method = "GET" if body is None else "POST"
    return httpx.request(method, url, content=content, headers=headers, trust_env=False)


def send_part(two, envelope, offset, party="a", **changes):
    name, whole = envelope
    part = {"name": name, "digest": hashlib.sha256(whole).digest(), "size": len(whole)}
    part |= {"offset": offset, "content": whole[offset : offset + PART], **changes}
    answer = request(two, party, "parts", part)
    return msgspec.msgpack.decode(answer.content) if answer.is_success else answer.text


def received(two):
    with closing(two.transport("b")) as b:
        return [(arrival.name, arrival.read()) for arrival in b.arrivals(0)]


def test_an_upload_is_safe_to_repeat_and_outlasts_the_hub(two):
    large = two.envelope(os.urandom(10 * PART))
    with Hub(two, tls=False) as hub:
        for offset, held in [(0, 1), (0, 1), (5, 1), (1, 2), (0, 2), (2, 3), (3, 4)]:
            assert send_part(two, large, offset * PART) == held * PART
        assert received(two) == []
        hub.kill()
        hub.start()
        with Relay(hub.port) as link:
            two.via = f"http://127.0.0.1:{link.port}"
            with closing(two.transport("a")) as a:
                a.put([large])
                a.put([large])
            assert 6 * PART < link.uploaded < 7 * PART
            assert received(two) == [large]
    assert not list((hub.folder / "uploads").iterdir())


def test_the_routes_for_whole_envelopes_and_for_parts_serve_each_other(two):
    whole, parted = (two.envelope(os.urandom(5_000_000), tag) for tag in "tu")
    with Hub(two, tls=False), closing(two.transport("a")) as a:
        assert request(two, "a", "envelopes", [whole[1]]).status_code == 200
        a.put([parted])
        assert received(two) == [whole, parted]
        assert request(two, "b", f"envelopes/{parted[0]}").content == parted[1]
        for route in (f"envelopes/{parted[0]}", f"parts/{parted[0]}/0"):
            assert request(two, "a", route).content == b""


def test_parts_are_checked_as_a_whole_envelope_is(two):
    small = two.envelope()
    with Hub(two, "--max-size", "2MB", tls=False) as hub, closing(two.transport("a")) as a:
        assert "another party's" in send_part(two, small, 0, party="b")
        assert "not signed by a" in send_part(two, two.envelope(signer="b"), 0)
        assert "not its address" in send_part(two, small, 0, name=two.envelope(tag="u")[0])
        assert "malformed" in send_part(two, small, 0, size=5)
        assert "--max-size" in send_part(two, small, 0, size=2_000_001)
        large = two.envelope(os.urandom(3 * PART))
        assert send_part(two, large, 0, content=bytes(PART)) == PART  # as after a power cut
        with pytest.raises(Unreachable, match="lost the start"):
            a.put([large])
        a.put([large])
        assert received(two) == [large]
    assert not list((hub.folder / "uploads").iterdir())


def test_unfinished_uploads_stay_within_the_storage_and_do_not_block_it(two):
    with Hub(two, "--max-storage", "4MB", "--max-rate", 20, tls=False) as hub:
        for tag in "pqrstuvwx":
            assert send_part(two, two.envelope(bytes(3 * PART), tag), 0) == PART
            assert len(list((hub.folder / "uploads").iterdir())) <= 2
        with closing(two.transport("a")) as a:
            a.put([large := two.envelope(bytes(3_000_000), "y")])
            with pytest.raises(Unreachable, match="--max-storage"):
                a.put([two.envelope(bytes(3_000_000), "z")])
        assert received(two) == [large]


def test_a_low_rate_slows_an_upload_and_does_not_stop_it(two):
    with Hub(two, "--max-rate", 3, tls=False), closing(two.transport("a")) as a:
        a.put([large := two.envelope(bytes(4 * PART))])
        assert received(two) == [large]


@pytest.mark.skipif(not psutil.LINUX, reason="reads the peak from /proc")
def test_the_hub_holds_one_copy_of_an_envelope_at_most(two):
    def peak():
        with open(f"/proc/{hub.process.pid}/status") as status:  # noqa: PTH123
            return 1024 * int(status.read().split("VmHWM:")[1].split()[0])

    with Hub(two, tls=False) as hub, closing(two.transport("a")) as a:
        before = peak()
        a.put([large := two.envelope(bytes(60_000_000))])
        assert received(two) == [large]
        assert peak() - before < 90_000_000


@pytest.mark.parametrize(
    "option",
    [
        *[(flag, value) for flag in ("--max-rate", "--keep-days") for value in ("nan", 0, -1)],
        *[(flag, value) for flag in ("--max-size", "--max-storage") for value in (0, "0.1", "inf")],
        ("--port", 70000),
    ],
    ids=str,
)
def test_a_senseless_limit_is_refused_before_anything_is_made(tmp_path, option):
    assert option[0] in error_of("hub", "--dir", tmp_path / "hub", *option)
    assert not (tmp_path / "hub").exists()


def test_boundless_limits_work(two):
    huge = "9" * 400 + "TB"
    limits = ["--max-rate", "inf", "--keep-days", "inf", "--max-size", huge, "--max-storage", huge]
    with Hub(two, *limits, tls=False) as hub, closing(two.transport("a")) as a:
        a.put([large := two.envelope(bytes(2 * PART))])
        hub.kill()
        hub.start()
        assert received(two) == [large]


@needs_nginx
def test_three_hundred_columns_with_intervals_pass_stock_nginx(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 300)).round(3)
    y = random.random(len(X)) < 1 / (1 + np.exp(X[:, 1] - X[:, 0]))
    files = saved(tmp_path, *divided(pd.DataFrame(X).add_prefix("x").assign(y=y), 2))
    study = ["--label", "y", "--model", "logistic", "--alpha", 0, "--intervals"]
    two = Consortium(tmp_path, files, *study, "--privacy", "basic")
    with Hub(two, tls=False) as hub, nginx(two, hub) as log:
        two.run()
    two.model()
    assert log.read_text().count("/parts HTTP") > 3
    pooled = sm.Logit(y, sm.add_constant(X)).fit(disp=False).conf_int()[1]
    (first,) = (
        i for i in unpooled.load(tmp_path / "a/model.json").intervals_ if "x0" in i.values()
    )
    assert [first["low"], first["high"]] == pytest.approx(pooled, rel=1e-3)


@slow
@needs_nginx
def test_a_million_weights_pass_stock_nginx(tmp_path):
    files = [str(tmp_path / name) for name in ("first", "second")]
    for seed, path in enumerate(files):
        X = sparse.random_array((200, 1_000_000), density=1e-4, rng=seed, format="lil")
        X[0, -1] = 1
        dump_svmlight_file(sparse.csr_matrix(X), np.arange(200) % 2, path, zero_based=False)
    two = Consortium(tmp_path, files, "--privacy", "basic", "--max-rounds", 2)
    with Hub(two, tls=False) as hub, nginx(two, hub):
        two.run()
    two.assert_equals_simulation()
    assert unpooled.load(tmp_path / "a/model.json").coef_.size == 1_000_000


@needs_nginx
def test_a_proxys_own_pages_become_messages(two):
    cases = [
        ("client_max_body_size 1k;", PeerError, "413 .*client_max_body_size"),
        ("return 301 https://127.0.0.1/login;", PeerError, "Redirects are not followed"),
        ("deny all;", PeerError, "403 Forbidden"),
        ("return 404;", PeerError, "Check --via"),
        ("return 409;", PeerError, "409 Conflict"),
        ("return 503;", Unreachable, "stopped or restarting"),
        ("return 504;", Unreachable, "proxy_read_timeout"),
        ("default_type text/html; return 200 '<html>Log in</html>';", PeerError, "said 200"),
        ("default_type text/plain; return 400 '<html>No</html>';", PeerError, "said 400"),
    ]
    passing = "proxy_pass http://127.0.0.1:8470;"
    with Hub(two, tls=False) as hub:
        for rule, kind, message in cases:
            for place in ("/v1/plans/", "/v1/")[: 1 if "client_max" in rule else 2]:
                locations = f"location / {{ {passing} }} location {place} {{ {rule} {passing} }}"
                with nginx(two, hub, locations), closing(two.transport("a", hub.ca)) as a:
                    with pytest.raises(kind, match=message) as raised:
                        a.put([two.envelope(bytes(5000))])
                    assert raised.type is kind
                    assert "<" not in str(raised.value)


@needs_nginx
def test_a_hub_that_restarts_behind_nginx_is_waited_for(two):
    large = two.envelope(os.urandom(3 * PART))
    with Hub(two, tls=False) as hub, nginx(two, hub), closing(two.transport("a", hub.ca)) as a:
        a.arrivals(0)
        hub.kill()
        with pytest.raises(Unreachable, match="502 Bad Gateway"):
            a.put([large])
        shutil.rmtree(hub.folder / "uploads")
        hub.start()
        a.put([large])
        two.via = hub.url
        assert received(two) == [large]
