"""Drops the steps and constants that no output depends on."""

from gpuact._graph.steps.graph import Graph


def drop_unused(graph: Graph) -> None:
    needed, kept = set(graph.outputs), []
    for step in reversed(graph.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.reads)
            kept.append(step)
    graph.steps = kept[::-1]
    graph.constants = {name: x for name, x in graph.constants.items() if name in needed}
