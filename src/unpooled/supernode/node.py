"""Answering one call of the server."""

from collections.abc import Mapping
from pathlib import Path

from unpooled.backends.flower.calls import Answer, Call, Status, proof_text
from unpooled.backends.flower.needs import refuse_mpc, telemetry_warning
from unpooled.cli.join import deliver_joined
from unpooled.errors import InputError, PeerError, Waiting
from unpooled.models.plan_file import load_plan
from unpooled.runs.join import join
from unpooled.study.plan import Plan
from unpooled.supernode.config import joining_of, own_settings
from unpooled.supernode.log import NodeLog
from unpooled.transports.parcel import Parcel
from unpooled.wire import codec
from unpooled.wire.keys import Identity, load_identity


def respond(content: bytes, node: int, node_config: Mapping[str, object], log: NodeLog) -> bytes:
    """The encoded answer; nothing, if this node is no party to the plan that the call names."""
    try:
        call, settings = _decoded(content), own_settings(node_config)
        plan, identity = _agreed(call, settings)
    except Exception as error:
        log.error(error)
        return b""
    parcel = Parcel(call.envelopes)
    status, awaited = _advance(plan, settings, parcel, log)
    signature = identity.signing.sign(proof_text(call, identity.name, node))
    envelopes = {name: None if name in call.held else own for name, own in parcel.outgoing.items()}
    return codec.encode(
        Answer(identity.name, signature, status, envelopes, parcel.received, awaited)
    )


def _decoded(content: bytes) -> Call:
    try:
        return codec.decode(content, Call)
    except codec.MalformedError:
        raise PeerError(
            "The server's message cannot be read. The SuperLink needs the same version of unpooled."
        ) from None


def _agreed(call: Call, settings: Mapping[str, str]) -> tuple[Plan, Identity]:
    plan = load_plan(Path(settings["plan"]).expanduser())
    if call.plan != plan.digest:
        raise InputError(
            f"The server runs the plan {call.plan[:16].hex(' ', 2)}, but {settings['plan']} is "
            f"{plan.fingerprint}, so this SuperNode takes no part. If it should, compare the plans."
        )
    identity = load_identity(Path(settings["key"]).expanduser())
    if identity.member not in plan.members:
        raise InputError(
            f"The key {settings['key']} is not in the plan, so this SuperNode takes no part. Name "
            "the key whose .pub file went into the plan."
        )
    return plan, identity


def _advance(
    plan: Plan, settings: Mapping[str, str], parcel: Parcel, log: NodeLog
) -> tuple[Status, list[str]]:
    try:
        refuse_mpc(plan)
        joining, places = joining_of(settings, plan)
        if warning := telemetry_warning("SuperNode"):
            log.note(f"Warning: {warning}")
        # There is no one to ask. Naming the plan in the node's config was the consent.
        deliver_joined(log, join(joining, log, log.note, parcel), places, {})
    except Waiting as waiting:
        return "waiting", waiting.awaited
    except Exception as error:
        log.error(error)
        return "stopped" if isinstance(error, PeerError) else "failed", []
    return "finished", []
