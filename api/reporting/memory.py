"""The arena, as buffers over time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from xdsl.ir import SSAValue

from fluid.dialect.sizes import fixed, parse_dim, substitute
from fluid.reporting.graphs import KernelGraph
from fluid.reporting.nodes import Buffer, sized_spec, unique
from fluid.transforms.plan import buffers_of


def arena_buffers(graph: KernelGraph, places: Mapping[SSAValue, str]) -> Iterator[Buffer]:
    """Each is also added to the kernels that touch it."""
    for number, planned in enumerate(unique(buffers_of(graph.signature).values())):
        values = unique(value for _, value in planned.uses)
        area, _, offset = places[values[0]].partition(" ") if values else ("", "", "")
        kernels = unique(graph.kernels[op] for op, _ in planned.uses if op in graph.kernels)
        size = fixed(substitute(planned.size, graph.sizes))
        if area != "arena" or not kernels or not size:
            continue
        writes = (op for op, value in planned.uses if value.owner is op)
        buffer = Buffer(
            id=f"buffer{number}",
            title=str(sized_spec(values[0], graph.sizes)),
            caption=f"{size:,} bytes",
            offset=fixed(substitute(parse_dim(offset), graph.sizes)),
            size=size,
            kernels=kernels,
            writers=unique(graph.kernels[op] for op in writes if op in graph.kernels),
        )
        for kernel in kernels:
            kernel.buffers.append(buffer)
        yield buffer
