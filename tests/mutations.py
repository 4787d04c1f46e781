"""Damages valid files, and checks that each is either used or refused with a FluidError.

`python tests/mutations.py onnx 0:5000` tries those seeds under caps on time and memory. It prints
each other outcome, and keeps the files of those in the current folder.
"""

import copy
import io
import json
import math
import random
import re
import resource
import shutil
import signal
import sys
import tarfile
import tempfile
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import Message

import fluid
from fluid.codegen.c_program import CSource
from fluid.dialect import syntax
from fluid.dialect.attributes import value_spec
from fluid.dialect.signature import entry_function
from fluid.importers.paddle.messages import MESSAGES
from fluid.tools import opt
from fluid.transforms.pipeline import pipeline

FIXTURES = Path(__file__).parent / "fixtures"
MAX_SECONDS, MAX_BYTES = 5, 1 << 30
# A program with larger tensors is compiled, but not run: it may rightly need the memory.
MAX_RUN_ELEMENTS = 1 << 20
INTEGERS = [0, 1, -1, 2, -2, 3, 7, 64, -100, 300, 10**6, 10**9, 2**31 - 1, -(2**31), 2**40]
INTEGERS += [2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-7, 1e7, 1e-30, 1e30, math.inf, -math.inf, math.nan]


def other_value(value, rng, peers):
    """One of the same type: an extreme one, or one from elsewhere in the file."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice([value + 1, value - 1, *rng.choices(INTEGERS, k=6)])
    if isinstance(value, float):
        return rng.choice(FLOATS)
    alike = [peer for peer in peers if type(peer) is type(value)]
    return rng.choice([value[:0], value[:-1], value * 2, *rng.choices(alike, k=5)])


def damage_list(items, rng):
    match rng.randrange(4):
        case 0:
            del items[rng.randrange(len(items))]
        case 1:
            del items[:]
        case 2:
            items.extend(copy.deepcopy(list(items) * rng.choice([1, 1, 20])))
        case 3:
            items.reverse()


def fields(message):
    """Each number, string and list in a message, as its holder and its key there."""
    for field, value in message.ListFields():
        yield message, field.name
        if isinstance(value, Message):
            yield from fields(value)
        elif not isinstance(value, int | float | str | bytes):
            for index, item in enumerate(value):
                yield from fields(item) if isinstance(item, Message) else [(value, index)]


def damage_message(message, rng):
    def get(holder, key):
        return holder[key] if isinstance(key, int) else getattr(holder, key)

    if not (places := list(fields(message))):
        return
    value = get(*(place := rng.choice(places)))
    holder, key = place
    if isinstance(value, Message):
        holder.ClearField(key)
    elif not isinstance(value, int | float | str | bytes):
        damage_list(value, rng)
    else:
        new = other_value(value, rng, [get(*each) for each in places])
        try:
            holder.__setitem__(key, new) if isinstance(key, int) else setattr(holder, key, new)
        except ValueError:  # It does not fit the field.
            damage_message(message, rng)


def entries(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from entries(tree[key])


def damage_json(tree, rng):
    if not (places := list(entries(tree))):
        return
    numbers = [(holder, key) for holder, key in places if isinstance(holder[key], int | float)]
    holder, key = rng.choice(rng.choice([places, numbers or places]))
    peers, value = [each[name] for each, name in places], holder[key]
    if rng.random() < 0.2 or not isinstance(value, int | float | str | list) or value == []:
        holder[key] = copy.deepcopy(rng.choice([None, [], {}, "", 10**400, rng.choice(peers)]))
    elif isinstance(value, list):
        damage_list(value, rng)
    else:
        holder[key] = other_value(value, rng, peers)


def damaged_text(text, rng):
    words = list(re.finditer(r"-?\d+|[%\w.]+|\S", text))
    numbers = [word for word in words if word[0].lstrip("-").isdecimal()]
    word = rng.choice(rng.choice([words, numbers or words]))
    alike = [other[0] for other in words if other[0][0] == word[0][0]]
    new = rng.choice(["", *map(str, rng.choices(INTEGERS, k=4)), *rng.choices(alike, k=3)])
    if word in numbers and rng.random() < 0.5:
        # Everywhere at once, so that the types may still agree.
        return re.sub(rf"(?<![%\d.if-]){word[0]}(?![\d.])", str(rng.choice(INTEGERS)), text)
    return text[: word.start()] + new + text[word.end() :]


def damaged_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    new = rng.choice([b"", b"\0", b"\xff" * 4, b"\xff" * 8 + b"\x7f", rng.randbytes(1)])
    return data[:start] + new + data[rng.choice([start + 1, start + len(new), len(data)]) :]


def times(rng):
    return range(rng.choice([1, 1, 1, 2, 3]))


def use_model(path, inputs):
    module = fluid.compile(path).trace(*inputs).module
    ops = entry_function(module).body.block.ops
    if all(value_spec(y).size <= MAX_RUN_ELEMENTS for op in ops for y in op.results):
        fluid.load(path)(*inputs)
    for each in pipeline():
        each.apply(syntax.context(), module)
    str(CSource(entry_function(module)))


def onnx_files():
    """ONNX's own node cases. Short inputs become initializers, which are then damaged too."""
    from onnx import helper
    from onnx_conformance import _array, node_cases

    by_op = {}
    for case in node_cases():
        by_op.setdefault(case.model.graph.node[-1].op_type, []).append(case)

    def make(folder, rng):
        case = rng.choice(rng.choice(list(by_op.values())))
        model, inputs = copy.deepcopy(case.model), []
        for port, array in zip(model.graph.input, map(_array, case.data_sets[0][0]), strict=True):
            if array.size <= 8 and inputs:
                element = port.type.tensor_type.elem_type
                tensor = helper.make_tensor(port.name, element, array.shape, array.ravel())
                model.graph.initializer.append(tensor)
            else:
                inputs.append(array)
        attributes = [each for node in model.graph.node for each in node.attribute]
        parts = [*attributes, *model.graph.initializer] or [model]
        for _ in times(rng):
            damage_message(rng.choice([model, *rng.choices(parts, k=2)]), rng)
        data = model.SerializeToString()
        (path := folder / "model.onnx").write_bytes(
            damaged_bytes(data, rng) if rng.random() < 0.1 else data
        )
        return partial(use_model, path, inputs)

    return make


def needed_for(fetch, ops, reads, gives, is_kept):
    """The ops that one result comes from."""
    wanted, kept = set(reads(fetch)), [fetch]
    for op in reversed(ops):
        if is_kept(op) or wanted & set(gives(op)):
            wanted.update(reads(op))
            kept.insert(0, op)
    return kept


def damaged_program_desc(data, rng):
    program = MESSAGES["Program"].FromString(data)
    block = program.blocks[0]
    ops = needed_for(
        rng.choice([op for op in block.ops if op.type == "fetch"]),
        block.ops,
        lambda op: [name for slot in op.inputs for name in slot.arguments],
        lambda op: [name for slot in op.outputs for name in slot.arguments],
        lambda op: op.type == "feed",
    )
    ops = copy.deepcopy(ops)
    del block.ops[:]
    block.ops.extend(ops)
    last = [op for op in block.ops if op.type not in ("feed", "fetch")][-3:] or block.ops
    attributes = [a for op in last for a in op.attrs if not a.name.startswith(("op_", "use_"))]
    parts = [[program], last, attributes or last, attributes or last]
    for part in [rng.choice(rng.choice(parts)) for _ in times(rng)]:
        damage_message(part, rng)
    return program.SerializeToString()


def damaged_pir(data, rng):
    document = json.loads(data)
    block = document["program"]["regions"][0]["blocks"][0]
    block["ops"] = needed_for(
        rng.choice([op for op in block["ops"] if op["#"] == "1.fetch"]),
        block["ops"],
        lambda op: [x["%"] for x in op.get("I", ())],
        lambda op: [y["%"] for y in op["O"]],
        lambda op: op["#"] in ("p", "1.data"),
    )
    last = [op for op in block["ops"] if op["#"] not in ("p", "1.data")][-5:]
    attributes = [each["AT"] for op in last for each in op["A"] if each["N"] != "struct_name"]
    parts = [[document], last, attributes, attributes]
    for part in [rng.choice(rng.choice(parts)) for _ in times(rng)]:
        damage_json(part, rng)
    return json.dumps(document).encode()


def paddle_files(suffix, damaged_graph):
    with tarfile.open(FIXTURES / "paddle-ops.tar.xz") as archive:
        files = {Path(m.name): archive.extractfile(m).read() for m in archive if m.isfile()}

    def make(folder, rng):
        graph = rng.choice([path for path in files if path.suffix == suffix])
        reference = np.load(io.BytesIO(files[graph.with_name("reference.npz")]))
        written = {path.name: files[path] for path in files if path.parent == graph.parent}
        del written["reference.npz"]
        written[graph.name] = damaged_graph(files[graph], rng)
        if rng.random() < 0.15:
            name = rng.choice(sorted(written))
            written[name] = damaged_bytes(written[name], rng)
        for name, data in written.items():
            (folder / name).write_bytes(data)
        inputs = [reference[key] for key in reference if key.startswith("in:")]
        return partial(use_model, folder / graph.name, inputs)

    return make


def mlir_files():
    """The programs of the lit tests, at every stage."""
    files = sorted((FIXTURES.parents[1] / "filecheck").rglob("*.mlir"))
    pieces = (piece for file in files for piece in file.read_text().split(opt.SEPARATOR))
    texts = [re.sub(r"//.*", "", piece) for piece in pieces if "error:" not in piece]

    def use(path, emit):
        options = opt._arguments().parse_args([f"--emit={emit}"])
        opt._transform(syntax.parse(syntax.read(path), str(path)), [], options)

    def make(folder, rng):
        text = rng.choice([text for text in texts if "func.func" in text])
        for _ in times(rng):
            text = damaged_text(text, rng)
        data = damaged_bytes(text.encode(), rng) if rng.random() < 0.1 else text.encode()
        (path := folder / "program.mlir").write_bytes(data)
        return partial(use, path, rng.choice(["c", "c", "cuda"]))

    return make


def archives(name, use):
    """Without checksums, which would catch nearly all the damage."""
    whole = (FIXTURES / name).read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")

    def make(folder, rng):
        header = json.loads(whole[8:start])
        notes = json.loads(header["__metadata__"]["fluid"])
        del notes["crc32"]
        if "mlir" in notes["contents"] and rng.random() < 0.6:
            notes["contents"]["mlir"] = damaged_text(notes["contents"]["mlir"], rng)
        else:
            damage_json(notes, rng)
        header["__metadata__"]["fluid"] = json.dumps(notes)
        if rng.random() < 0.2:
            damage_json(header, rng)
        text = json.dumps(header).encode()
        data = len(text).to_bytes(8, "little") + text + whole[start:]
        (path := folder / name).write_bytes(
            damaged_bytes(data, rng) if rng.random() < 0.1 else data
        )
        return partial(use, path)

    return make


def checkpoints():
    from test_saving import fixture_run

    model, optimizers, _ = fixture_run()
    return archives(
        "checkpoint-1.safetensors", lambda path: fluid.load_checkpoint(path, model, optimizers)
    )


def programs():
    inputs = np.ones((2, 1, 4, 4), np.float32), np.array([[0, 1], [2, 0]])
    return archives("program-1.fluid", lambda path: fluid.trace(fluid.load(path), *inputs))


READERS = {
    "mlir": mlir_files,
    "onnx": onnx_files,
    "pdmodel": partial(paddle_files, ".pdmodel", damaged_program_desc),
    "pir": partial(paddle_files, ".json", damaged_pir),
    "checkpoint": checkpoints,
    "program": programs,
}


class TooSlow(BaseException):
    pass


def impose_caps():
    def stop(*_):
        raise TooSlow

    signal.signal(signal.SIGPROF, stop)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + MAX_BYTES,) * 2)


def outcome(use):
    """ "used", "refused", or what went wrong and where."""
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    try:
        with warnings.catch_warnings(action="error"):
            use()
        return "used"
    except (Exception, TooSlow) as error:
        # A refusal that comes only once the cap is reached would not come without it.
        is_capped = isinstance(error, MemoryError) or isinstance(error.__context__, MemoryError)
        if isinstance(error, fluid.FluidError) and not is_capped:
            return "refused"
        frames = traceback.extract_tb(error.__traceback__)[-6:]
        places = " ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        return f"{type(error).__name__}: {str(error)[:100]!r} at {places}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def search(reader, seeds):
    """Counts the outcomes. It caps this process's memory for good."""
    make, counts = READERS[reader](), Counter()
    impose_caps()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            found = outcome(make(Path(folder), random.Random(seed)))
            if found not in ("used", "refused"):
                print(f"{reader} {seed}: {found}", flush=True)
                shutil.copytree(folder, f"{reader}-{seed}", dirs_exist_ok=True)
                found = "failed"
        counts[found] += 1
    return counts


if __name__ == "__main__":
    counts = search(sys.argv[1], range(*map(int, sys.argv[2].split(":"))))
    print(dict(counts))
    sys.exit(bool(counts["failed"]))
