"""A study file's results on disk: a folder with a model file for each analysis."""

from collections.abc import Callable
from pathlib import Path

from unpooled.errors import InputError
from unpooled.models.model_file import save_model
from unpooled.runs.result import StudyResult


def result_path(folder: Path, analysis: str) -> Path:
    return folder / f"{analysis}.json"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"With a study file --out is a folder, and {folder} cannot be one: {error.strerror}. "
            "Name another."
        ) from None


def save_results(study: StudyResult, folder: Path, warn: Callable[[str], None]) -> list[Path]:
    for name, result in study.results.items():
        save_model(result.model, result_path(folder, name))
    for name in study.failures:
        if (earlier := result_path(folder, name)).exists():
            warn(f"{earlier} is from an earlier run, and was left as it is.")
    return [result_path(folder, name) for name in study.results]
