"""A pyarrow expression as a filter."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.compute as pc


def evaluate(expression: pc.Expression, batch: pa.RecordBatch) -> pa.Array:
    import pyarrow as pa
    from pyarrow import acero

    from .._batches.formats import without_views

    table = pa.table(list(map(without_views, batch.columns)), batch.schema.names)
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    plan = acero.Declaration("project", acero.ProjectNodeOptions([expression]), [source])
    return plan.to_table(use_threads=False).column(0).combine_chunks()


def column_text(expression: pc.Expression) -> str | None:
    """A text that holds the name of each column that is read; None if one is given by number."""
    text = str(expression)
    return None if "FieldPath(" in text else text


def fingerprint(expression: pc.Expression, version: str | None) -> str | None:
    """Equal for expressions that keep the same rows. None for one that draws random numbers."""
    import pyarrow as pa

    text = str(expression)
    if "random(" in text and version is None:
        return None
    try:
        # The text shortens long lists of values, and the serialised form does not.
        _, (serialised,) = expression.__reduce__()
    except pa.ArrowNotImplementedError:
        return version and f"{text} {version}"
    # It is an Arrow file: the metadata has the calls, and each column a value or a call's options.
    stored = pa.ipc.open_file(serialised).get_batch(0)
    digest = hashlib.sha256(stored.schema.serialize())
    for column in stored.columns:
        for values in _without_order(column) if "index_in(" not in text else [column]:
            digest.update(pa.record_batch([values], ["values"]).serialize())
    return f"{digest.hexdigest()} {version or ''}"


def _without_order(column: pa.Array) -> list[pa.Array]:
    """Sorts the values of `isin`, since the order of a Python set differs between processes."""
    import pyarrow as pa

    if not pa.types.is_struct(column.type):
        return [column]
    options = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    # No Python set turns into a type that cannot be sorted.
    with suppress(KeyError, pa.ArrowNotImplementedError):
        options["value_set"] = options["value_set"].flatten().sort()
    return list(options.values())
