"""The table in docs/onnx-ops.md. Run this file to bring it up to date."""

from collections import defaultdict
from pathlib import Path

from fluid.importers.onnx import ops
from fluid.importers.onnx.table import CONVERTERS, STATIC_READERS

PAGE = Path(__file__).parent.parent / "docs" / "onnx-ops.md"
MARK = "<!-- tests/onnx_table.py writes the rest. -->\n"


def _row(names, converter):
    static = [p.name for i, p in enumerate(converter.inputs) if converter.kind(i) in STATIC_READERS]
    note = " ".join((converter.function.__doc__ or "").split())
    return f"| {', '.join(sorted(names))} | {', '.join(static)} | {note} |\n"


def page():
    # Ops that differ in nothing that the table shows share a row.
    rows, refused = defaultdict(list), defaultdict(list)
    for name, converter in sorted(CONVERTERS.items()):
        rows[converter.function.__module__, _row([], converter)].append(name)
    for name, reason in sorted(ops.REASONS.items()):
        refused[reason].append(name)
    return "".join(
        [
            PAGE.read_text().partition(MARK)[0] + MARK,
            f"\n## The {len(CONVERTERS)} ops with converters\n\n",
            "| Ops | Inputs that decide a shape | Notes |\n|---|---|---|\n",
            *(_row(names, CONVERTERS[names[0]]) for _, names in sorted(rows.items())),
            "\n## Ops that are always refused\n\n| Reason | Ops |\n|---|---|\n",
            *(f"| {why.capitalize()} | {', '.join(names)} |\n" for why, names in refused.items()),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
