"""The cluster as a portal shows it."""

from __future__ import annotations

from typing import Any

from psij_ext.core.text import unknown
from psij_ext.inputs import values
from psij_ext.schedulers.base.site import NODE_STATES
from psij_ext.session import Session


def cluster_info(session: Session) -> dict[str, int]:
    """Active means in use."""
    listed = session.scheduler.site().nodes()
    return {
        "active_nodes": sum(node.active_processors > 0 for node in listed),
        "total_nodes": len(listed),
        "active_processors": sum(node.active_processors for node in listed),
        "total_processors": sum(node.processors for node in listed),
        "active_gpus": sum(node.active_gpus for node in listed),
        "total_gpus": sum(node.gpus for node in listed),
    }


def nodes(session: Session, states: str | None) -> list[dict[str, Any]]:
    wanted = values.words((states or "").lower(), "state")
    for word in wanted:
        if word not in NODE_STATES:
            raise unknown("node state", word, NODE_STATES)
    return [node._asdict() for node in session.scheduler.site().nodes() if not wanted or node.state in wanted]


def accounts(session: Session) -> list[dict[str, Any]]:
    return [{**row, "cluster": session.settings.cluster} for row in session.scheduler.site().accounts()]


def queues(session: Session) -> list[dict[str, Any]]:
    return [{**row, "cluster": session.settings.cluster} for row in session.scheduler.site().queues()]
