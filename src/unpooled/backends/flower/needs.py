"""What a run on Flower needs of the installation, the plan and the environment."""

import importlib.util
import os

from unpooled.errors import BeyondEngine, InputError
from unpooled.study.plan import Plan
from unpooled.system.shell import set_variables

QUIET = set_variables({"FLWR_TELEMETRY_ENABLED": 0, "FLWR_DISABLE_UPDATE_CHECK": 1})


def require_flower() -> None:
    if importlib.util.find_spec("flwr") is None:
        raise InputError(
            'Flower is not installed. In the clone of unpooled, run: pip install ".[flower]"'
        )


def refuse_mpc(plan: Plan) -> None:
    if plan.study.privacy.uses_engine:
        raise BeyondEngine(
            "Secure computation, the default, cannot run on Flower: it exchanges hundreds of "
            "messages, and Flower takes seconds for each. Use `unpooled join`, by a hub or a "
            "folder."
        )


def telemetry_warning(host: str) -> str | None:
    """Flower reads these switches before it loads an app, so an app can only point them out."""
    reports = os.environ.get("FLWR_TELEMETRY_ENABLED", "1") == "1"
    if reports or os.environ.get("FLWR_DISABLE_UPDATE_CHECK") != "1":
        return (
            f"This {host} has Flower's telemetry or update check on, and so contacts Flower's "
            f"makers. To stop that, start it after: {QUIET}"
        )
    return None
