"""This process's rank and the world size, found without talking to other processes."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NamedTuple

from .._errors import InvalidError
from .._options import encoded, whole_number


class Ranks(NamedTuple):
    rank: int
    world_size: int
    local_size: int = 1
    """The ranks on each machine."""

    def topology(self, worker: Any) -> str:
        """The JSON that the engine takes. `worker` is what torch's `get_worker_info` gives."""
        return encoded(**self._asdict(), worker=worker and (worker.id, worker.num_workers))


def from_arguments(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise InvalidError("pass both rank and world_size, or neither")
    return Ranks(whole_number("rank", rank, 0), whole_number("world_size", world_size))


def from_process_group() -> Ranks | None:
    """torch's group or Ray Train's is preferred to the environment, which may count machines."""
    group = sys.modules.get("torch.distributed")
    if not (group and group.is_available() and group.is_initialized()):
        return _from_ray_train()
    return Ranks(group.get_rank(), group.get_world_size(), _local_size())


def _from_ray_train() -> Ranks | None:
    ray, train = sys.modules.get("ray"), sys.modules.get("ray.train")
    if not (ray and train and ray.is_initialized()):
        return None
    if ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return None
    try:
        context = train.get_context()
        ranks = context.get_world_rank(), context.get_world_size(), context.get_local_world_size()
    except (DeprecationWarning, RuntimeError):
        # That is what Ray raises in a worker that is not one of Ray Train's.
        return None
    return Ranks(*ranks) if ranks[1] > 1 else None


def from_environment() -> Ranks:
    """From the variables of torchrun, else from SLURM's."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return Ranks(_number("RANK"), _number("WORLD_SIZE"), _local_size())
    # A batch script has the whole job's task count too, but is one process until srun starts it.
    is_script = "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
    # A step may have fewer tasks than its job: the shell of salloc has one.
    tasks = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS"
    if "SLURM_PROCID" in os.environ and tasks in os.environ and not is_script:
        return Ranks(_number("SLURM_PROCID"), _number(tasks), _local_size())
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
