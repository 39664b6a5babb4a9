"""An MDS job whose rows come from Spark or Ray. It pickles, to travel with its tasks."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from .. import _native
from .._batches.encoders import ColumnEncoder
from .._databricks import Login, login_for_tasks, signed_in
from .._errors import add_note
from .._functions import Batches, Call
from .._options import Path, encoded
from .write import Report

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Job:
    description: str
    login: Login | None

    @classmethod
    def plan(
        cls,
        out: Path,
        how: str,
        rows: pa.Schema | Literal["samples", "unknown"],
        *,
        indexes: Literal["root", "folders", "both"] = "root",
        mirror: str | None = None,
        attempts: int | None = None,
        overwrite: str = "overwrite=True",
        offers_to_keep: bool = False,
    ) -> Job:
        """Claims `out`. `how` is what `mds_options` returns.

        The last two are for messages: how the user overwrites, and whether `nulls="keep"` would
        make the caller find the columns with nulls.
        """
        placement = encoded(
            out=os.fspath(out),
            indexes=indexes,
            mirror=mirror,
            attempts=attempts,
            offers_to_keep=offers_to_keep,
        )
        schema, samples = (None, rows == "samples") if isinstance(rows, str) else (rows, False)
        description = _native.plan_job(placement, how, schema, samples, overwrite)
        return cls(description, login_for_tasks(placement))

    def write_batches(self, task: int, batches: Iterable[pa.RecordBatch], threads: int) -> str:
        """One attempt at a task. Returns its token."""
        rows = _native.Dataset.source(_TaskRows(batches), encoded(threads=threads))
        with signed_in(self.login):
            return _native.run_task(self.description, task, rows)

    def write_samples(
        self, task: int, samples: Iterable[Any], columns: Mapping[str, str], threads: int
    ) -> str:
        encoders = {name: ColumnEncoder(name, encoding) for name, encoding in columns.items()}
        with signed_in(self.login):
            writer = _native.RowWriter.for_task(self.description, task, encoders, threads)
        try:
            for sample in samples:
                writer.write(sample)
            writer.finish()
        finally:
            writer.abort()
        return writer.token

    def commit(self, tokens: Iterable[str]) -> Report:
        """Takes one token of each task, in any order. A commit that fails aborts the job."""
        with signed_in(self.login):
            return Report(**json.loads(_native.commit_job(self.description, list(tokens))))

    def abort(self, cause: BaseException | None = None) -> None:
        with signed_in(self.login):
            remedy = _native.abort_job(self.description)
        if cause is not None:
            add_note(cause, remedy)

    @contextmanager
    def aborted_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.abort(error)
            raise


@dataclass
class _TaskRows:
    """A source of batches, as the engine calls it."""

    batches: Iterable[pa.RecordBatch]
    role: Literal["source"] = "source"
    batch_size = None

    def start(self) -> Call:
        return self._read

    def _read(self, _: None) -> Batches:
        yield from self.batches
