"""What a Spark worker knows of its task, on classic Spark and on Connect alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.taskcontext import TaskContext

from .._errors import InvalidError


@contextmanager
def this_task() -> Iterator[tuple[int, int]]:
    """The partition that this worker is on, and the cores that it has for that.

    A row's number counts from the start of its partition, so errors get to name that.
    """
    context = TaskContext.get()
    assert context is not None
    try:
        yield context.partitionId(), max(int(context.cpus()), 1)
    except InvalidError as error:
        error.args = (f"partition {context.partitionId()}: {error}",)
        raise
