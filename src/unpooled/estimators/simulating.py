"""`unpooled.simulate`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from unpooled.errors import InputError
from unpooled.estimators.base import Warner, study_options
from unpooled.estimators.loading import Analyses, estimator_from
from unpooled.models.analyses import load_study_file
from unpooled.models.registry import make_study
from unpooled.runs.capacity import Capacity
from unpooled.runs.result import StudyResult
from unpooled.runs.scoring import load_frozen, scoring_study
from unpooled.runs.simulation import Simulation, StudySimulation
from unpooled.runs.source import Source
from unpooled.study.mapping import NO_MAPPING, read_mapping
from unpooled.tables.options import ReadOptions


def simulate(
    tables: Mapping[str, Any],
    *,
    study: str | Path | None = None,
    score: str | Path | None = None,
    mapping: Mapping[str, str | Path] | None = None,
    **options: Any,
) -> Any:
    """Train with every party in this process, and return the fitted estimator.

    `tables` maps each party's name to a path or a frame, in the order of the ring. `options` are
    those of `unpooled simulate`, with underscores. This is the way in for split columns:
    `simulate({"bank": left, "insurer": right}, vertical=True, id="id", label="y")`.

    With `study`, the path of a study file, the result is a dict from each analysis to its own.
    With `score`, the path of a model of split columns, nothing is trained, and the result has the
    shared ids' `predictions_`. `mapping` has the path of each party's mapping, if it has one.

    >>> import pandas as pd
    >>> north = pd.DataFrame({"dose": [1, 2, 3], "effect": [3, 5, 7]})
    >>> fitted = simulate(
    ...     {"north": north, "south": north.assign(dose=[4, 5, 6], effect=[9, 11, 13])},
    ...     label="effect", model="elastic-net", alpha=0, privacy="basic",
    ... )
    >>> fitted.coef_.round(3).tolist()
    [2.0]
    """
    if not (isinstance(tables, Mapping) and tables):
        raise InputError("tables must be a dict from each party's name to its path or frame.")
    reading = ReadOptions(
        **{name: options.pop(name) for name in vars(ReadOptions()) if name in options}
    )
    capacity = Capacity(**{name: options.pop(name) for name in vars(Capacity()) if name in options})
    if not isinstance(study, str | PathLike | None):
        raise InputError("study must be the path of a study file. `unpooled init` drafts one.")
    if not isinstance(score, str | PathLike | None) or (score and study):
        raise InputError("score must be the path of a saved model, and goes with no study file.")
    frozen, given = load_frozen(score) if score else None, study_options(options)
    study_file = None if study is None else load_study_file(study, given)
    if score and frozen:
        shared = scoring_study(frozen, score, given)
    else:
        shared = study_file.overall if study_file else make_study(given, alone=len(tables) == 1)
    if not (isinstance(mapping := mapping or {}, Mapping) and mapping.keys() <= tables.keys()):
        raise InputError("mapping must be a dict from the names of some parties to their files.")
    mappings = {name: read_mapping(Path(path)) for name, path in mapping.items()}
    storage, warner = capacity.storage(study_file or shared), Warner()
    with capacity.executor(study_file or shared, warner) as executor:
        read = {
            str(name): Source(data, reading, mapping=mappings.get(name, NO_MAPPING)).read(
                shared, storage
            )
            for name, data in tables.items()
        }
        for name, table in read.items():
            table.source = name
        if study_file:
            each = StudySimulation(read, study_file, warner).run_all(executor, looks_locally=False)
            return Analyses(StudyResult.whole(each.values()), warner.warn)
        results = Simulation(read, shared, warner, frozen=frozen).run(executor, looks_locally=False)
    return estimator_from(list(results.values()))
