"""Converters for ONNX's ops. Importing a module adds those that it defines to the table."""

from fluid.importers.onnx.ops import (
    drawing,
    elementwise,
    indexing,
    norms,
    products,
    recurrent,
    reductions,
    resampling,
    shapes,
    spectra,
    windows,
)

__all__ = [
    "drawing",
    "elementwise",
    "indexing",
    "norms",
    "products",
    "recurrent",
    "reductions",
    "resampling",
    "shapes",
    "spectra",
    "windows",
]

# Why some ops have no converter.
REASONS = {
    op: reason
    for reason, ops in {
        "control flow": "Loop Scan SequenceMap",
        "a shape that depends on data": "Compress NonMaxSuppression NonZero Unique",
        "quantized": "ConvInteger DequantizeLinear MatMulInteger QLinearConv QLinearMatMul "
        "QuantizeLinear DynamicQuantizeLinear DequantizePacked",
    }.items()
    for op in ops.split()
}
