"""`unpooled.join`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unpooled.estimators.base import Warner
from unpooled.estimators.loading import Analyses, estimator_from
from unpooled.models.model_file import save_model
from unpooled.models.plan_file import load_plan
from unpooled.runs import join as joining
from unpooled.runs.result import StudyResult
from unpooled.runs.saving import make_folder, save_results
from unpooled.runs.scoring import model_places
from unpooled.runs.source import Source
from unpooled.study.mapping import read_mapping
from unpooled.tables.options import ReadOptions


def join(
    plan: str | Path,
    *,
    key: str | Path,
    data: Any = None,
    via: str | Path,
    out: str | Path | None = None,
    state: str | Path | None = None,
    timeout: float = joining.DEFAULT_TIMEOUT,
    wait: bool = True,
    ca: str | Path | None = None,
    ledger: str | Path | None = None,
    dp_cap: float | None = None,
    memory: int | str | None = None,
    scratch: str | Path | None = None,
    scheduler: str | None = None,
    name: str | None = None,
    carried: str | Path | None = None,
    skip: str | Sequence[str] = (),
    score: str | Path | None = None,
    mapping: str | Path | None = None,
    **reading: Any,
) -> Any:
    """Take part in a plan as one party, and return the fitted estimator that all parties get.

    `data` is a path, or a pandas, polars or Arrow table that holds the label too. The other
    arguments are those of `unpooled join`, and `reading` takes its options for reading a file, such
    as `decimal="comma"`. To call this is to agree to the plan: it logs the fingerprints and what
    will leave, and does not ask. With `wait=False` it raises `Waiting` until the run is complete.

    `name` is the table's name in the ledger. Give each data frame its own, and keep it: all frames
    without one share one budget.

    If the plan holds a study file, `out` is a folder, and the result is a dict from each analysis
    to its own.

    A plan's helper passes no `data`, and gets None.
    """
    own_names = read_mapping(_path(mapping))
    wanted = joining.Joining(
        plan=Path(plan),
        key=Path(key),
        source=None if data is None else Source(data, ReadOptions(**reading), name, own_names),
        via=str(via),
        state=_path(state),
        timeout=timeout,
        wait=wait,
        ca=_path(ca),
        ledger=_path(ledger),
        dp_cap=dp_cap,
        memory=memory,
        scratch=_path(scratch),
        scheduler=scheduler,
        carried=_path(carried),
        skip=(skip,) if isinstance(skip, str) else tuple(skip),
        models=model_places(load_plan(plan), _path(score), _path(out), [Path(key), Path(plan)]),
    )
    say = logging.getLogger("unpooled").warning
    if (result := joining.join(wanted, Warner(), say).result) is None:
        say(joining.HELPED)
        return None
    if isinstance(result, StudyResult):
        if out is not None:
            make_folder(Path(out))
            save_results(result, Path(out), Warner().warn)
        return Analyses(result, Warner().warn)
    if out is not None and result.scored is None:
        save_model(result.model, out)
    return estimator_from([result])


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given)
