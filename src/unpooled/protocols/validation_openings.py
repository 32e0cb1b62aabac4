"""What secure computation may show when it measures a model on held-out rows."""

from unpooled.mpc.opened import COLUMN_SUPPORT, ROW_COUNTS, UNSTATED, Opening
from unpooled.study.base import Study

HOLDOUT_METRICS = Opening(
    "holdout metrics",
    "With `--holdout`, each metric over all held-out rows, or that too few support it.",
    UNSTATED,
)
CALIBRATION_PLOT = Opening(
    "calibration",
    "With `--holdout`, for up to ten equal groups of rows by score, each of at least four times "
    "`--min-count`: the share of positives to 1%, and the mean probability to 0.1%.",
    UNSTATED,
)


def validation_openings(study: Study) -> list[Opening]:
    """List what `--holdout` can open for this study, whatever its model."""
    if not study.holdout or study.vertical:
        return []
    if study.classifies:
        return [ROW_COUNTS, HOLDOUT_METRICS, CALIBRATION_PLOT]
    return [ROW_COUNTS, HOLDOUT_METRICS, COLUMN_SUPPORT]
