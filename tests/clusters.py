"""A real Dask scheduler and its workers on loopback, started by the commands of docs/scale.md."""

import json
import os
import subprocess
import sys
import time

from distributed import Client


class DaskCluster:
    def __init__(self, folder, workers=2):
        self._folder, self._count, self.processes = folder, workers, []

    def __enter__(self):
        found = self._folder / "scheduler.json"
        try:
            self.scheduler = self._start(
                *("scheduler", "--port", 0, "--scheduler-file", found),
                *("--dashboard-address", "127.0.0.1:0"),
            )
            until(lambda: found.exists() and found.read_text().endswith("}"))
            self.address = json.loads(found.read_text())["address"]
            self.workers = [self.add_worker() for _ in range(self._count)]
            self.client = Client(self.address, set_as_default=False)
            self.client.wait_for_workers(self._count, timeout=120)
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self._stop()

    def add_worker(self):
        """With no nanny, a worker that is killed stays dead."""
        return self._start(
            *("worker", self.address, "--no-nanny", "--nthreads", 1, "--memory-limit", 0),
            *("--dashboard-address", "127.0.0.1:0", "--local-directory", self._folder),
        )

    def _start(self, *arguments):
        command = ["-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        self.processes.append(
            subprocess.Popen(
                [sys.executable, *map(str, command)],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
        )
        return self.processes[-1]

    def _stop(self):
        for process in self.processes:
            process.kill()
            process.wait()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
