"""Finds the columns of a DataFrame that hold nulls, and reports the rows dropped for them."""

from __future__ import annotations

from collections.abc import Container, Iterator

from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, StructField

from .._convert.write import Report
from .._errors import warn
from .types import default_encodings, quoted


def _null_tests(field: StructField, columns: Container[str]) -> Iterator[tuple[str, str]]:
    """Each MDS column that the field feeds, and the SQL that finds a null there."""
    value = quoted(field.name)
    if f"{field.name}.path" in columns and field.dataType.typeName() == "struct":
        yield field.name, f"{value}.bytes IS NULL"
        yield f"{field.name}.path", f"{value}.path IS NULL"
    elif isinstance(field.dataType, ArrayType) and field.dataType.containsNull:
        yield field.name, f"{value} IS NULL OR exists({value}, item -> item IS NULL)"
    elif field.nullable:
        yield field.name, f"{value} IS NULL"


def json_for_nulls(dataframe: DataFrame, settled: Container[str]) -> dict[str, str]:
    """Encodings that keep every null outside the `settled` columns. It computes the DataFrame."""
    usual = default_encodings(dataframe.schema)
    tests = {
        name: f"bool_or({test})"
        for field in dataframe.schema
        for name, test in _null_tests(field, usual)
        if name not in settled and usual[name] != "json"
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
