"""Real parties, hubs and links on loopback, for the tests of `join`."""

import contextlib
import importlib.util
import os
import select
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import trustme

import unpooled
from support import command, result_of
from unpooled.models.plan_file import load_plan
from unpooled.runs.run_secret import RunSecret
from unpooled.transports.https import HubTransport
from unpooled.wire.envelope import Address, parse_name, seal, unseal, verify
from unpooled.wire.keys import load_identity

needs_spu = pytest.mark.skipif(not importlib.util.find_spec("spu"), reason="SPU is not installed")
UNPOOLED = [sys.executable, "-m", "unpooled"]
NO_PROXY = {
    name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
}


def launch(*arguments, environment=None, program=UNPOOLED, **options):
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=NO_PROXY | (environment or {}),
        **options,
    )


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == code, out + err
    assert "Traceback" not in err
    return out + err


class Consortium:
    """Keys, a plan and a folder for each. The parties are named a, b, c and so on; a helper, h."""

    def __init__(self, folder, files, *study, helper=False):
        self.folder, self.study, self.plan = folder, study, folder / "plan.toml"
        self.files = dict(zip("abcdefghijklmnopqrstuvwxyz", files, strict=False))
        self.via, self.extra, self.run_keys = folder / "mail", [], {}
        self.members = [*self.files, *(["h"] if helper else [])]
        self._helper = ["--helper", folder / "h/h.pub"] if helper else []
        for name in self.members:
            command("keygen", name, "--dir", folder / name)
        self.write_plan(*study)

    def write_plan(self, *study):
        keys = [self.folder / name / f"{name}.pub" for name in self.files]
        command("plan", *keys, *study, *self._helper, "--out", self.plan)

    def arguments(self, name, *extra):
        home = self.folder / name
        return [
            *("join", self.plan, "--key", home / f"{name}.key"),
            *(("--data", self.files[name]) if name in self.files else ()),
            *("--via", self.via, "--out", home / "model.json", "--yes", "--timeout", 200),
            *self.extra,
            *extra,
        ]

    def state(self, name):
        return self.folder / name / f"{name}.state"

    def query(self, name, sql):
        """Rows from the journal of a party that may be running, or may not have begun."""
        for path in sorted(self.state(name).glob("*.journal"))[-1:]:
            with (
                contextlib.suppress(sqlite3.OperationalError),
                contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as journal,
            ):
                return journal.execute(sql).fetchall()
        return []

    def await_row(self, name, sql, process):
        while not self.query(name, sql):
            assert process.poll() is None or self.query(name, sql), process.communicate()
            time.sleep(0.002)

    def streamed(self, name):
        """The log's entries for the live stream."""
        (run,) = result_of("log", self.state(name))["runs"]
        return [entry for entry in run["envelopes"] if entry["tag"] == "stream"]

    def identity(self, name):
        return load_identity(self.folder / name / f"{name}.key")

    def keep_run_keys(self):
        """Copy the private keys of the open runs, which their parties will erase."""
        for name in self.members:
            for path in self.state(name).glob("*.secret"):
                with contextlib.suppress(FileNotFoundError):
                    if secret := RunSecret.load(path):
                        self.run_keys[secret.public_key] = secret.opening

    def opened(self, path):
        """An envelope's address and message, by its recipient's key or a run key that was kept."""
        envelope, plan = path.read_bytes(), load_plan(self.plan)
        run_key = self.run_keys.get(verify(envelope, plan).sealed_to)
        return unseal(envelope, self.identity(parse_name(path.name).recipient), plan, run_key)

    def transport(self, name, ca=None):
        return HubTransport(self.via, load_plan(self.plan), self.identity(name), ca)

    def envelope(self, content=b"hello", tag="t", signer="a"):
        """One from a to b, with its name."""
        plan = load_plan(self.plan)
        address = Address(plan.digest, "1" * 24, "a", "b", 1, tag, 0.0)
        return address.name, seal(address, content, self.identity(signer), plan)

    def start(self, name, *extra, **options):
        return launch(*self.arguments(name, *extra), **options)

    def run(self, *extra, **options):
        """Every party as a process of its own. Gives what each printed."""
        processes = {name: self.start(name, *extra, **options) for name in self.members}
        return {name: finish(process) for name, process in processes.items()}

    def step(self, name, *extra, code=75):
        """One `--no-wait` call, in this process."""
        return command(*self.arguments(name, "--no-wait", *extra), code=code)

    def step_all(self, *extra, between=lambda: None):
        """`--no-wait` calls in turn until all are done. Gives all that they printed."""
        left, printed = list(self.files), ""
        for _ in range(400):
            for name in list(left):
                result = self.step(name, *extra, code=(0, 75))
                printed += result.output
                left = [other for other in left if other != name or result.exit_code]
                self.keep_run_keys()
                between()
            if not left:
                return printed
        raise AssertionError(f"never finished: {printed[-2000:]}")

    def model(self):
        """The bytes that all parties hold."""
        (content,) = {(self.folder / name / "model.json").read_bytes() for name in self.files}
        return content

    def assert_equals_simulation(self):
        self.model()
        study = [*self.study, "--privacy", load_plan(self.plan).study.privacy]
        command("simulate", *self.files.values(), *study, "--out", self.folder / "simulated.json")
        joined, simulated = (
            unpooled.load(self.folder / p) for p in ("a/model.json", "simulated.json")
        )
        np.testing.assert_allclose(joined.coef_, simulated.coef_, rtol=0, atol=1e-9)
        np.testing.assert_allclose(joined.intercept_, simulated.intercept_, rtol=0, atol=1e-9)
        assert (joined.n_rounds_, joined.stopped_) == (simulated.n_rounds_, simulated.stopped_)

    def forget(self):
        for name in self.members:
            shutil.rmtree(self.state(name))


class Hub:
    """A hub for one consortium, with TLS from a private authority unless told otherwise."""

    def __init__(self, consortium, *options, tls=True, allow=True):
        self.folder, self.port = consortium.folder / "hub", 0
        self.options = [*(["--allow", consortium.plan] if allow else []), *options]
        self.ca = consortium.folder / "ca.pem"
        if tls:
            authority, both = trustme.CA(), consortium.folder / "hub.pem"
            authority.cert_pem.write_to_path(self.ca)
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
            self.options += ["--tls-cert", both, "--tls-key", both]
        self.start()
        consortium.via, consortium.extra = self.url, ["--ca", self.ca] * tls

    def start(self):
        self.process = launch("hub", "--dir", self.folder, "--port", self.port, *self.options)
        line = self.process.stdout.readline()
        assert line.startswith("Listening on"), self.process.communicate()
        self.url = line.split()[-1]
        self.port = int(self.url.rsplit(":", 1)[1])

    def kill(self):
        self.process.kill()
        self.log = "".join(self.process.communicate())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def transport_for(consortium, via):
    """A hub with TLS for as long as the block runs, or the folder that is there anyway."""
    return Hub(consortium) if via == "hub" else contextlib.nullcontext()


class Link:
    """Passes connections on to a local port. It can drop silent ones, or act as a CONNECT proxy."""

    def __init__(self, port, silence=60.0, proxy=False):
        self._target, self._silence, self._proxy = port, silence, proxy
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.connections, self.dropped = self._listener.getsockname()[1], 0, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self._carry, args=self._listener.accept()[:1], daemon=True
                ).start()

    def _carry(self, near):
        self.connections += 1
        with (
            contextlib.suppress(OSError),
            near,
            socket.create_connection(("127.0.0.1", self._target)) as far,
        ):
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._proxy:
                assert near.recv(4096).startswith(f"CONNECT 127.0.0.1:{self._target}".encode())
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while ready := select.select([near, far], [], [], self._silence)[0]:
                if not (content := ready[0].recv(1 << 16)):
                    return
                (far if ready[0] is near else near).sendall(content)
            self.dropped += 1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
