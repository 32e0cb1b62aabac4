"""What secure computation may show when it measures a model on rows that it was not trained on."""

from unpooled.mpc.opened import ONLY_BITS, ROW_COUNTS, Opening, Rule
from unpooled.protocols.isolation import PARTIES_LEFT_OUT
from unpooled.protocols.score_bands import scoring_openings
from unpooled.study.base import Study

HIDDEN_METRICS = Opening(
    "hidden metrics",
    "With `--holdout` or `--leave-party-out`, which metrics are hidden, and into how many groups "
    "the calibration can be divided.",
    ONLY_BITS,
    steers=True,
)
HOLDOUT_METRICS = Opening(
    "holdout metrics",
    "With `--holdout`, each metric over all held-out rows. With `--leave-party-out`, each metric "
    "over the rows of the party that was left out. They are rounded.",
    Rule(
        "Each needs k outside rows besides those with the commonest label, or k outside events; a "
        "metric of classes needs k in each. A loss or squared error that one outside row dominates "
        "is hidden. The rest are rounded so that about two rows' worth is lost.",
        hides=True,
        rounds=True,
    ),
)
CALIBRATION_PLOT = Opening(
    "calibration",
    "With `--holdout`, for up to ten groups of rows by score, each of at least four times "
    "`--min-count`: the share of positives and the mean probability, rounded.",
    Rule(
        "Needs k outside rows in each class. Neighbouring groups are merged until each has k "
        "outside rows, and each figure is rounded so that about two rows' worth is lost.",
        hides=True,
        rounds=True,
    ),
)


def validation_openings(study: Study) -> list[Opening]:
    """List what measuring and scoring can open for this study, whatever its model."""
    found = scoring_openings(study)
    leaves_out = study.leave_party_out and study.checks_disclosure
    if study.holdout or leaves_out:
        found += [ROW_COUNTS, HIDDEN_METRICS, HOLDOUT_METRICS]
    optional = {CALIBRATION_PLOT: study.holdout and study.classifies, PARTIES_LEFT_OUT: leaves_out}
    return found + [opening for opening, applies in optional.items() if applies]
