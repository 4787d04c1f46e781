"""Where a graph's boxes and edges go, by Graphviz. It is given sizes, and never a name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pygraphviz import AGraph  # type: ignore

from fluid.reporting.nodes import Node

POINTS_PER_INCH = 72
# These suit the font in page.css.
CHARACTER_WIDTH, PADDING, BOX_HEIGHT = 7.3, 20, 40
MAX_CHARACTERS = 30
# An edge costs Graphviz a hidden node in each rank that it passes. A longer one goes straight.
MAX_ROUTED_RANKS = 24
TRUNK_WEIGHT = 8
# The gaps are in inches. `nslimit` bounds the search for positions, in steps for each node.
_SETTINGS = {"nodesep": 0.2, "ranksep": 0.25, "nslimit": 20}


class Box(NamedTuple):
    node: Node
    # Of its centre.
    x: float
    y: float
    width: float


class Edge(NamedTuple):
    tail: Node
    head: Node
    # Of a cubic Bézier curve.
    points: Sequence[tuple[float, float]]
    is_routed: bool


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    edges: list[Edge]


def _add_edges(graph: AGraph, nodes: Sequence[Node]) -> None:
    """The short ones. A node counts as just above its first reader, if it has one."""
    depths: dict[Node, int] = {}
    for node in nodes:
        depths[node] = max((depths[tail] + 1 for tail in node.inputs), default=0)
    ranks: dict[Node, int] = {}
    for node in reversed(nodes):
        rank = ranks.setdefault(node, depths[node])
        ranks |= {tail: min(ranks.get(tail, rank), rank - 1) for tail in node.inputs}
    for head in nodes:
        # The longest path to a node is kept straight, or a deep network would drift sideways.
        trunk = max(head.inputs, key=depths.__getitem__, default=None)
        for tail in head.inputs:
            if ranks[head] - ranks[tail] <= MAX_ROUTED_RANKS:
                graph.add_edge(tail.id, head.id, weight=TRUNK_WEIGHT if tail is trunk else 1)


def draw(nodes: Sequence[Node]) -> Drawing:
    """Each node comes after its inputs."""
    graph = AGraph(directed=True, **_SETTINGS)
    graph.node_attr.update(shape="box", label="", fixedsize=True)
    graph.node_attr.update(height=BOX_HEIGHT / POINTS_PER_INCH)
    graph.edge_attr.update(arrowhead="none")
    widths = {}
    for node in nodes:
        characters = min(max(len(node.title), len(node.caption)), MAX_CHARACTERS)
        widths[node] = round(characters * CHARACTER_WIDTH + PADDING)
        graph.add_node(node.id, width=widths[node] / POINTS_PER_INCH)
    _add_edges(graph, nodes)
    graph.layout("dot")
    *_, width, height = map(float, graph.graph_attr["bb"].split(","))

    def points(text: str) -> list[tuple[float, float]]:
        pairs = (pair.split(",") for pair in text.split())
        return [(round(float(x), 1), round(height - float(y), 1)) for x, y in pairs]

    boxes = {n: Box(n, *points(graph.get_node(n.id).attr["pos"])[0], widths[n]) for n in nodes}

    def edge(tail: Node, head: Node) -> Edge:
        if graph.has_edge(tail.id, head.id):
            return Edge(tail, head, points(graph.get_edge(tail.id, head.id).attr["pos"]), True)
        start = boxes[tail].x, boxes[tail].y + BOX_HEIGHT / 2
        end = boxes[head].x, boxes[head].y - BOX_HEIGHT / 2
        return Edge(tail, head, [start, start, end, end], False)

    edges = [edge(tail, head) for head in nodes for tail in head.inputs]
    return Drawing(width, height, list(boxes.values()), edges)
