"""Records the ops that Python code applies, as a function in the fluid dialect."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, BlockArgument, Region, SSAValue

from fluid import archive, randomness
from fluid.arrays import working_dtype
from fluid.caller import user_line
from fluid.dialect.attributes import tensor_type
from fluid.dialect.collector import collector_paused
from fluid.dialect.definition import Definition, Settings
from fluid.dialect.errors import ArgumentError
from fluid.dialect.operation import create
from fluid.dialect.signature import Persistable, Signature, new_argument, set_arguments, set_name
from fluid.dialect.spec import Array, Spec
from fluid.dialect.syntax import source_location, to_text
from fluid.parameter import Buffer, Parameter
from fluid.runtime.storage import LOCK, Borrowed, Storage
from fluid.tape import Node, Step
from fluid.traced_sizes import Guards
from fluid.watched import Changes

# What a persistable is to a module. The random state belongs to the process, and is not saved.
Role: TypeAlias = Literal["parameter", "frozen", "buffer", "random_state"]
ROLES = get_args(Role)
_FOREIGN, _NUMERIC = re.compile(r"[^\w.]", re.ASCII), re.compile(r"[\d_]*$|\d")


@dataclass(eq=False)
class Program:
    """A function in the fluid dialect, with the storage of its persistables. `str()` is MLIR."""

    module: ModuleOp
    feeds: list[str]
    fetches: list[str]
    persistables: dict[str, Storage]
    roles: dict[str, Role]

    def __str__(self) -> str:
        return to_text(self.module)

    def save(self, path: archive.PathLike) -> None:
        """Writes it, with its persistables' values, for `fluid.load` and `fluid.compile`."""
        with LOCK:
            tensors = {
                f"persistable.{name}": storage.read()
                for name, storage in self.persistables.items()
                if self.roles[name] != "random_state"
            }
        # The generic form does not depend on any op's own syntax.
        contents = {"mlir": to_text(self.module, generic=True), "roles": self.roles}
        archive.write(path, "program", contents, tensors)


def role_of(owner: object) -> Role:
    """The role of a persistable that was read from this variable or array."""
    if owner is randomness.STATE:
        return "random_state"
    if not isinstance(owner, Parameter) or isinstance(owner, Buffer):
        return "buffer"
    return "parameter" if owner.requires_grad else "frozen"


def _identifier(name: str) -> str:
    """xDSL takes a name such as `0` or `_0` for no name at all."""
    name = _FOREIGN.sub("_", name)
    return f"v{name}" if _NUMERIC.match(name) else name


class Trace:
    def __init__(self, guards: Guards) -> None:
        self.block, self.guards = Block(), guards
        self.arguments: list[BlockArgument] = []
        self.feeds: dict[SSAValue, str] = {}
        # For each variable, array or eager tensor that was read: what keeps its id alive, its
        # storage, its name, and its first value.
        self.captured: dict[object, tuple[object, Storage, str, Node]] = {}
        self.assigned: dict[object, Node] = {}
        # Modules and optimizers that took part, and whether one was left holding a traced tensor.
        self.participants: dict[int, object] = {}
        self.left_tensors = False
        self.changes = Changes()

    def _argument(self, spec: Spec, source: object = None) -> Node:
        self.arguments.append(value := new_argument(self.block, tensor_type(spec.checked())))
        return Node(Step([value], [spec], source=source, recorder=self))

    def feed(self, spec: Spec, label: str) -> Node:
        node = self._argument(spec)
        self.feeds[node.payload] = label
        return node

    def _capture(
        self, key: object, owner: object, storage: Callable[[], Storage], name: str = ""
    ) -> Node:
        if key not in self.captured:
            made = storage()
            self.captured[key] = (
                owner,
                made,
                name,
                self._argument(made.spec, owner if name else None),
            )
        return self.assigned.get(key) or self.captured[key][3]

    def read(self, variable: object, storage: Storage, name: str) -> Node:
        return self._capture(id(variable), variable, lambda: storage, name)

    def write(self, variable: object, value: Node) -> None:
        self.assigned[id(variable)] = Node(Step([value.payload], [value.spec], source=variable))

    def borrow(self, array: Array) -> Node:
        return self._capture(id(array), array, lambda: Borrowed(array, working_dtype(array.dtype)))

    def adopt(self, node: Node) -> Node:
        return self._capture(node.key, node, lambda: Storage.holding(node.payload))

    def record(self, op: Definition, operands: Sequence[Node], settings: Settings) -> Sequence[Any]:
        place = user_line()
        try:
            created = create(op, [x.payload for x in operands], settings, source_location(*place))
        except ArgumentError as error:
            blamed = [f"argument {label}" for label in dict.fromkeys(self._origins(operands))]
            parts = (str(place), " and ".join(blamed), str(error))
            error.args = (": ".join(filter(None, parts)),)
            raise error.with_traceback(None) from None
        self.block.add_op(created)
        return created.results

    def _origins(self, operands: Sequence[Node]) -> Iterator[str]:
        for node in operands:
            while node.step.operands:
                node = node.step.operands[0]
            if node.payload in self.feeds:
                yield f"{self.feeds[node.payload]} ({node.spec})"

    @collector_paused()
    def finish(self, fetches: Sequence[Node], prefixes: Sequence[str]) -> Program:
        """Names persistables first, then feeds, fetches and temporaries. The first name wins."""
        taken: set[str] = set()

        def fresh(prefix: str) -> Iterator[str]:
            for name in (f"{prefix}{number}" for number in itertools.count()):
                if _identifier(name) not in taken:
                    taken.add(_identifier(name))
                    yield name

        persistables, storages, unnamed = [], {}, fresh("captured_")
        roles: dict[str, Role] = {}
        names = {name: None for _, _, name, _ in self.captured.values() if name}
        taken.update(map(_identifier, names))
        for key, (owner, storage, name, node) in self.captured.items():
            name = next(fresh(f"{name}_")) if name in storages else name or next(unnamed)
            update = self.assigned[key].payload if key in self.assigned else None
            persistables.append(
                Persistable(name, node.payload, update, is_constant=storage.is_constant)
            )
            storages[name], roles[name] = storage, role_of(owner)
            set_name(node.payload, _identifier(name))
        returned = [node.payload for node in fetches]
        temporaries = [result for op in self.block.ops for result in op.results]
        for prefix, values in zip(prefixes, (self.feeds, returned, temporaries), strict=True):
            numbered = fresh(prefix)
            for value in values:
                set_name(value, value.name_hint or _identifier(next(numbered)))
        set_arguments(self.block, self.arguments)
        self.block.add_op(ReturnOp())
        function = FuncOp("main", (self.block.arg_types, []), Region(self.block))
        signature = Signature(function)
        signature.fetches, signature.persistables = returned, persistables
        signature.write()
        feed_names, fetch_names = (
            [v.name_hint or "" for v in part] for part in (self.feeds, returned)
        )
        return Program(ModuleOp([function]), feed_names, fetch_names, storages, roles)
