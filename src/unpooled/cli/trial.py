"""A made-up randomised trial at four hospitals, on which to practise."""

import numpy as np

from unpooled.evaluation.predictions import as_csv

_PATIENTS = {"north": 220, "south": 200, "west": 180, "east": 60}
_DAYS_A_YEAR = 365


def trial_tables() -> dict[str, str]:
    """Return each hospital's table as CSV. The drug multiplies the hazard of death by 0.65."""
    random = np.random.RandomState(1)
    return {site: _table(random, patients) for site, patients in _PATIENTS.items()}


def _table(random: np.random.RandomState, patients: int) -> str:
    is_treated = random.permutation(patients) % 2 == 1
    age = np.clip(random.normal(64, 10, patients), 30, 90).astype(int)
    is_late = random.rand(patients) < 0.4
    yearly_hazard = 0.25 * 0.65**is_treated * 2.0**is_late * np.exp(0.03 * (age - 64))
    survival = random.exponential(_DAYS_A_YEAR / yearly_hazard)
    follow_up = random.uniform(2, 4, patients) * _DAYS_A_YEAR
    days = np.ceil(np.minimum(survival, follow_up)).astype(int)
    has_outcome = random.rand(patients) > 0.04
    columns = {
        "arm": np.where(is_treated, "drug", "placebo"),
        "age": age,
        "sex": random.choice(["female", "male"], patients),
        "stage": np.where(is_late, "late", "early"),
        "days": np.where(has_outcome, days.astype(str), ""),
        "died": np.where(has_outcome, np.where(survival <= follow_up, "yes", "no"), ""),
    }
    return as_csv({name: cells.tolist() for name, cells in columns.items()})
