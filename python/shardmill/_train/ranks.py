"""This process's rank and the world size, found without talking to other processes."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

from .._errors import InvalidError
from .._options import whole_number


class Ranks(NamedTuple):
    rank: int
    world_size: int
    local_size: int = 1
    """The ranks on each machine."""


def from_arguments(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise InvalidError("pass both rank and world_size, or neither")
    return Ranks(whole_number("rank", rank, 0), whole_number("world_size", world_size))


def from_process_group() -> Ranks | None:
    """torch's process group is preferred to the environment, which may count machines."""
    group = sys.modules.get("torch.distributed")
    if not (group and group.is_available() and group.is_initialized()):
        return None
    return Ranks(group.get_rank(), group.get_world_size(), _local_size())


def from_environment() -> Ranks:
    """From the variables of torchrun or Ray Train, else from SLURM's."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return Ranks(_number("RANK"), _number("WORLD_SIZE"), _local_size())
    # A batch script has the whole job's task count too, but is one process until srun starts it.
    is_script = "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
    if "SLURM_PROCID" in os.environ and "SLURM_NTASKS" in os.environ and not is_script:
        return Ranks(_number("SLURM_PROCID"), _number("SLURM_NTASKS"), _local_size())
    return Ranks(0, 1)


def _local_size() -> int:
    if "LOCAL_WORLD_SIZE" in os.environ:
        return _number("LOCAL_WORLD_SIZE")
    # SLURM writes 8 tasks on each of 4 nodes as `8(x4)`.
    match = re.match(r"\d+", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return int(match[0]) if match else 1


def _number(variable: str) -> int:
    text = os.environ[variable]
    if not text.strip().isdecimal():
        raise InvalidError(
            f"the variable {variable} is {text!r}; set it to a number, or pass rank and world_size"
        )
    return int(text)
