"""A kernel's body as C statements in which every value is a vector along one loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from xdsl.ir import Operation, SSAValue

from fluid.codegen.expressions import expression, number
from fluid.codegen.library import SCALAR_TYPES, Vector
from fluid.codegen.writer import Writer, digits, integer, scaled, total
from fluid.dialect import bodies
from fluid.dialect.access import Access
from fluid.dialect.attributes import dtype_of, noted_ints, value_spec
from fluid.dialect.kernel import IotaOp, KernelOp, PickOp, PutOp
from fluid.dialect.sizes import Dim, Size, least, product
from fluid.dialect.spec import BOOL, DTYPE_NAMES, DType


def element(dtype: DType) -> str:
    return "u8" if dtype == BOOL else DTYPE_NAMES[dtype]


def c_type(value: SSAValue) -> str:
    return SCALAR_TYPES[element(value_spec(value).dtype)]


def position(access: Access, indices: Sequence[str]) -> str:
    """The access at a point, less its offset: callers add that, so that more kernels are alike."""
    terms = [scaled(index, stride) for index, stride in zip(indices, access.strides, strict=True)]
    if access.panels:
        dim, width, stride = access.panels
        panel, within = (f"{indices[dim]} {sign} {integer(width)}" for sign in "/%")
        terms[dim] = total(scaled(panel, stride), scaled(within, access.strides[dim]))
    return total(*terms)


def offset(access: Access) -> str:
    return integer(access.offset) if access.offset else ""


def nested_position(access: Access, depth: Dim, run: str) -> str:
    """Where a run of the nested last loop starts, given the run's number."""
    lengths, strides = access.nested[::2], access.nested[1::2]
    radices = [depth // product(lengths), *lengths[:0:-1]]
    return f"(int64_t)({total(*map(scaled, digits(run, radices), strides[::-1]))})"


def is_pointer(value: SSAValue) -> bool:
    return not isinstance(value.owner, IotaOp)


class Body(ABC):
    """Emits each value where it is first asked for, and reuses it within that scope."""

    def __init__(self, op: KernelOp, out: Writer) -> None:
        self.op, self.out = op, out
        self.along, self.lanes = noted_ints(op, "lanes")
        self.read_of = {value: op.factors + index for index, value in enumerate(op.inputs)}
        self.names: ChainMap[SSAValue, str] = ChainMap()
        self.numbers: dict[SSAValue, int] = {}
        # A bool is a vector of -1 and 0, as wide as the kernel's widest element.
        self.mask = Vector(f"i{8 * bodies.element_bytes(op)}", self.lanes)
        # The current point, a step from it along each loop, and how many lanes are real there.
        self.indices = [f"i{dim}" for dim in range(len(op.indexing.domain))]
        self.steps = ["0"] * len(self.indices)
        self.count: int | str = self.lanes
        self.varies = bodies.variation(op)
        self.live = set(op.yielded)
        for inner in reversed(op.body.ops):
            if not self.live.isdisjoint(inner.results):
                self.live.update(inner.operands[isinstance(inner, PickOp) :])
        for index, access in enumerate(op.indexing.reads):
            if access.sections:
                ends = ", ".join(map(str, access.sections))
                out(f"static const int64_t ends{index}[] = {{{ends}}};")

    @abstractmethod
    def emit(self) -> None: ...

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.names = self.names.new_child()
        yield
        self.names = self.names.parents

    def vector(self, dtype: DType) -> Vector:
        return self.mask if dtype == BOOL else Vector(element(dtype), self.lanes)

    def type(self, value: SSAValue) -> Vector:
        return self.vector(dtype_of(value.type))

    def literal(self, value: float | Size, dtype: DType) -> str:
        if isinstance(value, Size):
            cast = "-!!" if dtype == BOOL else f"({SCALAR_TYPES[element(dtype)]})"
            text = cast + integer(value)
        else:
            text = str(-bool(value)) if dtype == BOOL else number(value, dtype)
        return f"splat_{self.vector(dtype)}({text})"

    def define(self, value: SSAValue, text: str) -> str:
        name = f"v{self.numbers.setdefault(value, len(self.numbers))}"
        self.out(f"const {self.type(value)} {name} = {text};")
        self.names[value] = name
        return name

    def value(self, value: SSAValue) -> str:
        if value in self.names:
            return self.names[value]
        if (constant := bodies.literal_value(value)) is not None:
            return self.literal(constant, dtype_of(value.type))
        if isinstance(value.owner, Operation):
            return self.define(value, self.compute(value.owner))
        return self.define(value, self.load(self.read_of[value]))

    def hoist(self, values: Iterable[SSAValue]) -> None:
        for value in values:
            if value in self.live and not isinstance(value.owner, PutOp):
                self.value(value)

    def hoist_within(self, loops: frozenset[int] = frozenset()) -> None:
        """Emits the values that vary along no loop but these, which are the outermost kept ones."""
        if loops.isdisjoint(self.op.indexing.reduced):
            self.hoist(value for value, dims in self.varies.items() if dims <= loops)

    def compute(self, inner: Operation) -> str:
        if isinstance(inner, PickOp):
            return self.load(self.read_of[inner.operands[0]], inner.operands[1])
        name, result = bodies.scalar_name(inner), self.type(inner.results[0])
        operands = [self.value(x) for x in inner.operands]
        if name == "arith.select" and result.of_kind("i") != self.mask:
            operands[0] = f"CONVERT({result.of_kind('i')}, {operands[0]})"
        text = expression(name, operands, result)
        if name.startswith("arith.cmp") and self.type(inner.operands[0]).of_kind("i") != result:
            return f"CONVERT({result}, {text})"
        return text

    def at(self, access: Access) -> str:
        indices, steps = list(self.indices), list(self.steps)
        if access.panels and (dim := access.panels.dim) != self.along and steps[dim] != "0":
            # A vector stays within a panel, but a tile's rows do not.
            indices[dim], steps[dim] = f"({indices[dim]} + {steps[dim]})", "0"
        return total(
            position(access, indices).removeprefix("0"), *map(scaled, steps, access.strides)
        )

    def reached(self, access: Access, chosen: SSAValue, lane: str = "0") -> str:
        """The position that lane `lane` of the index `chosen` picks within the access's reach."""
        length, stride = access.reach
        position, vector = self.value(chosen), self.type(chosen)
        # An index that is out of range fails a check elsewhere. Here it only must stay inside.
        last = least(length - 1, np.iinfo(np.int32).max) if vector.element == "i32" else length - 1
        limit = f"splat_{vector}({integer(last)})"
        inside = f"maximum_{vector}(minimum_{vector}({position}, {limit}), splat_{vector}(0))"
        # Even with a stride of 0 the index is mentioned, or its variable would be unused.
        picked = f"(int64_t){inside}[{lane}]" + f" * {integer(stride)}" * (stride != 1)
        return total(self.at(access), scaled(lane, access.strides[self.along]), picked)

    @contextmanager
    def each_lane(self) -> Iterator[None]:
        with (
            self.out.loop("lane", 0, self.lanes, unroll=True),
            self.out.block(f"if (lane < {self.count})"),
        ):
            yield

    def load(self, index: int, chosen: SSAValue | None = None) -> str:
        source, access = self.op.operands[index], self.op.indexing.reads[index]
        dtype, stride, at = value_spec(source).dtype, access.strides[self.along], self.at(access)
        stored, pointer = Vector(element(dtype), self.lanes), f"in{index}"
        if not is_pointer(source):
            return f"ramp_{stored}({total(at, offset(access))}, {integer(stride)})"
        if chosen is not None and self.along not in self.varies[chosen]:
            at, chosen = self.reached(access, chosen), None
        if chosen is not None:
            at, text = self.reached(access, chosen, "lane"), f"picked{len(self.out.lines)}"
            self.out(f"{stored} {text} = {{0}};")
            with self.each_lane():
                self.out(f"{text}[lane] = {pointer}[{at}];")
        elif access.sections:
            where = f"ends{index}, {len(access.sections)}, {at} + {integer(access.offset)}"
            text = f"gather_sections_{stored}({pointer}, {where}, {integer(stride)})"
            text = text if stride else f"splat_{stored}({pointer}[section({where})])"
        elif stride == 0:
            text = f"splat_{stored}({pointer}[{at}])"
        elif stride != 1:
            text = f"gather_{stored}({pointer} + {at}, {integer(stride)}, {self.count})"
        elif self.count == self.lanes:
            text = f"load_{stored}({pointer} + {at})"
        else:
            text = f"load_part_{stored}({pointer} + {at}, {self.count})"
        return f"CONVERT({self.mask}, {text}) != 0" if dtype == BOOL else text

    def store(self, results: Iterable[int]) -> None:
        """Computes all before storing any, since a result may overwrite an operand."""
        yielded = {index: self.op.yielded[index] for index in results}
        puts = {index: v.owner for index, v in yielded.items() if isinstance(v.owner, PutOp)}
        names = {i: self.value(puts[i].operands[0] if i in puts else v) for i, v in yielded.items()}
        for index, name in names.items():
            if index in puts:
                self.put(index, name, puts[index].operands[1])
            else:
                self.write(index, self.at(self.op.indexing.writes[index]), name)

    def write(self, index: int, at: str, name: str) -> None:
        access, dtype = self.op.indexing.writes[index], value_spec(self.op.results[index]).dtype
        stored, stride = Vector(element(dtype), self.lanes), access.strides[self.along]
        name = f"CONVERT({stored}, {name} & 1)" if dtype == BOOL else name
        pointer = f"out{index} + {at}"
        if stride == 0:
            self.out(f"out{index}[{at}] = {name}[0];")
        elif stride != 1:
            self.out(f"scatter_{stored}({pointer}, {integer(stride)}, {name}, {self.count});")
        elif self.count == self.lanes:
            self.out(f"store_{stored}({pointer}, {name});")
        else:
            self.out(f"store_part_{stored}({pointer}, {name}, {self.count});")

    def put(self, index: int, name: str, chosen: SSAValue) -> None:
        access, dtype = self.op.indexing.writes[index], value_spec(self.op.results[index]).dtype
        if access.strides[self.along] == 1 and self.along not in self.varies[chosen]:
            at, vector = self.reached(access, chosen), self.vector(dtype)
            so_far = f"load_part_{vector}(out{index} + {at}, {self.count})"
            self.write(index, at, expression(f"arith.add{dtype.kind}", [so_far, name], vector))
        else:
            at = self.reached(access, chosen, "lane")
            with self.each_lane():
                self.out(f"out{index}[{at}] += {name}[lane];")

    def bounds(self, dim: int) -> tuple[int | str, int | str]:
        """This thread's part of a loop."""
        is_split = noted_ints(self.op, "split")[:1] == (dim,)
        return ("begin", "end") if is_split else (0, integer(self.op.indexing.domain[dim]))

    def points(self, dims: Sequence[int]) -> Iterator[None]:
        """Opens loops over `dims`, and yields inside each copy of the innermost."""
        if not dims:
            with self.scope():
                yield
            return
        dim, *inner = dims
        step, outside = self.lanes if dim == self.along else 1, self.count
        extent = self.op.indexing.domain[dim]
        for _, count in self.out.tiles(self.indices[dim], *self.bounds(dim), step, extent):
            self.count = count if dim == self.along else outside
            with self.scope():
                if inner:
                    self.hoist_within(frozenset(range(dim + 1)))
                yield from self.points(inner)
        self.count = outside
