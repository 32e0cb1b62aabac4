"""The demo's work: real runs in separate processes, each set beside the pooled model."""

import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.svm import LinearSVC

from unpooled.arrays import Floats
from unpooled.audit.findings import count_recovered
from unpooled.audit.trial import Trial
from unpooled.data.read import read_table
from unpooled.errors import PeerError
from unpooled.learners.objective import Rows, class_targets, objective_of
from unpooled.listener import Listener, Progress
from unpooled.model import Model, load_model
from unpooled.plan import plan_text
from unpooled.study import Study, make_study
from unpooled.wire.keys import Identity, save_keys

RUNS = [(solver, privacy) for solver in ("lbfgs", "pegasos") for privacy in ("basic", "guarded")]
_PARTIES = ("north", "south", "west")
_COLUMNS = 10
_STUDY = make_study({"label": "benign", "alpha": 0.01})


class Line(NamedTuple):
    model: str
    privacy: str | None
    accuracy: float
    gap: float | None = None
    gap_bound: float | None = None
    rounds: int | None = None
    rows_recovered: int | None = None


def showcase(listener: Listener) -> list[Line]:
    data = load_breast_cancer()
    table = np.column_stack([data.data[:, :_COLUMNS], data.target])
    test, training = table[::4], np.delete(table, np.s_[::4], axis=0)
    mean, scale = training[:, :-1].mean(axis=0), training[:, :-1].std(axis=0)
    pool, held = (
        Rows((part[:, :-1] - mean) / scale, class_targets(part[:, -1].astype(np.intp), 2))
        for part in (training, test)
    )
    pooled = LinearSVC(loss="hinge", C=1 / (_STUDY.alpha * len(pool)), tol=1e-8, max_iter=10**6)
    pooled.fit(pool.features, pool.targets[0])
    best, objective = np.column_stack([pooled.coef_, pooled.intercept_]), objective_of(_STUDY, 1)

    def accuracy(weights: Floats) -> float:
        return float(np.mean(held.scores(weights) * held.targets > 0))

    lines = [Line("pooled (scikit-learn)", None, accuracy(best))]
    with TemporaryDirectory() as temporary:
        header = ",".join([*data.feature_names[:_COLUMNS], "benign"])
        files = {name: Path(temporary, f"{name}.csv") for name in _PARTIES}
        for place, path in enumerate(files.values()):
            np.savetxt(
                path, training[place :: len(files)], "%.10g", ",", header=header, comments=""
            )
        for number, (solver, privacy) in enumerate(RUNS):
            study = make_study(
                _STUDY.settings() | {"solver": solver, "privacy": privacy, "max_rounds": None}
            )
            trial = Trial(
                {name: read_table(path) for name, path in files.items()}, study, Listener()
            )
            model = _join_all(files, study, Path(temporary, str(number)))
            coefficients, intercepts = model.coefficients()
            weights = np.column_stack([coefficients * scale, intercepts + coefficients @ mean])
            gap = objective.value(pool, weights) / objective.value(pool, best) - 1
            figures = (
                model.training.gap_bound,
                model.training.rounds,
                len(count_recovered(trial).rows),
            )
            lines.append(Line(f"joint, {solver}", privacy, accuracy(weights), gap, *figures))
            listener.progress(Progress(number + 1))
    return lines


def _join_all(files: Mapping[str, Path], study: Study, folder: Path) -> Model:
    identities = [Identity.generate(name) for name in files]
    for identity in identities:
        save_keys(identity, folder)
    (folder / "plan.toml").write_text(plan_text([own.member for own in identities], study), "utf-8")
    with ExitStack() as stack:
        processes = []
        for name, path in files.items():
            own = [
                "--key",
                folder / f"{name}.key",
                "--data",
                path,
                "--out",
                folder / f"{name}.json",
            ]
            shared = [
                "join",
                folder / "plan.toml",
                "--via",
                folder / "mail",
                "--timeout",
                "120",
                "--yes",
            ]
            command = [sys.executable, "-m", "unpooled", *map(str, [*shared, *own])]
            processes.append(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            )
            stack.enter_context(processes[-1])
            stack.callback(processes[-1].kill)
        for name, process in zip(files, processes, strict=True):
            said = process.communicate()[1].decode(errors="replace")
            if process.returncode:
                raise PeerError(f"The demo's party {name} failed: {said.strip().splitlines()[-1:]}")
    return load_model(folder / f"{_PARTIES[0]}.json")
