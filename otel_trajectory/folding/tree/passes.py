"""The order of the passes that turn a tree of spans into attempts."""

from __future__ import annotations

from otel_trajectory.folding.tree.attempts import attempts_of
from otel_trajectory.folding.tree.dedup import merge_duplicates
from otel_trajectory.folding.tree.evidence import settle_outcomes, settle_purposes
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.folding.tree.scopes import assign_scopes


def attempts_in(nodes: list[Node]) -> list[AgentScope]:
    """The attempts among arranged nodes, with each call once. The nodes are changed."""
    tools = {node: node.record for node in nodes if node.kind == "tool"}
    merge_duplicates(nodes)
    settle_outcomes(tools)
    settle_purposes(nodes)
    return attempts_of(assign_scopes(nodes))
