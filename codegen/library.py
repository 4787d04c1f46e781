"""Instantiates the vector helpers that a program's C mentions, and only those.

A header is a list of definitions separated by blank lines. `name_$v` becomes `name_f32x16`, and:

    $v, $m, $u   the vector type, and the signed and unsigned integer vectors of its shape
    $half, $wide the vector of half as many lanes, and the f64 vector of that many
    $s, $lanes   its element type and their number;  $bits  its width
    $packed      ps or pd;  $precision  s or d;  $word  d or q;  $libm  the libm function
    $each{...}   the text once for each lane, with # as the lane's number
"""

from __future__ import annotations

import functools
import re
from importlib import resources
from typing import NamedTuple

from fluid.dialect.cpus import Cpu

SCALAR_TYPES = {
    "f32": "float",
    "f64": "double",
    "i32": "int32_t",
    "i64": "int64_t",
    "u8": "uint8_t",
    "u32": "uint32_t",
    "u64": "uint64_t",
}
_MENTION = re.compile(rf"\b(?:(\w+)_)?({'|'.join(SCALAR_TYPES)})x(\d+)\b")
_BINARY_LIBM = ("pow", "fmod")


class Vector(NamedTuple):
    element: str
    lanes: int

    def __str__(self) -> str:
        return f"{self.element}x{self.lanes}"

    @property
    def bytes(self) -> int:
        return int(self.element[1:]) // 8 * self.lanes

    def of_kind(self, kind: str) -> Vector:
        return Vector(kind + self.element[1:], self.lanes)


def header(name: str) -> str:
    return resources.files("fluid.codegen.headers").joinpath(f"{name}.h").read_text("utf-8")


@functools.cache
def _definitions(name: str) -> dict[str, str]:
    blocks = header(name).strip().split("\n\n")
    return {found[1]: block for block in blocks if (found := re.search(r"(\w+)_\$v\(", block))}


def _headers(vector: Vector, cpu: Cpu | None) -> list[str]:
    """Most specific first."""
    general = ["vector"] if cpu else ["cuda_vector", "vector"]
    if cpu and cpu.family == "avx512" and 16 <= vector.bytes <= 64:
        general.insert(0, "avx512_masks")
    if vector.element[0] != "f":
        is_wide = cpu and cpu.family == "avx512" and vector.bytes >= 16
        return [*["avx512_integer"] * bool(is_wide), "integer", *general]
    if cpu is None:
        return general
    native = {
        ("avx512", 64): "avx512",
        ("avx512", 32): "avx2",
        ("avx2", 32): "avx2",
        ("neon", 16): "neon",
    }
    specific = (
        "avx512_bf16" if cpu.uses_bf16 and vector.element == "f32" else None,
        "avx512_f32" if (cpu.family, str(vector)) == ("avx512", "f32x16") else None,
        own := native.get((cpu.family, vector.bytes)),
        "maths_f32" if vector.element == "f32" else None,
        "maths_fused" if own else None,
        "maths_f64" if vector.element == "f64" else None,
        "maths",
    )
    return [*filter(None, specific), "vector"]


def _instantiate(name: str, vector: Vector, cpu: Cpu | None) -> str:
    if not name and cpu is None:
        return f"typedef lanes<{SCALAR_TYPES[vector.element]}, {vector.lanes}> {vector};"
    if not name:
        # A long is not a long long to GCC's builtins, though both have 64 bits.
        scalar = "long long" if vector.element == "i64" else SCALAR_TYPES[vector.element]
        return f"typedef {scalar} {vector} __attribute__((vector_size({vector.bytes})));"
    found = (_definitions(file).get(name) for file in _headers(vector, cpu))
    arity = "binary" if name in _BINARY_LIBM else "unary"
    text = next(filter(None, found), _definitions("libm")[arity].replace(arity, name))
    is_single = vector.element == "f32"
    placeholders = {
        "packed": "ps" if is_single else "pd",
        "precision": "s" if is_single else "d",
        "word": "d" if vector.element[1:] == "32" else "q",
        "libm": name + "f" * is_single,
        "lanes": vector.lanes,
        "bits": 8 * vector.bytes,
        "half": vector._replace(lanes=vector.lanes // 2),
        "wide": Vector("f64", vector.lanes // 2),
        "v": vector,
        "m": vector.of_kind("i"),
        "u": vector.of_kind("u"),
        "s": SCALAR_TYPES[vector.element],
    }
    text = re.sub(rf"\$({'|'.join(placeholders)})", lambda m: str(placeholders[m[1]]), text)
    lanes = [str(lane) for lane in range(vector.lanes)]
    return re.sub(
        r"\$each\{(.*?)\}", lambda m: ", ".join(m[1].replace("#", i) for i in lanes), text
    )


def helpers_for(code: str, cpu: Cpu | None) -> str:
    """Every type and helper that `code` needs, each after those that it needs in turn.

    Without a CPU, they are for a GPU.
    """
    seen: set[tuple[str, Vector]] = set()
    types: list[str] = []
    helpers: list[str] = []

    def include(text: str) -> None:
        for name, element, lanes in _MENTION.findall(text):
            if (key := (name, Vector(element, int(lanes)))) not in seen:
                seen.add(key)
                definition = _instantiate(*key, cpu)
                include(definition)
                (helpers if name else types).append(definition)

    include(code)
    return "\n\n".join(["\n".join(sorted(types)), *helpers])
