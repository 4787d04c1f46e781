"""What each pass's rules did, with their declines traced back to the program's ops."""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import NamedTuple

from fluid.reporting.graphs import OpGraph
from fluid.reporting.nodes import Op
from fluid.transforms.history import Step


class RuleRecord(NamedTuple):
    name: str
    hits: int
    declines: int
    # For each reason, the ops behind each decline.
    reasons: dict[str, list[list[Op]]]


class PassRecord(NamedTuple):
    step: Step
    summary: str
    rules: list[RuleRecord]


def pass_record(step: Step, source: OpGraph) -> PassRecord:
    """Each decline is also noted on its ops."""
    rules = []
    for name in {**step.rules.hits, **step.rules.declines}:
        reasons: defaultdict[str, list[list[Op]]] = defaultdict(list)
        declines = step.rules.declines.get(name, [])
        for decline in declines:
            reasons[decline.reason].append(ops := source.ancestors(decline.op))
            for op in ops:
                op.declines.append((name, decline.reason))
        rules.append(RuleRecord(name, step.rules.hits[name], len(declines), dict(reasons)))
    return PassRecord(step, (inspect.getdoc(step.applied) or "").partition("\n\n")[0], rules)
