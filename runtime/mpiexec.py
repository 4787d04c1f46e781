"""What an MPI launcher tells a process through its environment, before MPI itself has started."""

import os


def _number(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def launched_rank() -> int | None:
    """None without a launcher. They all speak PMI or PMIx."""
    return _number("PMI_RANK", "PMIX_RANK")


def launched_ranks() -> int:
    """How many the job has at least."""
    return _number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE") or 1 + (launched_rank() or 0)


def local_rank() -> int:
    """Among the ranks on this host."""
    names = "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"
    return 0 if launched_rank() is None else _number(*names) or 0


def local_ranks() -> int:
    """How many share this host's cores. Slurm gives each task cores of its own."""
    return _number("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE") or 1
