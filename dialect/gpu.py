"""What the passes and the CUDA emitter agree on about a GPU."""

WARP = 32
BLOCK_THREADS = 256
# Blocks take strips in turn, since each needs memory for one. These fill a large GPU twice.
STRIP_BLOCKS = 256

# As on the CPU, only the multiply-adds that the code asks for are fused. The warnings are about
# helpers and indices that a particular program does not use.
NVCC_FLAGS = ("-std=c++17", "-fmad=false", "-diag-suppress=177,550")
