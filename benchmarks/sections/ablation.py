"""What each optional pass buys, by turning it off."""

from benchmarks.engines import Setup
from benchmarks.measurement import Measurement
from benchmarks.options import Options
from benchmarks.race import race
from benchmarks.tables import MICROSECOND, TIMES, Row, quantity, show

# Each entry is the passes turned off. It is compared with the same entry less its last pass.
ABLATIONS: tuple[tuple[str, ...], ...] = (
    (),
    ("fc-fuse",),
    ("optimizer-fuse",),
    ("inplace",),
    ("pack-weights",),
    ("pad-rows",),
    ("prefetch",),
    # General fusion makes up for most of fc-fuse, which shows its own worth only without it.
    ("fuse",),
    ("fuse", "fc-fuse"),
    # update-fold runs first and takes the weights, which leaves optimizer-fuse little to do.
    ("update-fold",),
    ("update-fold", "optimizer-fuse"),
)
COUNTS = {"kernels": "kernels", "phases": "phases", "arena_bytes": "arena bytes"}


def ablation(options: Options) -> None:
    if "fluid" not in options.engines:
        return
    setups = [Setup("fluid", options.cores, without=passes) for passes in ABLATIONS]
    for workload, times in race(options.training, setups, options):
        by_passes = {each.setup.without: each for each in times}
        rows = [_row(by_passes[passes], by_passes[passes[:-1]]) for passes in ABLATIONS]
        show(f"{workload.name} with passes turned off. Changes are against the base.", rows)


def _row(ablated: Measurement, base: Measurement) -> Row:
    passes = ablated.setup.without
    row = {
        "pass off": passes[-1] if passes else "none",
        "base": f"{', '.join(passes[:-1])} off" if passes[:-1] else "default",
        "µs": quantity(ablated, MICROSECOND),
        "time": f"{ablated.median / base.median:.2f}{TIMES}",
    }
    for name, heading in COUNTS.items():
        count, change = ablated.stats[name], ablated.stats[name] - base.stats[name]
        row[heading] = f"{count:,} ({change:+,})" if change else f"{count:,}"
    return row
