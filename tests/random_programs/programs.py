"""A whole random program, with the arguments of its calls."""

import re
from dataclasses import dataclass, replace

from . import arrays, cases, networks
from .drafts import FLOATS, NAMES, Draft, persistable

KINDS = arrays.KINDS + networks.KINDS + cases.KINDS
CALLS = 2


@dataclass(frozen=True)
class Program:
    seed: int
    feeds: list
    persistables: dict
    setup: list
    lines: list
    # The values that lines give, by name.
    values: dict
    results: list
    calls: list

    def __str__(self):
        body = [*self.lines, f"return [{', '.join(map(str, self.results))}]"]
        shapes = [dict.fromkeys(x.shape for x in each) for each in zip(*self.calls, strict=True)]
        shapes += [[p.shape] for p in self.persistables]
        notes = [
            f"# {x}: {x.dtype} {', then '.join(map(str, own))}"
            for x, own in zip((*self.feeds, *self.persistables), shapes, strict=True)
        ]
        opening = f"def program{self.seed}({', '.join(map(str, self.feeds))}):"
        return "\n".join([*notes, *self.setup, opening, *(f"    {line}" for line in body)])

    def start(self, **names):
        """Its function, and its persistables with their first values."""
        state = {x.name: persistable(x.name, array) for x, array in self.persistables.items()}
        exec(str(self), scope := NAMES | state | names)
        return scope[f"program{self.seed}"], list(state.values())

    def blurred(self):
        """With each value that is not exact passed through `blur`."""
        lines = []
        for line in self.lines:
            name, _, text = line.partition(" = ")
            is_rounded = name in self.values and self.values[name].error
            lines.append(f"{name} = blur({text})" if is_rounded else line)
        return replace(self, lines=lines)

    def smaller(self):
        """Programs that end earlier, or that lack one result or one line that nothing reads."""
        for count, line in enumerate(self.lines, 1):
            last = self.values.get(line.partition(" = ")[0])
            if last and (count < len(self.lines) or len(self.results) > 1):
                yield replace(self, lines=self.lines[:count], results=[last])
        for x in self.results:
            yield replace(self, results=[y for y in self.results if y != x])
        for line in reversed(self.lines):
            rest = replace(self, lines=[other for other in self.lines if other is not line])
            if not re.search(rf"\b{re.escape(line.partition(' = ')[0])}\b", str(rest)):
                yield rest


def random_program(seed, scale, is_frozen=False, sizes=()):
    draft = Draft(seed, scale, is_frozen, sizes)
    draft.feed(draft.shape(), draft.rng.choice(FLOATS))
    # Favouring a few kinds gives long chains of them, which an even mix rarely does.
    kinds = KINDS + draft.rng.sample(KINDS, 3) * 8
    for _ in range(draft.rng.randint(2, 7)):
        draft.rng.choice(kinds)(draft)
    if draft.chance(0.1 if is_frozen else 0.4):
        if draft.chance(0.5):
            networks.layer(draft)
        networks.train(draft)
        if draft.chance(0.3):
            arrays.unary(draft)
    # Most values that nothing reads are results, or they would test only `dce`.
    read = re.findall(r"\bv\d+\b(?! = )", "\n".join(draft.lines))
    ends = [x for x in draft.vars if x.name[0] == "v" and x.name not in read and draft.chance(0.8)]
    results = ends + draft.rng.choices(draft.vars, k=draft.one_of(0, 0, 1, 2) or int(not ends))
    calls = [[draft.array(x, call) for x in draft.feeds] for call in range(CALLS)]
    # No integer stands for a NaN.
    if draft.chance(0.1) and calls[-1][0].size and "astype('int" not in "".join(draft.lines):
        calls[-1][0].flat[draft.rng.randrange(calls[-1][0].size)] = float("nan")
    values = {x.name: x for x in draft.vars if x.name[0] == "v"}
    feeds, persistables = list(draft.feeds), draft.persistables
    return Program(seed, feeds, persistables, draft.setup, draft.lines, values, results, calls)
