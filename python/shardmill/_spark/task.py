"""What a Spark worker knows of its task, on classic Spark and on Connect alike."""

from pyspark.taskcontext import TaskContext


def this_task() -> tuple[int, int]:
    """The partition that this worker is on, and the cores that it has for that."""
    context = TaskContext.get()
    assert context is not None
    return context.partitionId(), max(int(context.cpus()), 1)
