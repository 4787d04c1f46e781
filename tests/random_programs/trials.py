"""Programs that are compiled as one function, in one way, and compared with their eager results."""

import json
import os
import random
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import fluid
from fluid import building, family, naming, targets
from fluid.dialect.attributes import noted_ints
from fluid.dialect.cpus import CPUS, host_cpu
from fluid.dialect.signature import Signature
from fluid.runtime import toolchain
from fluid.runtime.cache import Entry, cache_folder
from fluid.transforms import statistics

from .drafts import SCALES
from .programs import random_program

# Seeds come in groups that share their scale and target, so that several can share a build.
GROUP = 10
HOST_FAMILIES = [
    cpu.name for cpu in CPUS[CPUS.index(host_cpu()) :] if cpu.name != "neon" or cpu == host_cpu()
]
# How often each is drawn. Most builds are of the kind that takes least time.
COMPILERS = {"clang -O0": 15, "clang -O2": 1, "gcc -O0": 1, "gcc -O1": 1, "gcc -O2": 2}


class Disagreement(AssertionError):
    pass


class TooSensitive(Exception):
    """Eager results move as far for a few roundings' worth of noise, so they prove nothing."""


def _features(function):
    if Signature(function).sizes:
        yield "named sizes"
    for op in function.body.block.ops:
        yield from ["shared work"] * ("split" in op.attributes)
        yield from ["cache blocks"] * any(noted_ints(op, "scratch")[1:])


def _built(compiler, sources, flags, folder):
    """As `build_library` would, but with this compiler, if it is installed, and this level."""
    name, level = compiler.split()
    default, *arguments = toolchain.c_compiler()
    # Without optimization, inlining takes a third of the time and gains nothing.
    flags = [*arguments, *flags, level, *["-Dalways_inline=unused"] * (level == "-O0")]
    (folder / "program.c").write_text(*sources)
    job = {"program.o": [*flags, "-fPIC", "-pipe", "-c", "program.c"]}
    toolchain.run_compiler([shutil.which(name) or default], job, folder)
    job = {"program.so": ["-shared", "-pthread", "program.o", "-lm"]}
    toolchain.run_compiler([default, *arguments], job, folder)
    return (folder / "program.so").read_bytes()


def uncached(key, build):
    """The key does not cover what a trial changes, and no program is needed twice."""
    with cache_folder() as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        description, library = build(Path(scratch))
    return Entry(json.loads(json.dumps(description)), library)


@dataclass(frozen=True)
class Trial:
    programs: tuple
    scale: str
    # A CPU family, or "cuda".
    target: str
    threads: int
    passes: tuple
    is_frozen: bool
    # The values of a size that is named, if there is one.
    sizes: tuple
    # A C compiler and its level of optimization.
    compiler: str
    # The rules that applied when it was compiled, and what its kernels came to use.
    reached: set = field(default_factory=set, compare=False)

    def __str__(self):
        notes = f"# {self.settings()}\n# passes={self.passes}"
        return "\n\n".join([*map(str, self.programs), notes])

    def settings(self):
        return {
            **{name: getattr(self, name) for name in ("scale", "target", "threads", "compiler")},
            "passes": "all" if self.passes == fluid.OPTIONAL_PASSES else "some, shuffled",
            "weights": "constant" if self.is_frozen else "variable",
            "sizes": "changing" if self.sizes else "fixed",
        }

    def run(self, wrap, **names):
        """The results of each call of `wrap(function)`, and the persistables after it."""
        functions, states = zip(*(each.start(**names) for each in self.programs), strict=True)
        fluid.seed(0)
        function = wrap(lambda feeds: [f(*own) for f, own in zip(functions, feeds, strict=True)])
        seen = []
        for feeds in zip(*(program.calls for program in self.programs), strict=True):
            copies = [[array.copy() for array in own] for own in feeds]
            results = function(copies)
            for program, own, state in zip(self.programs, results, states, strict=True):
                labels = [(program, x) for x in (*program.results, *program.persistables)]
                seen += zip(labels, [*map(np.array, own), *(p.numpy() for p in state)], strict=True)
            for given, originals in zip(copies, feeds, strict=True):
                pairs = zip(given, originals, strict=True)
                assert all(x.tobytes() == y.tobytes() for x, y in pairs), "a feed was written"
        return seen

    def eagerly(self, **names):
        def wrap(function):
            return lambda feeds: function([list(map(fluid.tensor, own)) for own in feeds])

        return self.run(wrap, **names)

    def compiled(self):
        def wrap(function):
            target = "cuda" if self.target == "cuda" else "cpu"
            jitted = fluid.jit(function, target, self.threads, passes=self.passes)

            def call(feeds):
                results = jitted(feeds)
                # What a call finds there must not matter. These bytes are NaN, or -1.
                if target == "cpu":
                    jitted.last_run.binding.executable.workspace[:] = 0xFF
                return results

            return call

        with self._settings(), statistics.collecting() as rules:
            results = self.run(wrap)
        self.reached.update(+rules.hits)
        return results

    @contextmanager
    def _settings(self):
        later = tuple(array.shape for program in self.programs for array in program.calls[-1])

        def foreseen(calls, open_axes):
            """Names the sizes that will change at once, which saves the first compile."""
            return naming.patterns([later, *calls] if self.sizes else calls, open_axes)

        def noting(function, *rest, build=building.compiled_entry):
            self.reached.update(_features(function))
            return build(function, *rest)

        with (
            patch.object(building, "compiled_entry", noting),
            patch.object(building, "cached", uncached),
            patch.dict(os.environ, {} if self.target == "cuda" else {"FLUID_CPU": self.target}),
            patch.object(targets, "build_library", partial(_built, self.compiler)),
            patch.object(family, "patterns", foreseen),
            patch.object(targets, "available_threads", lambda: 1),
        ):
            yield

    def _blurred(self, seed):
        """Eager results, with noise of a few roundings on each value that is not exact."""
        rng = np.random.default_rng(seed)

        def blur(x):
            if x.dtype.kind != "f":
                return x
            size = 4 * np.finfo(x.dtype).eps * np.abs(x.numpy()).max(initial=0)
            return x + np.asarray(size * rng.standard_normal(x.shape), x.dtype)

        programs = tuple(program.blurred() for program in self.programs)
        return replace(self, programs=programs).eagerly(blur=blur)

    def check(self):
        expected = self.eagerly()
        wrong = _excesses(self.compiled(), expected)
        if not wrong:
            return
        noise = [_excesses(self._blurred(seed), expected, 0) for seed in range(6)]
        for index, excess in wrong.items():
            (program, x), _ = expected[index]
            if not x.error or excess > 2 * max(each.get(index, 0) for each in noise):
                raise Disagreement(f"{x} of program {program.seed}: {excess:.3g} times its bound")
        raise TooSensitive


def _excesses(found, expected, least=1):
    """By each array's position, its error over its bound, where that is more than `least`."""
    excesses = {}
    for index, (((_, x), array), (_, wanted)) in enumerate(zip(found, expected, strict=True)):
        finite = np.isfinite(wanted)
        if (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
            excesses[index] = np.inf
        elif np.array_equal(array, wanted, equal_nan=True):
            continue
        elif not x.error or not np.array_equal(array[~finite], wanted[~finite], equal_nan=True):
            excesses[index] = np.inf
        else:
            bound = x.error * np.abs(wanted[finite]).max(initial=1)
            error = np.abs(array[finite] - wanted[finite]).max(initial=0)
            excesses[index] = np.nan_to_num(error / bound, nan=np.inf)
    return {index: excess for index, excess in excesses.items() if excess > least}


def trials(group, **chosen):
    """Those that cover one group of seeds. `chosen` replaces settings that would be drawn."""
    rng = random.Random(f"group {group}")

    def drawn(name, **weights):
        value = rng.choices(list(weights), list(weights.values()))[0]
        return chosen.get(name) or value

    scale = drawn("scale", small=19, medium=5, large=1)
    target = drawn("target", cuda=1, **dict.fromkeys(HOST_FAMILIES, 4))
    seeds = list(range(group * GROUP, (group + 1) * GROUP))
    while seeds:
        is_frozen, is_named = rng.random() < 0.3, rng.random() < 0.3
        sizes = rng.sample(sorted(set(SCALES[scale].dims[:-2]) - {0}), 2) if is_named else ()
        count = rng.choice((1, 3, 5) if is_named or scale == "large" else (1, 5, 10, 10))
        # All of the optional passes, or some of them in any order.
        passes = fluid.OPTIONAL_PASSES
        if rng.random() < 0.6:
            passes = tuple(rng.sample(passes, rng.randint(0, len(passes))))
        threads, compiler = rng.choice((1, 1, 2, 2, 2, 3)), drawn("compiler", **COMPILERS)
        threads = chosen.get("threads") or threads
        programs = tuple(random_program(seed, scale, is_frozen, sizes) for seed in seeds[:count])
        del seeds[:count]
        trial = Trial(programs, scale, target, threads, passes, is_frozen, tuple(sizes), compiler)
        # The emulator has its own compiler, so this one builds only what runs on the host.
        yield replace(trial, threads=1, compiler="gcc -Og") if target == "cuda" else trial


def shrunk(trial):
    """A smaller trial that fails in the same way."""

    def fault(candidate):
        try:
            candidate.check()
        except Exception as error:
            return type(error)

    def without(items, index):
        return items[:index] + items[index + 1 :]

    def candidates(trial):
        if len(trial.programs) > 1:
            yield from (replace(trial, programs=(program,)) for program in trial.programs)
            for index in range(len(trial.programs)):
                yield replace(trial, programs=without(trial.programs, index))
        for index, program in enumerate(trial.programs):
            for smaller in program.smaller():
                programs = (*trial.programs[:index], smaller, *trial.programs[index + 1 :])
                yield replace(trial, programs=programs)

    original = fault(trial)
    while smaller := next((each for each in candidates(trial) if fault(each) is original), None):
        trial = smaller
    for name in trial.passes:
        fewer = replace(trial, passes=tuple(other for other in trial.passes if other != name))
        trial = fewer if fault(fewer) is original else trial
    return trial
