"""fuse: kernels merge wherever one reads a value at the very point at which another makes it.

That one condition covers elementwise chains, the stages of a softmax, a product's epilogue, an
update in its gradient's tile, and writing straight into a concatenation.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from fluid.dialect.attributes import noted_str, value_spec
from fluid.dialect.estimates import eventual, typical
from fluid.dialect.kernel import IotaOp, KernelOp, NestOp
from fluid.dialect.sizes import Dim, product
from fluid.transforms import statistics
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.groups import Group
from fluid.transforms.lower import Lower
from fluid.transforms.nest_tiles import turning_loops
from fluid.transforms.ordering import positions, producers, sort_block

LARGE_TRANSPOSE = 1 << 14


def _elements(op: Operation) -> Dim:
    return value_spec(op.results[0]).elements


def _is_cheaper_again(op: NestOp) -> bool:
    """Than keeping it: a map of positions alone, such as a causal mask, or a norm's `x - mean`."""
    if op.operands and all(isinstance(x.owner, IotaOp) for x in op.operands):
        return True
    if [inner.name for inner in op.body.ops] != ["arith.subf", "kernel.yield"]:
        return False
    sizes = [value_spec(x).elements == _elements(op) for x in op.operands]
    is_read_by_nests = all(isinstance(use.operation, NestOp) for use in op.results[0].uses)
    return sizes == [True, False] and op.operands[0].has_more_than_one_use() and is_read_by_nests


def _copy_for_each_reader(block: Block) -> None:
    for op in list(block.ops):
        if isinstance(op, NestOp) and _is_cheaper_again(op) and Group(op).is_map:
            for use in [use for use in op.results[0].uses if isinstance(use.operation, NestOp)][1:]:
                block.insert_op_before(copy := op.clone(), use.operation)
                use.operation.operands[use.index] = copy.results[0]


def _is_one_composite(ops: Iterable[Operation]) -> bool:
    origins = {noted_str(op, "origin") for op in ops}
    return len(origins) == 1 and "." in origins.pop()


class Clustering:
    """Groups of ops, and a level for each that rises along every dependence."""

    def __init__(self, ops: list[Operation], general: bool, is_cpu: bool) -> None:
        self.ops, self.general, self.is_cpu = ops, general, is_cpu
        self.group = {op: Group(op) for op in ops}
        self.level: dict[Group, int] = {}
        self.summing: dict[Hashable, Operation] = {}

    def inputs(self, group: Group) -> list[Group]:
        found = (self.group[earlier] for op in group.members for earlier in producers(op))
        return [other for other in dict.fromkeys(found) if other is not group]

    def users(self, group: Group) -> Iterator[Group]:
        """Each comes once for each of its reads."""
        ops = (use.operation for op in group.members for value in op.results for use in value.uses)
        return (other for other in map(self.group.get, ops) if other and other is not group)

    def only_user(self, group: Group) -> Group | None:
        users = self.users(group)
        first = next(users, None)
        return first if all(other is first for other in users) else None

    def transposes_much(self, group: Group) -> bool:
        """After a sum, it would store each element alone. As a kernel, it moves squares."""
        copies = (op for op in group.members if isinstance(op, NestOp) and len(op.body.ops) == 1)
        large = (op for op in copies if typical(product(op.indexing.domain)) >= LARGE_TRANSPOSE)
        return self.is_cpu and any(
            turning_loops(op, op.indexing.collapse(op.indexing.kept)) for op in large
        )

    def merge(self, producer: Group, consumer: Group) -> Group | None:
        if not self.general and not _is_one_composite([*producer.members, *consumer.members]):
            return None
        if producer.loops.reduced and self.transposes_much(consumer):
            return None
        merged = consumer.absorb(producer) or producer.absorb(consumer)
        if merged:
            self.group.update(dict.fromkeys(merged.members, merged))
            statistics.hit("fuse-epilogue" if merged.contraction else "fuse-nests")
        return merged

    def better_early(self) -> set[Operation]:
        """Costly functions of one product's result, such as the slope of its activation.

        In that product's epilogue they share work with the activation, and keep one value for
        later where they would have needed several.
        """
        sources: dict[Operation, set[Operation]] = {}
        costly: set[Operation] = set()
        for op in self.ops:
            sources[op] = {op}
            if isinstance(op, KernelOp) and self.group[op].is_map:
                large = [p for p in producers(op) if _elements(p) == _elements(op)]
                # Two stand for any more. In a long sum, the sets would grow with each term.
                sources[op] = set(islice(set().union(*(sources[p] for p in large)), 2))
                own = (p for p in large if p in costly and self.only_user(self.group[p]))
                if any(inner.dialect_name() == "math" for inner in op.body.ops) or any(own):
                    costly.add(op)
        return {
            op
            for op in costly
            if [self.group[source].contraction is not None for source in sources[op]] == [True]
            and all(
                sources[u] != sources[op] for g in self.users(self.group[op]) for u in g.members
            )
        }

    def gather_cones(self) -> None:
        """A map that only one nest reads goes there, to be computed where it is needed."""
        early = self.better_early()
        for op in reversed(self.ops):
            group = self.group[op]
            if not group.is_map or op in early or not (user := self.only_user(group)):
                continue
            if not user.contraction and not self.transposes_much(user):
                self.merge(group, user)

    def level_after(self, groups: Iterable[Group]) -> int:
        return max((self.level[group] + 1 for group in groups), default=0)

    def by_preference(self, cone: Group) -> list[Group]:
        """Its producers, latest first. But an epilogue saves more than reading a row's sum does."""
        latest = sorted(self.inputs(cone), key=lambda group: -self.level[group])
        if not any(group.contraction for group in latest):
            return latest

        def passed(producer: Group) -> int:
            values = (x for op in cone.members for x in op.operands if x.owner in producer.members)
            return max(eventual(value_spec(x).elements) for x in values)

        return sorted(latest, key=passed, reverse=True)

    def join_producers(self) -> None:
        """Each cone, from the top, merges with its producers.

        A producer that others read too is taken only if that does not delay it. Nothing else that
        the cone needs can then depend on it, so there is no cycle to search for.
        """
        cones = list(dict.fromkeys(self.group[op] for op in reversed(self.ops)))
        for cone in reversed(cones):
            for producer in self.by_preference(cone):
                if not cone.could_share_loops(producer):
                    continue
                ready = self.level_after(g for g in self.inputs(cone) if g is not producer)
                if ready <= self.level[producer] or self.only_user(producer) is cone:
                    cone = self.merge(producer, cone) or cone
            self.level[cone] = self.level_after(self.inputs(cone))
            self.join_sibling(cone)

    def join_sibling(self, cone: Group) -> None:
        """Sums over the same value share a pass. At one level, neither depends on the other."""
        if not cone.loops.reduced or cone.contraction or cone.scatters:
            return
        for value, access in cone.accesses().items():
            if value_spec(value).elements == product(cone.loops.domain):
                key = value, access, cone.loops, self.level[cone]
                sibling = self.group[self.summing.setdefault(key, next(iter(cone.members)))]
                if sibling is not cone and self.level[sibling] == self.level[cone]:
                    cone = self.merge(cone, sibling) or cone


@dataclass(frozen=True)
class Fuse(FunctionPass):
    """Merges kernels: elementwise and reduction chains, and the epilogues of products."""

    name = "fuse"
    # Without this, only the parts of one composite merge.
    general: bool = True

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        block = function.body.block
        _copy_for_each_reader(block)
        position, is_cpu = positions(block), Machine.of(function).cpu is not None
        clustering = Clustering(list(block.ops)[:-1], self.general, is_cpu)
        clustering.gather_cones()
        clustering.join_producers()
        for group in dict.fromkeys(clustering.group.values()):
            if len(group.members) > 1:
                group.emit(position)
        sort_block(block)
