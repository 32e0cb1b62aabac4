"""A real Flower SuperLink and real SuperNodes on loopback, for one consortium."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import tomlkit
import trustme

from consortium import NO_PROXY
from support import command

PATIENCE = 900


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def children_of(parent):
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid="], text=True)
    pairs = (map(int, line.split()) for line in listing.splitlines())
    return [pid for pid, its_parent in pairs if its_parent == parent]


def settings_of(consortium, name, **more):
    """What a party writes under [unpooled] in its node's config."""
    home = consortium.folder / name
    files = {"plan": consortium.plan, "key": home / f"{name}.key", "out": home / "model.json"}
    return {k: str(v) for k, v in (files | {"data": consortium.files[name]}).items()} | more


def environment_for(folder):
    environment = NO_PROXY | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "FLWR_HOME": str(folder),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
        "UV_OFFLINE": "1",
        "UV_NO_CACHE": "1",
    }
    if not Path(importlib.util.find_spec("flwr").cached).exists():
        # Flower starts a process for each message, and each would compile all that it imports.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment.setdefault("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
    return environment


class Federation:
    """A SuperLink with TLS from a private authority. It starts SuperNodes and runs on request."""

    def __init__(self, consortium, timeout=PATIENCE):
        self.consortium, self.folder = consortium, consortium.folder / "flower"
        self.app, self.ca = self.folder / "app", self.folder / "ca.pem"
        self.port, self.processes = free_port(), {}
        self._environment = environment_for(self.folder)
        command("flower", consortium.plan, "--out", self.app, "--timeout", timeout)
        link = {"address": f"127.0.0.1:{self.port}", "root-certificates": str(self.ca)}
        (self.folder / "config.toml").write_text(tomlkit.dumps({"superlink": {"test": link}}))

    def __enter__(self):
        authority, both = trustme.CA(), self.folder / "link.pem"
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
        self._start(
            *("link", "flower-superlink", "--host", "127.0.0.1", "--port", self.port),
            *("--ssl-ca-certfile", self.ca, "--ssl-certfile", both, "--ssl-keyfile", both),
        )
        try:
            self.wait_for("link", "Uvicorn running")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def start_node(self, name):
        """A name that is not in the consortium gives a SuperNode that serves some other app."""
        config = {"partition-id": 0}
        if name in self.consortium.files:
            config["unpooled"] = settings_of(self.consortium, name)
        (path := self.folder / f"{name}.toml").write_text(tomlkit.dumps(config))
        self._start(
            *(name, "flower-supernode", "--superlink", f"127.0.0.1:{self.port}"),
            *("--root-certificates", self.ca, "--port", free_port(), "--node-config", path),
            FLWR_HOME=str(self.folder / name),
            FLWR_SUPEREXEC_TASK_POLL_INTERVAL="0.1",
        )

    def start_run(self, *options):
        self._start("run", "flwr", "run", self.app, "test", "--stream", *options)

    def finish_run(self):
        """Gives what `flwr run` printed."""
        assert self.processes["run"].wait(4 * PATIENCE) == 0, self.log("run")
        del self.processes["run"]
        return self.log("run")

    def run(self):
        """A SuperNode for every party, and one run."""
        for name in self.consortium.files:
            self.start_node(name)
        self.start_run()
        return self.finish_run()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text("utf-8", "replace")

    def wait_for(self, name, text):
        deadline = time.monotonic() + PATIENCE
        while True:
            running = self.processes[name].poll() is None
            if text in self.log(name):
                return
            assert running and time.monotonic() < deadline, self.log(name)
            time.sleep(0.1)

    def kill(self, name):
        """With all that it started, as a power cut would."""
        process = self.processes.pop(name)
        # A SuperLink puts its SuperExec, and so the ServerApp, in a process group of their own.
        for group in [process.pid, *children_of(process.pid)]:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        process.wait()

    def _start(self, name, *arguments, **environment):
        assert name not in self.processes
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, arguments)),
                cwd=self.folder,
                env=self._environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
