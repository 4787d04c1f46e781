"""Lines made from the cases in `op_cases`, so that an op needs no form of its own to be drawn."""

import numpy as np

import fluid
from fluid.dialect.definition import DEFINITIONS

from .drafts import CASES_OF, DTYPES


def _is_continuous(case):
    """Whether a function of one number has no step, across which rounding could fall."""
    (given,) = case.operands
    ends = (-8, 8) if isinstance(given, tuple) else (given.min(), given.max())
    y = case([fluid.tensor(np.linspace(*ends, 4001))], float)[0].numpy()
    if y.dtype != float or not np.isfinite(y).all():
        return False
    return abs(np.diff(y)).max() < abs(np.diff(y[::4])).max() / 3


def _stand_in(draft, case):
    """A value of the program to be the first operand, and each operand's shape beside it."""
    is_unary = len(case.shapes) == 1 and DEFINITIONS[case.name].is_elementwise
    may_round = is_unary and "f" in case.kinds and _is_continuous(case)

    def suits(x):
        has_rank = is_unary or len(x.shape) == len(case.shapes[0])
        return has_rank and np.dtype(x.dtype).kind in case.kinds and (may_round or not x.error)

    if not case.shapes or not (x := draft.pick(suits)):
        return None
    sizes = dict(zip(case.shapes[0], x.shape, strict=False)) | {1: 1}
    shapes = [x.shape, *(tuple(sizes.get(n, n) for n in shape) for shape in case.shapes[1:])]
    return all(map(draft.fits, shapes)) and (x, shapes)


def from_case(draft):
    """Applies a case to a value of the program, or if that is refused, to feeds of its shapes."""
    name = draft.rng.choice(sorted(CASES_OF))
    number, case = draft.rng.choice(list(enumerate(CASES_OF[name])))
    called = f"CASES_OF['{name}'][{number}]"

    def add(first, shapes):
        dtypes = [dtype for dtype in DTYPES if np.dtype(dtype).kind in case.kinds]
        dtype, operands, texts = first.dtype if first else draft.rng.choice(dtypes), [], []
        for index, (given, shape) in enumerate(zip(case.operands, shapes, strict=True)):
            is_free = isinstance(given, tuple)
            if not is_free and given.dtype.kind != "f":
                texts.append(f"fluid.tensor({called}.operands[{index}])")
                continue
            operands.append(x := first if first and not operands else draft.feed(shape, dtype))
            # The floats that a case gives mark out the op's domain.
            texts.append(x.name if is_free else f"{x}.clip({given.min()}, {given.max()})")
        text = f"{called}([{', '.join(texts)}], '{dtype}')[{draft.one_of(0, 0, -1)}]"
        return draft.add(text, *operands, rounds=True, kinks=True)

    if not ((found := _stand_in(draft, case)) and add(*found)):
        add(None, case.shapes)


KINDS = [from_case] * 6
