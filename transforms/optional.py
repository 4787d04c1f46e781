"""The passes that only make a program faster. A warm start reads this list without loading them."""

OPTIONAL_PASSES = (
    "dce",
    "constant-fold",
    "simplify",
    "cse",
    "recover",
    "affine-fold",
    "fc-fuse",
    "projection-merge",
    "update-fold",
    "optimizer-fuse",
    "winograd",
    "split-reductions",
    "precompute",
    "cublas",
    "fuse",
    "strips",
    "pack-weights",
    "pad-rows",
    "inplace",
    "prefetch",
)
