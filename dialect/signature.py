"""A program's boundary: which arguments are feeds and which persist, and what it returns.

func.func @main(%x: T, %w: T {fluid.persistable = "w"}) -> (T, T {fluid.updates = "w"})
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, ModuleOp, UnknownLoc
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue

from fluid.dialect.attributes import READERS, read_once, tensor_type, to_attribute, value_spec
from fluid.dialect.errors import ArgumentError, ProgramError
from fluid.dialect.sizes import Size
from fluid.dialect.spec import Spec

T = TypeVar("T")


@dataclass(eq=False)
class Persistable:
    name: str
    value: SSAValue
    update: SSAValue | None = None
    # What the compiler may not change about its storage: KEEP_LAYOUT, KEEP_PLACE.
    keeps: tuple[str, ...] = ()
    # A matrix is stored as panels of this many columns; 0 is row-major.
    panel: int = 0
    # The persistables that were coalesced into this one, with their offsets.
    members: Mapping[str, int] = field(default_factory=dict)
    # It never changes. If the program came with it, it is finite too, so rules may move it about.
    is_constant: bool = False

    def attributes(self) -> dict[str, Attribute]:
        notes = {
            "persistable": self.name,
            "keeps": " ".join(self.keeps),
            "panel": self.panel,
            "members": list(self.members.items()),
            "constant": self.is_constant,
        }
        return {f"fluid.{key}": to_attribute(note) for key, note in notes.items() if note}


def _pairs(attribute: Attribute) -> Iterator[tuple[str, int]]:
    for pair in attribute if isinstance(attribute, ArrayAttr) else [attribute]:
        if not isinstance(pair, ArrayAttr) or len(pair) != 2:
            raise ArgumentError(f"expected a name and an offset, but found {pair}")
        yield READERS["str"](pair.data[0]), READERS["int"](pair.data[1])


def _noted(notes: Mapping[str, Attribute], key: str, kind: type[T]) -> T:
    """An absent note is empty, zero or false."""
    note = notes.get(f"fluid.{key}")
    return kind() if note is None else cast(T, READERS[kind.__name__](note))


def _fields(notes: Mapping[str, Attribute]) -> dict[str, Any]:
    return {
        "name": _noted(notes, "persistable", str),
        "keeps": tuple(_noted(notes, "keeps", str).split()),
        "panel": _noted(notes, "panel", int),
        "members": dict(_pairs(notes["fluid.members"])) if "fluid.members" in notes else {},
        "is_constant": _noted(notes, "constant", bool),
    }


@read_once
def _declared(listed: ArrayAttr[DictionaryAttr]) -> dict[int, dict[str, Any]]:
    """The fields of each persistable, by its place among the arguments."""
    notes = enumerate(each.data for each in listed)
    return {index: _fields(each) for index, each in notes if "fluid.persistable" in each}


@read_once
def _updated_names(listed: ArrayAttr[DictionaryAttr]) -> dict[int, str]:
    """The persistable that each new value is for, by its place among the results."""
    notes = enumerate(each.data for each in listed)
    return {i: _noted(each, "updates", str) for i, each in notes if "fluid.updates" in each}


class Signature:
    """A function's boundary, read from its attributes. `write` stores changes to it."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.block = function.body.block
        self.feeds: list[SSAValue] = []
        self.fetches: list[SSAValue] = []
        named: dict[str, Persistable] = {}
        arguments, results = self.block.args, self.terminator.operands
        for listed, values in ((function.arg_attrs, arguments), (function.res_attrs, results)):
            if len(listed or ()) > len(values):
                raise ArgumentError("the function has attributes for more values than it has")
        declared = _declared(function.arg_attrs) if function.arg_attrs else {}
        for index, argument in enumerate(arguments):
            if index not in declared:
                self.feeds.append(argument)
                continue
            if (name := declared[index]["name"]) in named or not name:
                raise ArgumentError(f"each persistable needs a name of its own, but found {name!r}")
            named[name] = Persistable(value=argument, **declared[index])
        updates = _updated_names(function.res_attrs) if function.res_attrs else {}
        for index, value in enumerate(results):
            if (name := updates.get(index)) is None:
                self.fetches.append(value)
                continue
            if name not in named or named[name].update is not None:
                raise ArgumentError(f"{name!r} is not a persistable, or is updated twice")
            if named[name].is_constant:
                raise ArgumentError(f"{name!r} is constant, and so cannot be updated")
            if (new := value_spec(value)) != (old := value_spec(named[name].value)):
                raise ArgumentError(f"persistable {name!r} is {old}, but its new value is {new}")
            named[name].update = value
        self.persistables = list(named.values())

    @property
    def terminator(self) -> Operation:
        if not isinstance(self.block.last_op, ReturnOp):
            raise ArgumentError("a function must end with func.return")
        return self.block.last_op

    @property
    def sizes(self) -> list[str]:
        """The named sizes of its arguments, in the order in which generated code takes them."""
        dims = (dim for value in self.block.args for dim in value_spec(value).shape)
        return sorted({name for dim in dims if isinstance(dim, Size) for name in dim.names})

    @property
    def updated(self) -> dict[SSAValue, SSAValue]:
        """Each written persistable's new value."""
        return {p.value: p.update for p in self.persistables if p.update is not None}

    def write(self) -> None:
        written = [p for p in self.persistables if p.update is not None]
        self.terminator.operands = [*self.fetches, *self.updated.values()]
        notes = [{"fluid.updates": to_attribute(p.name)} for p in written]
        self._store("res_attrs", [{}] * len(self.fetches) + notes)
        self.write_arguments()

    def write_arguments(self) -> None:
        notes = {p.value: p.attributes() for p in self.persistables}
        self._store("arg_attrs", [notes.get(value, {}) for value in self.block.args])
        self.function.function_type = FunctionType.from_lists(
            self.block.arg_types, self.terminator.operand_types
        )

    def _store(self, key: str, listed: list[dict[str, Attribute]]) -> None:
        self.function.properties.pop(key, None)
        if any(listed):
            self.function.properties[key] = ArrayAttr([DictionaryAttr(each) for each in listed])


def is_constant_argument(argument: BlockArgument) -> bool:
    """As `Persistable.is_constant`, without reading the whole signature."""
    function = argument.block.parent_op()
    listed = function.arg_attrs if isinstance(function, FuncOp) else None
    fields = _declared(listed).get(argument.index) if listed else None
    return bool(fields and fields["is_constant"])


def functions(module: ModuleOp) -> list[FuncOp]:
    """The functions with bodies, in nested modules too."""
    found = []
    for op in module.ops:
        if isinstance(op, ModuleOp):
            found += functions(op)
        elif isinstance(op, FuncOp) and op.body.blocks:
            found.append(op)
    return found


def entry_function(module: ModuleOp) -> FuncOp:
    """The only function, or the one called `main`."""
    found = functions(module)
    chosen = found if len(found) == 1 else [f for f in found if f.sym_name.data == "main"]
    if len(chosen) != 1:
        raise ProgramError(f"expected one function, or one called @main, but found {len(found)}")
    return chosen[0]


def set_name(value: SSAValue, name: str | None) -> None:
    """xDSL's own setter drops a numeric suffix, which would turn `feed_1` into `feed`."""
    value._name = name


def new_argument(block: Block, type: Attribute) -> BlockArgument:
    """For `set_arguments`. It can be used before then."""
    return BlockArgument(type, block, -1, UnknownLoc())


def set_arguments(block: Block, arguments: Iterable[BlockArgument]) -> None:
    """All at once, since xDSL copies them all for each one that it adds or erases."""
    block._args = tuple(arguments)
    for index, argument in enumerate(block.args):
        argument.index = index


def retype(value: SSAValue, spec: Spec) -> SSAValue:
    """In place, since xDSL would copy all the arguments, or all the results, for each."""
    value._type = tensor_type(spec)
    return value


def cloned(function: FuncOp) -> FuncOp:
    """As `clone`, which adds the arguments one at a time."""
    old, copy = function.body.block, function.clone_without_regions()
    copy.body.add_block(new := Block(arg_types=old.arg_types))
    values: dict[SSAValue, SSAValue] = dict(zip(old.args, new.args, strict=True))
    for source, argument in zip(old.args, new.args, strict=True):
        argument.name_hint, argument.location = source.name_hint, source.location
    new.add_ops(op.clone(values) for op in old.ops)
    return copy
