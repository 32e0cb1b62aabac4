"""Made-up customers of a bank and an insurer, on which to practise with split columns."""

import numpy as np

from unpooled.evaluation.predictions import as_csv

_PEOPLE = 3000
_TABLES = {  # the people and the columns of each
    "bank": (slice(0, 2200), ["customer", "income", "overdrafts", "job", "default"]),
    "insurer": (slice(200, 3000), ["customer", "age", "claims", "late_premiums"]),
    "applicants": (slice(2700, 3000), ["customer", "income", "overdrafts", "job"]),
}


def customer_tables() -> dict[str, str]:
    """Return as CSV the bank's past customers, the insurer's, and the bank's new applicants."""
    random = np.random.RandomState(0)
    age, job = random.randint(19, 80, _PEOPLE), random.choice(3, _PEOPLE, p=[0.6, 0.25, 0.15])
    income = np.round(random.lognormal(10.8, 0.4, _PEOPLE), -2)
    overdrafts, claims, late = random.poisson([[1.0], [0.5], [0.6]], (3, _PEOPLE))
    risk = 0.5 * overdrafts - 1.2 * (np.log(income) - 10.8) + 0.5 * (job == 1)
    risk += 1.1 * late + 1.5 * (age < 28) + 0.3 * claims - 3.4
    columns = {
        "customer": np.array([f"C{number:05}" for number in random.permutation(99_999)[:_PEOPLE]]),
        "income": income.astype(int),
        "overdrafts": overdrafts,
        "job": np.array(["employed", "self-employed", "retired"])[job],
        "default": np.where(random.logistic(size=_PEOPLE) < risk, "yes", "no"),
        "age": age,
        "claims": claims,
        "late_premiums": late,
    }
    return {
        party: as_csv({name: columns[name][people].tolist() for name in names})
        for party, (people, names) in _TABLES.items()
    }
