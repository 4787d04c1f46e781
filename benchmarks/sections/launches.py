"""Launches in a step on the GPU, counted in the generated CUDA. It needs no GPU and no nvcc."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.options import Options
from benchmarks.process import BenchmarkError
from benchmarks.tables import Row, show
from benchmarks.workloads import Training

KERNEL, LIBRARY_CALL = "TRY(launch(pool", "TRY(multiply<"


def launches(options: Options) -> None:
    show(
        "Launches in a step on the GPU. One cuBLAS call may start several kernels.",
        list(map(_row, options.training)),
    )


def _row(workload: Training) -> Row:
    with_cublas, without = _cuda(workload, "--cublas=f32"), _cuda(workload)
    kernels, calls = with_cublas.count(KERNEL), with_cublas.count(LIBRARY_CALL)
    return {
        "row": workload.name,
        "launches": str(kernels + calls),
        "generated": str(kernels),
        "cuBLAS": str(calls),
        "launches without cuBLAS": str(without.count(KERNEL)),
    }


def _cuda(workload: Training, *flags: str) -> str:
    # Only here, since the other sections keep every engine out of this process.
    import fluid
    from benchmarks.engines.fluid_models import model_and_step
    from fluid.tools import opt

    _, train = model_and_step(workload)
    with TemporaryDirectory() as folder:
        program, cuda = Path(folder, "step.mlir"), Path(folder, "step.cu")
        program.write_text(str(fluid.trace(train, *workload.inputs())), "utf-8")
        if opt.main([str(program), "--emit=cuda", *flags, f"--output={cuda}"]):
            raise BenchmarkError(f"{workload.name}: fluid-opt failed")
        source = cuda.read_text("utf-8")
    if KERNEL not in source:
        raise BenchmarkError(f"{workload.name}: found no launch in the generated CUDA")
    return source
