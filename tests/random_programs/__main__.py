"""Compares random programs, compiled and eager, and counts how many ran in each way."""

import argparse
import gc
import json
import os
import sys
import time
import traceback
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest

from ..conftest import use_cuda
from . import sanitizers
from .drafts import SCALES
from .trials import COMPILERS, GROUP, HOST_FAMILIES, TooSensitive, shrunk, trials

CHOSEN = ("scale", "target", "threads", "compiler")
GOOD = ("agree", "too sensitive to compare")


def parse():
    parser = argparse.ArgumentParser("python -m tests.random_programs", description=__doc__)
    parser.add_argument("seeds", help="FIRST:END, as in 0:20000, or one seed")
    parser.add_argument("--scale", choices=SCALES)
    parser.add_argument("--target", choices=[*HOST_FAMILIES, "cuda"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--compiler", choices=COMPILERS)
    parser.add_argument("--sanitize", choices=sanitizers.SANITIZERS)
    parser.add_argument("--shrink", action="store_true", help="cut down each failure, and show it")
    parser.add_argument("--log", type=Path, help="record outcomes here, and skip what it has")
    parser.add_argument("--seconds", type=float, help="start nothing after this long")
    return parser.parse_args()


def outcome(trial, shrinks):
    try:
        trial.check()
    except TooSensitive:
        return GOOD[1]
    except Exception:
        print(f"Seed {trial.programs[0].seed}: {traceback.format_exc(-4)}", flush=True)
        if shrinks:
            print(shrunk(trial), flush=True)
        return "fail"
    return GOOD[0]


def search(options, records):
    first, _, end = options.seeds.partition(":")
    seeds, start = range(int(first), int(end or int(first) + 1)), time.monotonic()
    done = {seed for record in records.values() for seed in record["seeds"]}

    def note(record):
        records[record["seeds"][0]] = record
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(record), file=log)

    for group in dict.fromkeys(seed // GROUP for seed in seeds if seed not in done):
        with pytest.MonkeyPatch.context() as monkeypatch:
            use_cuda("cuda-reversed" if group % 2 else "cuda-emulated", monkeypatch)
            for trial in trials(group, **{name: getattr(options, name) for name in CHOSEN}):
                own = [program.seed for program in trial.programs]
                if own[0] in done or not any(seed in seeds for seed in own):
                    continue
                # The emulator builds with no sanitizer.
                if options.sanitize and trial.target == "cuda":
                    continue
                if options.seconds and time.monotonic() - start > options.seconds:
                    return
                record = {"seeds": own, **trial.settings()}
                # This stands if the process dies.
                note(record | {"outcome": "crash"})
                result = outcome(trial, options.shrink)
                note(record | {"outcome": result, "reached": sorted(trial.reached)})


def report(records):
    for name in dict.fromkeys(name for record in records for name in record if name != "seeds"):
        programs, builds = Counter(), Counter()
        for record in records:
            values = record.get(name, []) if name == "reached" else [record[name]]
            builds.update(values)
            programs.update(values * len(record["seeds"]))
        counts = (f"{value} {count} ({builds[value]})" for value, count in sorted(programs.items()))
        print(f"{name}: {', '.join(counts)}")
    print(f"{sum(len(record['seeds']) for record in records)} programs ({len(records)} builds)")


def main():
    options = parse()
    if options.sanitize and not sanitizers.is_preloaded(options.sanitize):
        environment = os.environ | sanitizers.environment(options.sanitize)
        os.execve(sys.executable, sys.orig_argv, environment)
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    records = {record["seeds"][0]: record for record in map(json.loads, lines)}
    # The passes make many objects, and collecting them so often takes a fifth of the time.
    gc.set_threshold(50_000)
    with sanitizers.guarding(options.sanitize) if options.sanitize else nullcontext():
        search(options, records)
    report(records.values())
    return any(record["outcome"] not in GOOD for record in records.values())


if __name__ == "__main__":
    sys.exit(main())
