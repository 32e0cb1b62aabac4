"""One statement of privacy for all the analyses of a report."""

from collections.abc import Iterator, Mapping

from unpooled.models.model import Model
from unpooled.study.privacy import ENGINES
from unpooled.text import counted, listed


def privacy_statement(models: Mapping[str, Model], has_failures: bool) -> str:
    """Say what the parties exchanged and what protected it. All analyses have the same level."""
    first = next(iter(models.values()))
    if first.training.dp:
        return " ".join(_noise(models, has_failures))
    exchange = _exchange(models) if len(first.training.parties) > 1 else ()
    return " ".join([*exchange, *_checks(models)])


def _noise(models: Mapping[str, Model], has_failures: bool) -> Iterator[str]:
    spent = [model.training.dp for model in models.values() if model.training.dp]
    epsilon, delta = sum(own.epsilon for own in spent), sum(own.delta for own in spent)
    together = f" over the {len(spent)} analyses together" * (len(spent) > 1)
    yield (
        f"Each party added Gaussian noise to its releases, giving ({epsilon:g}, {delta:g})-"
        f"differential privacy for each row{together}; column names were public."
    )
    if has_failures:
        yield "That leaves out what an analysis with no result may have spent."


def _exchange(models: Mapping[str, Model]) -> Iterator[str]:
    first = next(iter(models.values()))
    study = first.study
    if study.hides_matches:
        yield "A helper matched keyed tags of the ids, so that nobody learnt which were shared."
    elif study.vertical:
        yield "Rows were matched by private set intersection, which shows the shared ids."
    elif study.engine:
        has_rows = any(own.family.shares_rows or own.evidence.weighting for own in models.values())
        shared = ", row counts and secret shares" if has_rows else ", and secret shares of sums"
        yield f"Parties exchanged any undeclared column names and levels{shared}."
    else:
        yield "Parties exchanged column names, levels and masked sums."
    if first.engine:
        yield f"The work was done on secret shares in {ENGINES[first.engine]}, {_computers(first)}."
    yield study.privacy.protection


def _computers(model: Model) -> str:
    count = len(model.training.parties)
    if count > 2:
        return f"by {'the three' if count == 3 else 'three of the'} parties"
    if model.training.as_pair:
        return "by the two parties alone, by oblivious transfer"
    helper = " and a helper that held no table" if model.engine == "builtin" else ""
    return f"by the two parties{helper}"


def _checks(models: Mapping[str, Model]) -> Iterator[str]:
    """Say how the results were checked, and name the analyses if they differ in that."""
    checks: dict[str, list[str]] = {}
    for name, model in models.items():
        checks.setdefault(_check(model), []).append(name)
    for check, names in checks.items():
        if check:
            lead = f"In {listed(names, most=len(names))}, {check}" if len(checks) > 1 else check
            yield lead[0].upper() + lead[1:]
    if len(next(iter(models.values())).training.parties) > 1:
        yield (
            "The results have no added noise, so they can still tell something of single rows, "
            "above all beside other results from the same tables."
        )


def _check(model: Model) -> str:
    fewest = counted(model.study.min_count, "row")
    if model.training.checked and len(model.training.parties) > 1:
        whose = "" if model.study.vertical else " besides one party's own"
        return (
            "a disclosure check judged the results before they were opened. It hid or rounded "
            f"figures that rested on fewer than {fewest}{whose}, or that one row dominated, and "
            "it rounded the estimates."
        )
    if model.evidence.rare:
        return f"coefficients that rest on fewer than {fewest} are not reported."
    if model.engine and not model.study.checks_disclosure:
        return "the disclosure check was switched off."
    return ""
