"""Ray datasets to MDS."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from ray.data.block import BlockAccessor
from ray.data.datasource import Datasink

from ._convert.job import Job
from ._convert.options import MdsKeywords, mds_options
from ._convert.write import Report
from ._options import Path, refuse_unknown
from ._ray.types import plain_table

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["MDSDatasink"]


class MDSDatasink(Datasink[str]):
    """For `ray_dataset.write_datasink`: an MDS dataset that appears whole or not at all.

    The options are those of `Dataset.write_mds`, except `resume`, `append`, `part` and `executor`.
    After the write, `report` holds its outcome.
    """

    def __init__(self, out: Path, **write_options: Unpack[MdsKeywords]) -> None:
        refuse_unknown(write_options, MdsKeywords.__optional_keys__)
        self.report: Report | None = None
        self._out = out
        self._encodings = dict(write_options.get("encodings") or {})
        self._how = mds_options(**write_options)
        self._job: Job | None = None

    def _open_job(self) -> Job:
        # The tasks settle the schema: Ray reports the one before the steps fused with the write.
        self._job = self._job or Job.plan(self._out, self._how, "unknown")
        return self._job

    def on_write_start(self, schema: pa.Schema | None = None) -> None:
        self._open_job()

    def write(self, blocks: Iterable[Any], ctx: Any) -> str:
        # Pulling a block runs Ray's fused steps, which must happen on this thread.
        # Ray holds all of a task's blocks anyway, so the list costs no memory.
        tables = [BlockAccessor.for_block(block).to_arrow() for block in blocks]
        plain = (plain_table(table, self._encodings) for table in tables if len(table))
        batches = (batch for table in plain for batch in table.to_batches())
        assert self._job, "Ray calls on_write_start before it starts a task"
        return self._job.write_batches(ctx.task_idx, batches, threads=1)

    def on_write_complete(self, write_result: Any) -> None:
        job, self._job = self._open_job(), None
        self.report = job.commit(write_result.write_returns)

    def on_write_failed(self, error: Exception) -> None:
        job, self._job = self._job, None
        if job:
            job.abort(error)
