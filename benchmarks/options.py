"""What the command line chose, for every section."""

import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines import ENGINES, Setup
from benchmarks.workloads import TRAINING, Training


@dataclass(frozen=True)
class Options:
    rows: list[str]
    engines: list[str]
    rounds: int
    seconds: float
    cores: int
    seed: int
    neighbours: int
    verbose: bool
    rehearse: bool
    model_folders: list[Path]
    models: list[Path]
    batches: list[int]
    ops: re.Pattern[str]

    @property
    def training(self) -> list[Training]:
        return [workload for workload in TRAINING if workload.name in self.rows]

    def setups(self, kind: str) -> list[Setup]:
        """Every way to run this kind of workload. Only the peers get a second try, on one core."""
        return [
            Setup(name, threads, variant)
            for name in self.engines
            for variant in ENGINES[name].variants.get(kind, ())
            for threads in ([self.cores] if name == "fluid" else sorted({1, self.cores}))
        ]

    def gpu_setups(self) -> list[Setup]:
        return [
            Setup(name, self.cores, variant, on_gpu=True, is_rehearsal=self.rehearse)
            for name in self.engines
            for variant in ENGINES[name].gpu_variants
        ]
