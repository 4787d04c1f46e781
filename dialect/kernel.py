"""The kernel dialect: loop nests over flat buffers, with scalar arith and math bodies.

Values are still tensors in SSA form, but only their sizes and element types matter. Passes record
tiles, thread splits and places as attributes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Dialect, Operation, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from fluid.dialect.access import Access
from fluid.dialect.attributes import (
    ELEMENT_TYPES,
    READERS,
    noted_dim,
    noted_dims,
    noted_ints,
    noted_str,
    value_spec,
)
from fluid.dialect.base import BaseOp
from fluid.dialect.estimates import eventual
from fluid.dialect.gpu import STRIP_BLOCKS
from fluid.dialect.indexing import Indexing
from fluid.dialect.indexing_syntax import IndexingAttr, indexing_text, parse_indexing
from fluid.dialect.operation import parse_operand, parse_result_types, print_result_types
from fluid.dialect.sizes import Dim, fixed, least, product
from fluid.dialect.spec import F32, F64


class _Plain(BaseOp):
    """Syntax: `name(operands) {attributes} : result types`."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_operand(parser)
        )
        is_kernel = issubclass(cls, KernelOp)
        properties = {"indexing": IndexingAttr(parse_indexing(parser))} if is_kernel else {}
        return cls.create(
            operands=operands,
            properties=properties,
            attributes=parser.parse_optional_attr_dict(),
            result_types=[] if cls in (YieldOp, CheckOp) else parse_result_types(parser),
            regions=[parser.parse_region()] if is_kernel else [],
        )

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.operands)
        if isinstance(self, KernelOp):
            printer.print_string(f" {indexing_text(self.indexing)}")
        printer.print_op_attributes(self.attributes)
        if self.results:
            print_result_types(printer, self)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)

    def expect(self, condition: object, message: str) -> None:
        if not condition:
            raise VerifyException(f"{self.name}: {message}")


class KernelOp(_Plain):
    """Runs its body at each point of a domain, reading operands and writing what it yields."""

    traits = traits_def(Pure(), IsolatedFromAbove())
    # How many leading operands the op reads itself, rather than handing them to the body.
    factors = 0

    @classmethod
    def of(
        cls,
        operands: Sequence[SSAValue],
        indexing: Indexing,
        body: Block,
        result_types: Sequence[Attribute],
        location: LocationAttr | None,
    ) -> Self:
        return cls.create(
            operands=operands,
            properties={"indexing": IndexingAttr(indexing)},
            regions=[Region(body)],
            result_types=result_types,
            location=location,
        )

    @property
    def indexing(self) -> Indexing:
        attribute = self.properties["indexing"]
        assert isinstance(attribute, IndexingAttr)
        return attribute.data

    @indexing.setter
    def indexing(self, indexing: Indexing) -> None:
        self.properties["indexing"] = IndexingAttr(indexing)

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def inputs(self) -> Sequence[SSAValue]:
        """The body's arguments that stand for the operands after the factors."""
        return self.body.args[bool(self.factors) :]

    @property
    def input_reads(self) -> dict[SSAValue, Access]:
        return dict(zip(self.inputs, self.indexing.reads[self.factors :], strict=True))

    @property
    def yielded(self) -> Sequence[SSAValue]:
        assert self.body.last_op is not None
        return self.body.last_op.operands

    @property
    def touched(self) -> tuple[SSAValue, ...]:
        """The buffer of each of `indexing.accesses`."""
        return (*self.operands, *self.results)

    @property
    def accesses(self) -> list[tuple[SSAValue, Access]]:
        """Each operand and result, with its index map."""
        return list(zip(self.touched, self.indexing.accesses, strict=True))

    def verify_(self) -> None:
        self.expect(isinstance(self.properties.get("indexing"), IndexingAttr), "needs an indexing")
        self.expect(len(self.regions) == 1 == len(self.regions[0].blocks), "needs one block")
        self.expect(isinstance(self.body.last_op, YieldOp), "must end with kernel.yield")
        domain, reduced, reads, writes = self.indexing
        self.expect(
            domain and all(not isinstance(n, int) or n > 0 for n in domain),
            "needs loops, each of at least one step",
        )
        # What depends on named sizes is checked for one value of them.
        indexing = self.indexing.map(eventual)
        domain, _, reads, writes = indexing
        self.expect(sorted({*reduced} & {*range(len(domain))}) == [*reduced], "bad reduced loops")
        self.expect(
            (len(reads), len(writes)) == (len(self.operands), len(self.results)),
            "needs an index map for each operand and result",
        )
        for value, access in zip(self.touched, indexing.accesses, strict=True):
            self.expect(len(access.strides) == len(domain), "needs a stride for each loop")
            panels = access.panels
            self.expect(
                not panels or (0 <= panels.dim < len(domain) and fixed(panels.width) > 0),
                "bad panels",
            )
            self.expect(
                len(access.reach) in (0, 2) and min(access.reach[:1], default=1) > 0, "bad reach"
            )
            runs = access.nested[::2]
            is_factor = any(access is read for read in reads[: self.factors])
            self.expect(
                not runs
                or (
                    is_factor
                    and len(access.nested) % 2 == 0
                    and min(runs) > 0
                    and domain[-1] % product(runs) == 0
                ),
                "bad nested loops",
            )
            if 0 in domain:
                continue
            low, high = access.bounds(domain)
            spec = value_spec(value)
            is_inside = 0 <= fixed(low) <= fixed(high) < eventual(spec.elements)
            self.expect(is_inside, f"leaves {spec}")
        for inner in self.body.ops:
            is_scalar = inner.dialect_name() in ("arith", "math")
            self.expect(
                is_scalar or isinstance(inner, SCALAR_OPS | YieldOp),
                f"{inner.name} cannot be in a kernel's body",
            )
        elements = [ELEMENT_TYPES[value_spec(value).dtype] for value in self.touched]
        self.expect(
            [value.type for value in (*self.body.args, *self.yielded)]
            == elements[bool(self.factors) :],
            "its body does not match the element types of its operands and results",
        )


class NestOp(KernelOp):
    """A map, or several stages over the reduced loops, each ending in `kernel.reduce`."""

    name = "kernel.nest"


class ContractOp(KernelOp):
    """Sums the product of two factors over the last loop. The body is the epilogue of that sum.

    The loops are (batch..., row, column, depth). On a CPU the left factor may vary along the
    columns too, as in a depthwise convolution. With `interleave`, that many steps of the depth lie
    side by side in the right factor, and have a lane each. `borders` lists strides of the left
    factor, each shared by an outer loop and a part of the depth, and the zeros at their two ends.
    With `pairs`, each element of a factor is two bf16 numbers.
    """

    name = "kernel.contract"
    factors = 2

    def verify_(self) -> None:
        super().verify_()
        domain, reduced, reads, _ = self.indexing
        self.expect(len(domain) >= 3 and reduced == (len(domain) - 1,), "reduces its last loop")
        self.expect(len(reads) >= 2, "needs two factors")
        self.expect(not reads[1].strides[-3], "its right factor is the same for every row")


def team_blocks(op: Operation) -> Dim:
    """On a GPU, how many blocks run a scheduled op."""
    if "strip" in op.attributes:
        return least(product(noted_dims(op, "strips")), STRIP_BLOCKS)
    return op.indexing.units(noted_ints(op, "split")) if isinstance(op, KernelOp) else 1


class JoinOp(_Plain):
    """The buffer that its operands each wrote a part of. The rest of it is unspecified."""

    name = "kernel.join"
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.expect(len(self.results) == 1, "has one result")
        whole = value_spec(self.results[0])
        for part in self.operands:
            self.expect(isinstance(part.owner, KernelOp), "joins the results of kernels")
            found = value_spec(part)
            is_alike = (found.elements, found.dtype) == (whole.elements, whole.dtype)
            self.expect(is_alike, "its parts have its size")
            self.expect(part.has_one_use(), "nothing else may read its parts")


class TableOp(_Plain):
    """A read-only buffer that holds `value`."""

    name = "kernel.table"
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.expect("value" in self.attributes and len(self.results) == 1, "needs a value")
        held = READERS["Dense"](self.attributes["value"]).spec
        self.expect(not self.operands and held == value_spec(self.results[0]), f"holds {held}")


class IotaOp(_Plain):
    """A buffer whose elements are their own positions. It takes no memory."""

    name = "kernel.iota"
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.expect(not self.operands and len(self.results) == 1, "has one result and no operands")
        self.expect(value_spec(self.results[0]).dtype.kind == "i", "holds integers")


class CheckOp(_Plain):
    """Ends the call if its flag is set. `message` is about the argument named by `subject`."""

    name = "kernel.check"
    traits = traits_def()

    def verify_(self) -> None:
        self.expect(len(self.operands) == 1 and noted_str(self, "message"), "needs a message")


class ExchangeOp(_Plain):
    """One end of a sum over ranks, which happens in the buffer of its first operand."""

    traits = traits_def()

    def verify_(self) -> None:
        self.expect(self.operands and len(self.results) == 1, "takes a buffer, and gives it back")
        self.expect(self.result_types == self.operand_types[:1], "gives its operand's type")


class StartExchangeOp(ExchangeOp):
    """Hands a buffer to the host. Nothing may touch it until its `kernel.finish_exchange`.

    A second operand is the exchange before it, since all ranks must start theirs in one order.
    """

    name = "kernel.start_exchange"

    def verify_(self) -> None:
        super().verify_()
        buffer, *earlier = self.operands
        is_own = isinstance(buffer.owner, KernelOp | JoinOp) and buffer.has_one_use()
        self.expect(is_own, "needs a kernel's result that nothing else reads")
        self.expect(value_spec(buffer).dtype.kind in "fi", "sums numbers")
        self.expect(all(isinstance(x.owner, StartExchangeOp) for x in earlier), "bad predecessor")
        users = [use.operation for use in self.results[0].uses]
        others = [type(user) for user in users if not isinstance(user, StartExchangeOp)]
        self.expect(others == [FinishExchangeOp], "must be finished once, and not read until then")


class FinishExchangeOp(ExchangeOp):
    """Waits until the buffer holds the sum. If the ranks disagree, it ends the call."""

    name = "kernel.finish_exchange"

    def verify_(self) -> None:
        super().verify_()
        is_started = len(self.operands) == 1 and isinstance(self.operands[0].owner, StartExchangeOp)
        self.expect(is_started, "takes the result of a kernel.start_exchange")


class ReduceOp(_Plain):
    """In a nest's body: its operand combined over the reduced loops by the arith op `by`.

    A sum of f32 is added up in f64, and may stay that wide.
    """

    name = "kernel.reduce"
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.expect(isinstance(self.parent_op(), NestOp), "belongs in a kernel.nest")
        self.expect(len(self.operands) == 1 and noted_str(self, "by"), "needs an operand and `by`")
        types = (*self.operand_types, *self.result_types)
        stays_wide = types == (ELEMENT_TYPES[F32], ELEMENT_TYPES[F64])
        is_wide_sum = stays_wide and noted_str(self, "by") == "arith.addf"
        self.expect(types == types[:1] * 2 or is_wide_sum, "gives its operand's type")


class _Binary(_Plain):
    traits = traits_def(Pure())

    def verify_(self) -> None:
        alike = len(self.results) == 1 and self.operand_types == (self.results[0].type,) * 2
        self.expect(alike, "takes two operands of its result's type")


class RemFOp(_Binary):
    """C's `fmod`, which xDSL's arith dialect lacks."""

    name = "kernel.remf"


class PackOp(_Binary):
    """Two f32 numbers, rounded to bf16, as the low and the high bits of one."""

    name = "kernel.pack_bf16"


class _Indexed(_Plain):
    traits = traits_def(Pure())

    def verify_(self) -> None:
        alike = len(self.operands) == 2 and self.result_types == self.operand_types[:1]
        self.expect(alike, "takes an element and an index")


class PickOp(_Indexed):
    """In a kernel's body: the element that an index chooses, within an operand's `reach`."""

    name = "kernel.pick"

    def verify_(self) -> None:
        super().verify_()
        kernel = self.parent_op()
        read = kernel.input_reads.get(self.operands[0]) if isinstance(kernel, KernelOp) else None
        self.expect(read and read.reach, "needs an operand with a reach")


class PutOp(_Indexed):
    """In a nest's body, to be yielded: a value to add at an index, within a result's `reach`.

    The result starts as zeros. One thread does all the additions that could meet, in order.
    """

    name = "kernel.put"

    def verify_(self) -> None:
        super().verify_()
        nest = self.parent_op()
        self.expect(
            isinstance(nest, NestOp)
            and all(
                isinstance(use.operation, YieldOp) and nest.indexing.writes[use.index].reach
                for use in self.results[0].uses
            ),
            "must be yielded for a result with a reach",
        )


class SizeOp(_Plain):
    """In a kernel's body: the `value` of an expression of named sizes."""

    name = "kernel.size"
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.expect(not self.operands and len(self.results) == 1, "has one result and no operands")
        self.expect(noted_dim(self, "value"), "needs a value")


SCALAR_OPS = SizeOp | ReduceOp | RemFOp | PackOp | PickOp | PutOp


class YieldOp(_Plain):
    name = "kernel.yield"
    traits = traits_def(IsTerminator(), Pure())

    def verify_(self) -> None:
        self.expect(isinstance(self.parent_op(), KernelOp), "belongs at the end of a kernel's body")
        self.expect(not self.results, "has no results")


KERNEL = Dialect(
    "kernel",
    [
        NestOp,
        ContractOp,
        JoinOp,
        TableOp,
        IotaOp,
        CheckOp,
        StartExchangeOp,
        FinishExchangeOp,
        ReduceOp,
        RemFOp,
        PackOp,
        PickOp,
        PutOp,
        SizeOp,
        YieldOp,
    ],
    [IndexingAttr],
)
