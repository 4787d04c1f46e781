"""Gathers what is known of a variant, and fills in the page's templates."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from fluid.archive import PathLike, as_path, replace_file
from fluid.dialect.errors import ArgumentError, FluidError
from fluid.dialect.kernel import ExchangeOp
from fluid.dialect.signature import functions
from fluid.dialect.work import with_derived_sizes
from fluid.profiles import Profile
from fluid.profiling import check_seconds
from fluid.reporting.graphs import KernelGraph, Names, OpGraph, kernel_title
from fluid.reporting.memory import arena_buffers
from fluid.reporting.nodes import Kernel
from fluid.reporting.passes import pass_record
from fluid.reporting.rehearsal import Rehearsal, Rejected
from fluid.reporting.roofline import Roofline
from fluid.reporting.sources import CSources, CudaSources
from fluid.runtime.storage import LOCK
from fluid.targets import Target
from fluid.transforms.history import recording
from fluid.variant import Variant

try:
    from fluid.reporting import layout
except ModuleNotFoundError as error:
    raise FluidError(
        f"a report needs {error.name}, from the report extra: pip install 'fluid-compiler[report]'"
    ) from None

_FOLDER = Path(__file__).parent
_PREFIXES = dict(enumerate(("n", "µ", "m", "", "k", "M", "G", "T", "P"), start=-3))


def in_units(value: float, unit: str) -> str:
    """Three figures, with a metric prefix."""
    value = float(f"{value:.3g}")
    power = math.floor(math.log10(value) / 3) if value else 0
    power = min(max(power, min(_PREFIXES)), max(_PREFIXES))
    return f"{value / 1000**power:.3g} {_PREFIXES[power]}{unit}"


def _percent(fraction: float, digits: int = 0) -> str:
    return f"{fraction:.{digits}%}"


def _render(contents: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"units": in_units, "percent": _percent}
    environment.globals["layout"] = layout
    style, script = ((_FOLDER / name).read_text("utf-8") for name in ("page.css", "page.js"))
    # The page's policy lets only this script run.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = environment.get_template("page.jinja")
    return template.render(**contents, style=style, script=script, digest=digest)


def _timings(kernels: list[Kernel], profile: Profile) -> dict[str, Any]:
    """Also gives each kernel its figures."""
    for kernel, measured in zip(kernels, profile.kernels, strict=True):
        kernel.figures = profile.figures([measured])
    return {
        "profile": profile,
        "whole": profile.figures(profile.kernels),
        "kinds": [
            (kernel_title(alike[0].ops), len(alike), profile.figures(alike))
            for alike in profile.kinds()
        ],
        "roofline": Roofline(kernels, profile),
    }


def write_report(
    variant: Variant,
    target: Target,
    path: PathLike,
    inputs: Mapping[str, Any],
    seconds: float,
    title: str | None,
    results: Sequence[str],
) -> None:
    title = title or as_path(path).stem
    check_seconds(seconds)
    if not isinstance(inputs, Mapping):
        raise ArgumentError(f"inputs maps names to arrays, but found a {type(inputs).__name__}")
    profile, untimed = None, "Kernels on a GPU are not timed here; use Nsight Systems."
    with LOCK:
        variant.prepare()
        with recording() as histories:
            planned = variant.planned()
        if not target.is_gpu:
            try:
                profile = Rehearsal(variant, planned, inputs).profile(seconds)
            except Rejected as error:
                untimed = f"It was not timed, since a check failed: {error}. Give real inputs."
    history, sizes = histories[-1], with_derived_sizes(planned, variant.sizes)
    sources = (CudaSources if target.is_gpu else CSources)(planned)
    before = OpGraph(history.source, Names(list(variant.feeds), results), sizes)
    after = KernelGraph(planned, before, sources.functions, sizes)
    for other in functions(history.module):
        for op in other.body.block.ops if other is not planned else ():
            for ancestor in before.ancestors(op):
                ancestor.is_precomputed = True
    kernels = list(after.kernels.values())
    contents = {
        "title": title,
        "target": target,
        "variant": variant,
        "stats": variant.binding.executable.stats(variant.sizes),
        "feeds": before.feeds,
        "ops": list(before.by_number.values()),
        "kernels": kernels,
        "before": layout.draw(before.nodes()),
        "after": layout.draw(after.nodes()),
        "buffers": list(arena_buffers(after, sources.places)),
        "passes": [pass_record(step, before) for step in history.steps],
        "sources": sources.texts(),
        "has_exchanges": any(isinstance(op, ExchangeOp) for op in after.ops),
        "made_up": [name for name in variant.feeds if name not in inputs],
        **(_timings(kernels, profile) if profile else {"profile": None, "untimed": untimed}),
    }
    # A name from a file may hold half of a surrogate pair.
    replace_file(path, _render(contents).encode(errors="backslashreplace"))
