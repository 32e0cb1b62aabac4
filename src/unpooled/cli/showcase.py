"""The demo's work: a real secure run beside the pooled fit, and audits of the other levels."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.audit.findings import count_recovered
from unpooled.audit.linear_trial import LinearTrial
from unpooled.errors import InputError, PeerError
from unpooled.listener import Listener
from unpooled.models.linear.objective import class_targets
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.model import Model
from unpooled.models.model_file import load_model
from unpooled.models.penalised.support_vectors import SVM
from unpooled.models.registry import make_study
from unpooled.models.regression.logistic import LOGISTIC
from unpooled.study.base import Study
from unpooled.study.plan import plan_text
from unpooled.system.files import save_file
from unpooled.tables.frames import from_frame
from unpooled.tables.table import Table
from unpooled.wire.keys import Identity, save_keys

_RUNS = [(solver, privacy) for solver in ("lbfgs", "pegasos") for privacy in ("basic", "guarded")]
_PARTIES = ("north", "south", "west")
_COLUMNS = 10
_ESTIMATED = ("radius", "texture", "smoothness")  # with many more, the classes are nearly separable
_GRADED = (*_ESTIMATED, "symmetry")
_STUDY = SVM.make_study({"label": "benign", "alpha": 0.01, "privacy": "basic"})


class DemoEstimate(NamedTuple):
    name: str
    estimate: float
    standard_error: float
    low: float
    high: float
    pooled_estimate: float
    pooled_standard_error: float


class DemoRun(NamedTuple):
    model: str
    privacy: str | None
    accuracy: float
    gap: float | None = None
    gap_bound: float | None = None
    rounds: int | None = None
    rows_recovered: int | None = None


def _rows() -> tuple[list[str], Floats, Floats]:
    """The names of the columns, the training rows and the test rows. The label is last."""
    data = load_breast_cancer()
    table = np.column_stack([data.data[:, :_COLUMNS], data.target])
    names = [name.removeprefix("mean ").replace(" ", "_") for name in data.feature_names[:_COLUMNS]]
    return [*names, "benign"], np.delete(table, np.s_[::4], axis=0), table[::4]


def write_tables(folder: Path, tables: dict[str, str] | None = None) -> dict[str, Path]:
    """Write some CSV texts, or else the clinics' tables."""
    tables = tables or _clinic_tables()
    paths = {name: folder / f"{name}.csv" for name in tables}
    if taken := [path for path in paths.values() if path.exists()]:
        raise InputError(f"{taken[0]} exists. Name a new folder.")
    with suppress(OSError):  # saving says what is wrong
        folder.mkdir(parents=True, exist_ok=True)
    for name, text in tables.items():
        save_file(paths[name], text.encode())
    return paths


def _clinic_tables() -> dict[str, str]:
    names, training, test = _rows()
    parts = {name: training[place :: len(_PARTIES)] for place, name in enumerate(_PARTIES)}
    tables = {}
    for name, rows in (parts | {"test": test}).items():
        lines = [",".join(names), *(",".join(f"{value:.10g}" for value in row) for row in rows)]
        tables[name] = "\n".join([*lines, ""])
    return tables


def secure_estimates() -> list[DemoEstimate]:
    """Each party joins as a process of its own."""
    names, training, _ = _rows()
    table = training[:, [names.index(name) for name in _ESTIMATED]]
    pooled = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    chances = pooled.fit(table, training[:, -1]).predict_proba(table)
    design = np.column_stack([table, np.ones(len(table))])
    errors = np.sqrt(np.diag(np.linalg.inv(design.T * chances.prod(axis=1) @ design)))
    options = {"model": LOGISTIC.name, "intervals": True, "features": _ESTIMATED}
    with TemporaryDirectory() as temporary:
        files = write_tables(Path(temporary))
        del files["test"]
        model = _join_all(files, make_study({"label": "benign", **options}), Path(temporary))
    values = np.append(pooled.coef_, pooled.intercept_).tolist()
    return [
        DemoEstimate(e.name, e.estimate, e.standard_error, e.low, e.high, *theirs)
        for e, *theirs in zip(model.evidence.intervals or (), values, errors.tolist(), strict=True)
    ]


def graded_losses() -> dict[str, int]:
    """By level, the most rows that one party recovers if each column is cut into three grades."""
    names, training, _ = _rows()
    columns = {"benign": training[:, -1]}
    for name in _GRADED:
        values = training[:, names.index(name)]
        grades = np.quantile(values, [1 / 3, 2 / 3]).searchsorted(values)
        columns[name] = np.array(["low", "middle", "high"])[grades]
    lost = {}
    for privacy in ("guarded", "mpc"):
        study = make_study({"label": "benign", "model": LOGISTIC.name, "privacy": privacy})
        findings = count_recovered(LinearTrial(_tables(columns), study, Listener()))
        lost[privacy] = max(party.rows_recovered for party in findings.parties)
    return lost


def audited_runs() -> list[DemoRun]:
    """Support vector machines at the levels that show their training, after the pooled one."""
    names, training, test = _rows()
    mean, scale = training[:, :-1].mean(axis=0), training[:, :-1].std(axis=0)
    pool, held = (
        Rows((part[:, :-1] - mean) / scale, class_targets(part[:, -1].astype(np.intp), 2))
        for part in (training, test)
    )
    pooled = LinearSVC(loss="hinge", C=1 / (_STUDY.alpha * len(pool)), tol=1e-8, max_iter=10**6)
    pooled.fit(pool.features, pool.targets[0])
    best, objective = np.column_stack([pooled.coef_, pooled.intercept_]), SVM.objective(_STUDY, 1)

    def accuracy(weights: Floats) -> float:
        return float(np.mean(held.scores(weights) * held.targets > 0))

    lines = [DemoRun("pooled (scikit-learn)", None, accuracy(best))]
    for solver, privacy in _RUNS:
        changes = {"solver": solver, "privacy": privacy, "max_rounds": None}
        tables = _tables(dict(zip(names, training.T, strict=True)))
        found = count_recovered(
            LinearTrial(tables, make_study(_STUDY.settings() | changes), Listener())
        )
        assert found.outcome is not None
        model = found.outcome.model
        coefficients, intercepts = cast(LinearPredictor, model.predictor).coefficients()
        weights = np.column_stack([coefficients * scale, intercepts + coefficients @ mean])
        gap = objective.value(pool, weights) / objective.value(pool, best) - 1
        figures = model.training.gap_bound, model.training.rounds, len(found.rows)
        lines.append(DemoRun(f"joint, {solver}", privacy, accuracy(weights), gap, *figures))
    return lines


def _tables(columns: Mapping[str, Any]) -> dict[str, Table]:
    return {
        party: from_frame(
            pa.table({n: own[k :: len(_PARTIES)] for n, own in columns.items()}), party
        )
        for k, party in enumerate(_PARTIES)
    }


def _join_all(files: Mapping[str, Path], study: Study, folder: Path) -> Model:
    identities = [Identity.generate(name) for name in files]
    for identity in identities:
        save_keys(identity, folder)
    (folder / "plan.toml").write_text(plan_text([own.member for own in identities], study), "utf-8")
    join = [sys.executable, "-m", "unpooled", "join", str(folder / "plan.toml")]
    common = [f"--via={folder / 'mail'}", "--timeout=120", "--yes"]
    with ExitStack() as stack:
        processes = {}
        for name, path in files.items():
            own = [f"--key={folder / name}.key", f"--data={path}", f"--out={folder / name}.json"]
            process = Popen([*join, *common, *own], stdout=DEVNULL, stderr=PIPE)
            processes[name] = stack.enter_context(process)
            stack.callback(process.kill)
        for name, process in processes.items():
            said = process.communicate()[1].decode(errors="replace")
            if process.returncode:
                raise PeerError(f"The demo's party {name} failed: {said.strip().splitlines()[-1:]}")
    return load_model(folder / f"{_PARTIES[0]}.json")
