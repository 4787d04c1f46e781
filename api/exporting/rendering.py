"""The text of an export's files: the generated code, inside the templates in this folder."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

import jinja2
from xdsl.ir import SSAValue

from fluid.codegen.c_body import c_type
from fluid.codegen.writer import SIZE_PREFIX, integer
from fluid.dialect.attributes import noted_dims, value_spec
from fluid.dialect.gpu import NVCC_FLAGS
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import Size, bounds
from fluid.dialect.spec import Spec
from fluid.exporting import c_text
from fluid.exporting.memory import Memory, padded
from fluid.exporting.planning import CText, CudaText, Plan
from fluid.exporting.state_file import state_header
from fluid.exporting.subjects import Subject

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fluid.exporting", "."),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"literal": c_text.literal, "literals": c_text.literals, "integer": integer}
_TEMPLATES.globals["runtime_header"] = lambda name: (
    resources.files("fluid.runtime").joinpath(name).read_text("utf-8").strip()
)


class Argument(NamedTuple):
    """An input or output of the exported function."""

    label: str
    identifier: str
    spec: Spec
    type: str
    # At the largest sizes.
    elements: int

    @property
    def is_sized(self) -> bool:
        return any(isinstance(dim, Size) for dim in self.spec.shape)


def _arguments(
    prefix: str, labels: Sequence[str], values: Sequence[SSAValue], largest: Mapping[str, int]
) -> list[Argument]:
    ranges = {name: (1, value) for name, value in largest.items()}
    specs = list(map(value_spec, values))
    return [
        Argument(label, prefix + word, spec, c_type(value), bounds(spec.elements, ranges)[1])
        for label, word, spec, value in zip(
            labels, c_text.words(labels), specs, values, strict=True
        )
    ]


class Rendering:
    """Templates know it as `m`."""

    def __init__(
        self,
        name: str,
        subject: Subject,
        plan: Plan,
        memory: Memory,
        target: CText | CudaText,
        largest: Mapping[str, int],
    ) -> None:
        self.name, self.plan, self.memory, self.target = name, plan, memory, target
        signature = Signature(plan.function)
        self.inputs = _arguments("in_", subject.inputs, signature.feeds, largest)
        self.outputs = _arguments("out_", subject.outputs, signature.fetches, largest)
        words = c_text.words(signature.sizes)
        # The variable, the macro for its maximum, and that maximum.
        self.sizes = [
            (SIZE_PREFIX + size, f"{name}_MAX_{word}".upper(), largest[size])
            for size, word in zip(signature.sizes, words, strict=True)
        ]
        self.conditions = noted_dims(plan.function, "fluid.conditions")
        self.checks = [
            message if feed is None else f"input {subject.inputs[feed]}: {message}"
            for message, feed in plan.checks
        ]
        self.learns = bool(signature.updated)
        self.rates = [v for v in memory.variables if re.fullmatch(r"learning_rate_\d+", v.name)]
        self.state_header = state_header(subject.program, [v[:2] for v in memory.variables])
        self.saved_bytes = len(self.state_header) + sum(v.spec.nbytes for v in memory.variables) + 4
        # On a GPU, a flag for each check follows the code's own workspace.
        self.flags_offset = padded(plan.workspace_bytes)
        self.workspace_bytes = padded(
            max(self.flags_offset + 4 * len(plan.checks) * target.is_gpu, 1)
        )
        self.threads = target.threads if isinstance(target, CText) else 1
        self.uses_cublas = "<cublas_v2.h>" in plan.code
        self.suffix = "cu" if target.is_gpu else "c"
        # Weights suit the code that they were laid out for, whatever their values.
        digest = hashlib.sha256(repr((plan.code, memory.places, memory.variables)).encode())
        self.mark = int.from_bytes(digest.digest()[:8])

    def command(self, is_embedded: bool) -> str:
        """Builds the example."""
        files = [f"{self.name}.{self.suffix}", f"{self.name}_main.{self.suffix}"]
        files += [f"{self.name}_weights.c"] * is_embedded
        if isinstance(self.target, CudaText):
            flags = ["nvcc", *NVCC_FLAGS, "-arch=native", *files, *["-lcublas"] * self.uses_cublas]
        else:
            threading = ["-pthread"] * (self.threads > 1)
            flags = ["cc", *self.target.cpu.compiler_flags, *threading, *files, "-lm"]
        return " ".join([*flags, "-o", self.name])

    def text(self, template: str, **extra: object) -> str:
        names = {"name": self.name, "NAME": self.name.upper(), "gpu": self.target.is_gpu}
        return _TEMPLATES.get_template(f"{template}.jinja").render(m=self, **names, **extra)
