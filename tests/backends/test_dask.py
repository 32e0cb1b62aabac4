"""`--scheduler`, on a real scheduler and two real workers."""

import functools
import signal
import socket

import numpy as np
import pytest
from scipy import sparse

import unpooled
from clusters import DaskCluster, until
from consortium import Consortium, finish, launch
from support import GUARDED, clinic, divided, error_of, parquet_folder, registry, saved, tables
from unpooled.listener import Listener
from unpooled.models.registry import make_study
from unpooled.runs.capacity import Capacity
from unpooled.runs.simulation import Simulation
from unpooled.tables.frames import column_from_values
from unpooled.tables.table import Matrix


class Watcher(Listener):
    def __init__(self, each_round=lambda number: None):
        self.each_round, self.warnings = each_round, []

    def progress(self, progress):
        self.each_round(progress.round)

    def warn(self, text):
        self.warnings.append(text)


def weights_of(parties, address=None, watcher=None, **options):
    study, watcher = (
        make_study({"label": "y", "privacy": "guarded", **options}),
        watcher or Watcher(),
    )
    with Capacity(scheduler=address).executor(study, watcher) as executor:
        return Simulation(parties, study, watcher).run(executor)["a"].model.predictor.weights


def shards_at(cluster):
    held = cluster.client.has_what().items()
    return {worker: {key for key in keys if "Shard" in key} for worker, keys in held}


def test_a_cluster_from_start_to_end(tmp_path):
    """One test, since a cluster is slow to start."""
    frames = [registry(55_000), registry(3000, seed=1)]
    with DaskCluster(tmp_path) as cluster:
        the_shards_stay_where_they_are(cluster, tables(frames))
        other_studies_agree(cluster, frames)
        least_squares_in_secret_agrees(cluster, frames)
        a_party_joins_from_disk(cluster, tmp_path)
        a_worker_may_go(cluster, tables(frames), signal.SIGKILL)
        a_worker_may_go(cluster, tables(frames), None, solver="pegasos", max_rounds=5)
        a_lost_scheduler_is_named(cluster, tables(frames))


def the_shards_stay_where_they_are(cluster, parties):
    seen = []
    watcher = Watcher(lambda number: seen.append(shards_at(cluster)))
    ours = weights_of(parties, cluster.address, watcher, model="logistic")
    np.testing.assert_array_equal(ours, weights_of(parties, model="logistic"))
    assert len(seen[0]) == 2 and all(seen[0].values())
    assert all(held == seen[0] for held in seen[:-1])  # by then, the first party has finished
    until(lambda: not any(shards_at(cluster).values()))


def other_studies_agree(cluster, frames):
    small, random = tables(divided(clinic(600), 2)), np.random.default_rng(0)
    X = sparse.random_array((30_000, 500), density=0.02, format="csr", rng=random)
    y = column_from_values(X @ random.normal(size=500) > 0, "y", "y")
    for parties, options in [
        (tables(frames), {"label": "ward", "class_weight": "balanced", "max_rounds": 5}),
        (small, {"label": None, "model": "one-class", "max_rounds": 10}),
        (small, {"alpha": [1, 0.1], "cv": 2, "max_rounds": 4, "privacy": "basic"}),
        (small, {"model": "perceptron", "average": True, "max_rounds": 3}),
        ({"a": Matrix("a", X, y)}, {"max_rounds": 5}),
    ]:
        ours = weights_of(parties, cluster.address, **options)
        np.testing.assert_allclose(ours, weights_of(parties, **options), atol=1e-12)
    given = {"label": "y", "features": ["age", "bmi"], "scheduler": cluster.address}
    noisy = unpooled.simulate({"a": frames[0]}, privacy="dp", dp_epsilon=5, max_rounds=20, **given)
    assert noisy.score(frames[1], frames[1].y) > 0.72


def least_squares_in_secret_agrees(cluster, frames):
    options = {"privacy": "mpc", "model": "linear", "label": None, "formula": "bmi ~ lab3 + ward"}
    there, here = (weights_of(tables(frames), at, **options) for at in (cluster.address, None))
    np.testing.assert_allclose(there, here, atol=1e-3)


def a_party_joins_from_disk(cluster, folder):
    parts = divided(clinic(), 2)
    folders = [parquet_folder(folder / f"rows-{k}", part) for k, part in enumerate(parts)]
    two = Consortium(folder, folders, "--label", "y", "--max-rounds", 3, *GUARDED)
    said = two.step_all("--scheduler", cluster.address, "--memory", "1GB")
    warning = f"rows will go to the Dask cluster at {cluster.address}"
    assert said.index(warning) < said.index("Who takes part")
    two.assert_equals_simulation()


def a_worker_may_go(cluster, parties, how, **options):
    """By a signal, or else retired by the scheduler, which moves its shards elsewhere."""
    if len(cluster.workers) < 2:
        cluster.workers.append(cluster.add_worker())
        until(lambda: len(cluster.client.nthreads()) == 2)

    @functools.cache  # every party reports the round
    def go():
        if how:
            cluster.workers.pop().send_signal(how)
        else:
            cluster.client.retire_workers([min(cluster.client.nthreads())], close_workers=True)

    watcher = Watcher(lambda number: number == 3 and go())
    ours = weights_of(parties, cluster.address, watcher, **options)
    assert any("worker was lost" in warning for warning in watcher.warnings)
    np.testing.assert_array_equal(ours, weights_of(parties, **options))


def a_lost_scheduler_is_named(cluster, parties):
    watcher = Watcher(lambda number: cluster.scheduler.kill())
    cluster.client.close()
    with pytest.raises(unpooled.PeerError, match="has stopped working"):
        weights_of(parties, cluster.address, watcher)


def test_an_address_with_no_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("unpooled.backends.dask._CONNECT_SECONDS", 1)
    run = [
        "simulate",
        *saved(tmp_path, *divided(clinic(), 2)),
        "--label",
        "y",
        *GUARDED,
        "--scheduler",
    ]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert f"reached at {address}" in error_of(*run, address, code=3)
        no_certificate = launch(*run, address.replace("tcp", "tls"))
        assert "TLS__CA_FILE" in finish(no_certificate, 2)
    assert "dask scheduler" in error_of(*run, "nonsense://")
    assert "secure computation" in error_of(*run, address, "--privacy", "mpc")
