import os
import shutil
import sqlite3
from contextlib import closing

import httpx
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from consortium import Consortium, Hub, Link, finish
from support import GUARDED, clinic, divided, error_of, saved, slow
from unpooled import PeerError
from unpooled.models.plan_file import load_plan
from unpooled.transports.base import Unreachable
from unpooled.transports.https import HubTransport
from unpooled.wire.envelope import Address, seal
from unpooled.wire.keys import Identity, load_identity

STUDY = ["--label", "y", "--model", "logistic", "--max-rounds", 3, *GUARDED]


@pytest.fixture
def two(tmp_path):
    return Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *STUDY)


def client(two, identity):
    identity = (
        load_identity(two.folder / identity / f"{identity}.key")
        if isinstance(identity, str)
        else identity
    )
    return closing(HubTransport(two.via, load_plan(two.plan), identity, None))


def envelope(two, content=b"hello", tag="t", signer="a"):
    plan = load_plan(two.plan)
    address = Address(plan.digest, "1" * 24, "a", "b", 1, tag, 0.0)
    return address.name, seal(
        address, content, load_identity(two.folder / signer / f"{signer}.key"), plan
    )


def test_only_allowed_plans_and_their_keys_are_served(two):
    with Hub(two, tls=False, allow=False) as hub:
        assert hub.url.startswith("http://127.0.0.1:")
        assert "This plan is not allowed" in two.step("a", code=3).stderr
        shutil.copy(two.plan, hub.folder / "plans")
        with (
            client(two, Identity.generate("a")) as stranger,
            pytest.raises(PeerError, match="not one of the plan's"),
        ):
            stranger.arrivals(0)
        route = f"{hub.url}/v1/plans/{load_plan(two.plan).digest.hex()}/inbox"
        assert httpx.post(route, trust_env=False).status_code == 401
        two.step_all()
    two.assert_equals_simulation()
    stored = b"".join(path.read_bytes() for path in hub.folder.glob("envelopes.*"))
    assert b"north" not in stored


def test_a_slot_is_filled_once_by_its_sender_and_read_by_its_recipient(two):
    with Hub(two, tls=False), client(two, "a") as a, client(two, "b") as b:
        a.put([first := envelope(two, os.urandom(200_000))] * 2)
        with pytest.raises(PeerError, match="already holds another envelope"):
            a.put([envelope(two)])
        with pytest.raises(PeerError, match="not signed by a"):
            a.put([envelope(two, tag="u", signer="b")])
        with pytest.raises(PeerError, match="another party's"):
            b.put([envelope(two, tag="u")])
        assert a.arrivals(0) == []
        assert [(arrival.name, arrival.read()) for arrival in b.arrivals(0)] == [first]


def test_limits_on_size_storage_and_rate(two):
    with (
        Hub(two, "--max-size", "50kB", "--max-storage", "60kB", tls=False),
        client(two, "a") as a,
        client(two, "b") as b,
    ):
        with pytest.raises(PeerError, match="--max-size"):
            a.put([envelope(two, bytes(50_000))])
        a.put([first := envelope(two, bytes(40_000))])
        with pytest.raises(Unreachable, match="--max-storage"):
            a.put([second := envelope(two, bytes(40_000), "u")])
        b.taken([first[0]])
        b.arrivals(0)
        a.put([second])
    with (
        Hub(two, "--max-rate", 3, tls=False),
        client(two, "a") as a,
        pytest.raises(Unreachable, match="429"),
    ):
        for _ in range(200):
            a.arrivals(0)


def test_certificates_are_verified_and_a_proxy_is_honoured(two):
    with Hub(two) as hub, Link(hub.port, proxy=True) as proxy:
        two.extra = []
        assert "could not be verified" in finish(two.start("a"), 3)
        two.run(
            environment={
                "HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}",
                "SSL_CERT_FILE": str(hub.ca),
            }
        )
    assert proxy.connections >= 2
    two.assert_equals_simulation()


def test_an_unreachable_hub_is_named_at_the_timeout(two):
    with Hub(two, tls=False):
        pass
    assert f"cannot reach {two.via}" in finish(two.start("a", "--timeout", 1), 3)


def test_the_hub_refuses_bad_settings(two):
    folder = ["--dir", two.folder / "hub"]
    assert "PEM certificate" in error_of("hub", *folder, "--tls-cert", two.plan)
    assert "needs --tls-cert" in error_of("hub", *folder, "--host", "0.0.0.0")
    assert "takes a size" in error_of("hub", *folder, "--max-size", "lots")
    with Hub(two, tls=False) as hub:
        assert "Cannot listen" in error_of("hub", *folder, "--port", hub.port)


@slow
def test_twenty_parties_through_one_hub(tmp_path):
    twenty = Consortium(tmp_path, saved(tmp_path, *divided(clinic(2000), 20)), *STUDY)
    with Hub(twenty):
        twenty.run()
    twenty.assert_equals_simulation()


@slow
def test_a_million_weights_pass_through_the_hub(tmp_path):
    files = [str(tmp_path / name) for name in ("first", "second")]
    for seed, path in enumerate(files):
        X = sparse.random_array((200, 1_000_000), density=1e-4, rng=seed, format="lil")
        X[0, -1] = 1
        dump_svmlight_file(sparse.csr_matrix(X), np.arange(200) % 2, path, zero_based=False)
    two = Consortium(tmp_path, files, "--privacy", "basic", "--max-rounds", 2)
    with Hub(two) as hub:
        two.run()
    two.assert_equals_simulation()
    with closing(sqlite3.connect(hub.folder / "envelopes.sqlite")) as store:
        assert store.execute("SELECT count(*) FROM envelopes WHERE size = 0").fetchone()[0] > 10
