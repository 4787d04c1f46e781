"""The published models of the inference rows: finding them, or making them on first use."""

import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import platformdirs

from benchmarks.process import ROOT, BenchmarkError
from benchmarks.workloads import Inference
from fluid.importers.files import graph_file, read_model
from fluid.importers.model import Port

# For an open dimension, other than the batch, of a model that is not among the rows.
IMAGE_SIDE, TOKENS = 224, 64


class Published(NamedTuple):
    file: str
    # Of each input.
    shape: tuple[int, ...]
    target: float
    # In the products, with every convolution computed directly.
    flops: float


INFERENCE = {
    "policy": Published("policy.onnx", (1, 64), 2.5, 168e3),
    "ocr-cls": Published("ppocr_v2_cls", (1, 3, 48, 192), 2, 33e6),
    "ocr-det": Published("ppocr_v4_det", (1, 3, 640, 640), 1.6, 4.59e9),
    "ocr-rec": Published("ppocr_v4_rec", (1, 3, 48, 320), 1.3, 1.36e9),
    "minilm-16": Published("minilm.onnx", (1, 16), 1.2, 342e6),
    "minilm-128": Published("minilm.onnx", (1, 128), 1.15, 2.87e9),
    "resnet50": Published("resnet-50-script.onnx", (1, 3, 224, 224), 1.3, 8.18e9),
}


def _write_policy(path: Path) -> None:
    from benchmarks.onnx_models import policy_model

    path.write_bytes(policy_model((64, 256, 256, 8)))


def _download_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def _export_resnet(path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (torch.zeros(1, 3, 224, 224),),
            path,
            input_names=["pixel_values"],
            output_names=["logits"],
            dynamic_axes={"pixel_values": {0: "batch"}},
            dynamo=False,
        )


MAKERS: dict[str, Callable[[Path], None]] = {
    "policy.onnx": _write_policy,
    "minilm.onnx": _download_minilm,
    "resnet-50-script.onnx": _export_resnet,
}


def _make(path: Path) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A file that was cut short must not be found by the next run.
        with TemporaryDirectory(dir=path.parent) as scratch:
            MAKERS[path.name](fresh := Path(scratch, path.name))
            fresh.replace(path)
    except (ImportError, OSError) as error:
        raise BenchmarkError(f"could not make {path}: {error}") from None


def _find(file: str, folders: Sequence[Path]) -> Path:
    own = platformdirs.user_cache_path("fluid") / "models"
    shared = Path(os.environ.get("FLUID_TEST_MODELS") or ROOT.parent / "shared" / "models")
    for folder in (*folders, shared, own):
        if (folder / file).exists():
            return folder / file
    if file not in MAKERS:
        raise BenchmarkError(f"there is no {file} in {shared}; give its folder as --model-folder")
    _make(own / file)
    return own / file


def _opened(path: Path) -> tuple[str, dict[str, Port]]:
    """The graph's file, which is what the peers read, and its inputs."""
    if (graph := graph_file(path)) is None:
        raise BenchmarkError(f"{path} is not an ONNX or Paddle model")
    return str(graph.absolute()), dict(read_model(graph).inputs)


def published(name: str, folders: Sequence[Path]) -> Inference:
    row = INFERENCE[name]
    graph, inputs = _opened(_find(row.file, folders))
    ports = {name: (row.shape, port.dtype.name) for name, port in inputs.items()}
    return Inference(name, graph, ports, row.target, row.flops)


def _batched(port: Port, batch: int) -> tuple[int, ...]:
    first, *rest = port.shape or (1,)
    if not port.shape or (isinstance(first, int) and first != batch):
        raise BenchmarkError(f"an input of {port} cannot hold a batch of {batch}")
    defaults = (3, IMAGE_SIDE, IMAGE_SIDE) if len(rest) == 3 else (TOKENS,) * len(rest)
    dims = zip(rest, defaults, strict=True)
    return (batch, *(dim if isinstance(dim, int) else default for dim, default in dims))


def other(path: Path, batch: int) -> Inference:
    """Any model file. It is to be no slower than under the fastest peer."""
    graph, inputs = _opened(path)
    ports = {name: (_batched(port, batch), port.dtype.name) for name, port in inputs.items()}
    first_shape, _ = next(iter(ports.values()))
    return Inference(f"{path.stem} {list(first_shape)}", graph, ports, target=1)
