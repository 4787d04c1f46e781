"""The program as a graph of ops before the passes, and as a graph of kernels after them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.dialect.attributes import noted_int, value_spec
from fluid.dialect.kernel import ContractOp, KernelOp
from fluid.dialect.signature import Signature
from fluid.dialect.syntax import place, to_text
from fluid.dialect.work import source_ops, work_of
from fluid.profiles import loops
from fluid.reporting.nodes import Kernel, Node, Op, sized_spec, unique
from fluid.transforms.history import ancestors

MAX_SETTING_CHARACTERS = 120


class Names(NamedTuple):
    feeds: Sequence[str]
    # Empty if the results have none.
    fetches: Sequence[str]


def kernel_title(ops: Sequence[str]) -> str:
    """With the prefix, most titles would be alike as far as there is room to show them."""
    return ", ".join(name.removeprefix("elementwise_") for name in ops)


class Graph:
    """Its feeds, a node for some of its ops, and its fetches. Other ops are looked through."""

    def __init__(self, function: FuncOp, names: Names, sizes: Mapping[str, int]) -> None:
        self.signature, self.names, self.sizes = Signature(function), names, sizes
        self.ops = list(self.signature.block.ops)[:-1]
        self.made: dict[SSAValue, Node] = {
            value: self._port(f"in{number}", name, value)
            for number, (value, name) in enumerate(
                zip(self.signature.feeds, names.feeds, strict=True)
            )
        }
        self.feeds = list(self.made.values())

    def _port(self, id: str, name: str, value: SSAValue) -> Node:
        return Node(id=id, title=name, caption=str(sized_spec(value, self.sizes)))

    def producers(self, values: Sequence[SSAValue]) -> Iterator[Node]:
        for value in values:
            if value in self.made:
                yield self.made[value]
            elif isinstance(value.owner, Operation):
                yield from self.producers(value.owner.operands)

    def add(self, op: Operation, node: Node) -> None:
        node.inputs = unique(self.producers(op.operands))
        self.made |= dict.fromkeys(op.results, node)

    def nodes(self) -> list[Node]:
        """Each comes after its inputs."""
        nodes = unique(self.made.values())
        for number, value in enumerate(self.signature.fetches):
            name = self.names.fetches[number] if self.names.fetches else f"result {number}"
            nodes.append(fetch := self._port(f"out{number}", name, value))
            fetch.inputs = unique(self.producers([value]))
        return nodes


class OpGraph(Graph):
    """Weights and literals are shown as part of the ops that read them."""

    def __init__(self, function: FuncOp, names: Names, sizes: Mapping[str, int]) -> None:
        super().__init__(function, names, sizes)
        self._weights = {p.value: p.name for p in self.signature.persistables}
        # All the ops of an imported model are at the line that called it, which says nothing.
        self._has_places = len(set(map(place, self.ops))) > 1
        self.by_number: dict[int, Op] = {}
        for number, op in enumerate(self.ops):
            if op.operands:
                self.by_number[number] = self._op(f"op{number}", op)
                self.add(op, self.by_number[number])
        for persistable in self.signature.persistables:
            if persistable.update and isinstance(node := self.made.get(persistable.update), Op):
                node.updates.append(persistable.name)

    def _op(self, id: str, op: Operation) -> Op:
        inputs = list(self.producers(op.operands))
        of_weights = [node for node in inputs if isinstance(node, Op) and node.is_of_weights]
        weights = {self._weights[x]: value_spec(x).size for x in op.operands if x in self._weights}
        for node in of_weights:
            weights |= node.weights
        settings = getattr(op, "given_settings", {}).items()
        return Op(
            id=id,
            title=op.name.removeprefix("fluid."),
            caption=", ".join(str(sized_spec(result, self.sizes)) for result in op.results),
            operands=[(self._origin(x), sized_spec(x, self.sizes)) for x in op.operands],
            settings={name: str(value)[:MAX_SETTING_CHARACTERS] for name, value in settings},
            weights=weights,
            is_of_weights=of_weights == inputs,
            # The folders are left out, since a report is often passed on.
            place=Path(place(op).rpartition(":")[0]).name if self._has_places else "",
        )

    def _origin(self, value: SSAValue) -> Node | str:
        return self.made.get(value) or self._weights.get(value, "literal")

    def ancestors(self, op: Operation) -> list[Op]:
        """Its own ops that a later op comes from."""
        return [self.by_number[number] for number in ancestors(op) if number in self.by_number]


class KernelGraph(Graph):
    def __init__(
        self,
        planned: FuncOp,
        source: OpGraph,
        functions: Mapping[Operation, str],
        sizes: Mapping[str, int],
    ) -> None:
        super().__init__(planned, source.names, sizes)
        self.kernels: dict[Operation, Kernel] = {}
        for number, op in enumerate(op for op in self.ops if isinstance(op, KernelOp)):
            work = work_of(op, sizes)
            self.kernels[op] = kernel = Kernel(
                id=f"kernel{number}",
                title="fill for " * (not op.operands) + kernel_title(source_ops(op)),
                caption=loops(work.extents, work.runs),
                number=number,
                phase=noted_int(op, "phase"),
                is_product=isinstance(op, ContractOp),
                work=work,
                ops=source.ancestors(op),
                ir=to_text(op),
                function=functions[op],
            )
            self.add(op, kernel)
            for ancestor in kernel.ops:
                ancestor.kernels.append(kernel)
