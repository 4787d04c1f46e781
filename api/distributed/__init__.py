"""Data-parallel training on MPI. Without `mpiexec`, a script that uses this is the only rank."""

from fluid.distributed.checkpoints import load_checkpoint, save_checkpoint
from fluid.distributed.data_parallel import DataParallel
from fluid.distributed.ranks import all_reduce, barrier, rank, size
from fluid.distributed.replicas import broadcast
from fluid.distributed.sharding import batches, shard

__all__ = [
    "DataParallel", "all_reduce", "barrier", "batches", "broadcast", "load_checkpoint", "rank",
    "save_checkpoint", "shard", "size",
]  # fmt: skip
