"""Each kernel's speed against its arithmetic for each byte, under the machine's two limits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from fluid.profiles import Profile
from fluid.reporting.nodes import Kernel


class Axis:
    """Logarithmic, over whole powers of ten."""

    def __init__(self, values: Sequence[float], most_powers: int) -> None:
        self.high = math.floor(math.log10(max(values))) + 1
        self.low = max(math.floor(math.log10(min(values))), self.high - most_powers)
        self.ticks = [10.0**power for power in range(self.low, self.high + 1)]

    def at(self, value: float) -> float:
        """From 0 to 1. Anything smaller than its least tick is put there."""
        return max(math.log10(value) - self.low, 0) / (self.high - self.low)


class Roofline:
    def __init__(self, kernels: Iterable[Kernel], profile: Profile) -> None:
        computing = [k for k in kernels if k.figures.flops and k.work.bytes]
        # The largest are drawn first, so that they hide none.
        computing.sort(key=lambda kernel: -kernel.figures.seconds)
        points = {k: (k.work.flops / k.work.bytes, k.figures.flops) for k in computing}
        peak, bandwidth = profile.peak_flops, profile.peak_bandwidth
        ridge = peak / bandwidth
        self.x = Axis([ridge / 10, ridge * 2, *(x for x, _ in points.values())], most_powers=5)
        self.y = Axis([self.x.ticks[0] * bandwidth, peak, *(y for _, y in points.values())], 5)
        self.dots = [(k, self.x.at(x), self.y.at(y)) for k, (x, y) in points.items()]
        start = max(self.x.ticks[0], self.y.ticks[0] / bandwidth)
        corners = (start, start * bandwidth), (ridge, peak), (self.x.ticks[-1], peak)
        self.roof = [(self.x.at(x), self.y.at(y)) for x, y in corners]
