"""Finds the columns of a DataFrame that hold nulls, and reports the rows dropped for them."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, DataType, StructField

from .._convert.write import Report
from .._errors import warn
from .types import default_encodings, quoted


def _is_null(value: str, kind: DataType, depth: int = 0) -> str:
    """SQL that finds a null in the value itself, or at any depth of its arrays."""
    if not isinstance(kind, ArrayType):
        return f"{value} IS NULL"
    item = f"item{depth}"
    inside = _is_null(item, kind.elementType, depth + 1)
    return f"{value} IS NULL OR exists({value}, {item} -> {inside})"


def _null_tests(field: StructField, columns: Container[str]) -> Iterator[tuple[str, str]]:
    """Each MDS column that the field feeds, and the SQL that finds a null there."""
    value = quoted(field.name)
    if f"{field.name}.path" in columns and field.dataType.typeName() == "struct":
        yield field.name, f"{value}.bytes IS NULL"
        yield f"{field.name}.path", f"{value}.path IS NULL"
    elif field.nullable or isinstance(field.dataType, ArrayType):
        yield field.name, _is_null(value, field.dataType)


def json_for_nulls(
    dataframe: DataFrame, columns: Mapping[str, str], settled: Container[str]
) -> dict[str, str]:
    """Encodings that keep every null outside the `settled` columns, in place of those that
    `columns` names. It computes the DataFrame."""
    planned = {**default_encodings(dataframe.schema), **columns}
    tests = {
        name: f"bool_or({test})"
        for field in dataframe.schema
        for name, test in _null_tests(field, planned)
        if name not in settled and planned[name] != "json"
    }
    found = dataframe.selectExpr(*tests.values()).collect()[0] if tests else ()
    names = [name for name, has_nulls in zip(tests, found, strict=True) if has_nulls]
    if names:
        listed = ", ".join(f'"{name}"' for name in names)
        warn(f"these columns hold nulls, so they are stored as json: {listed}")
    return dict.fromkeys(names, "json")


def warn_of_dropped_rows(report: Report) -> None:
    if count := report.skipped_rows:
        rows = "1 row" if count == 1 else f"{count:,} rows"
        warn(f'nulls="drop" left out {rows}')
