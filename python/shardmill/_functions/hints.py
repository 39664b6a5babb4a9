"""Notes for exceptions of the user's code whose cause lies in how a batch is handed over."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from .. import _native
from .._errors import add_note
from .._options import BatchFormat

_TEXT_TYPES = ("string", "large_string", "string_view")
_FORMS = {
    "numpy": ("a numpy array", "tolist"),
    "pandas": ("a pandas series", "tolist"),
    "arrow": ("a pyarrow array", "to_pylist"),
}
# Compiled tokenizers leave no frame in a traceback, so they are known by their messages.
_WANTS_STR = re.compile(r"TextInputSequence|TextEncodeInput|text input must be of type")


@contextmanager
def explaining_text_columns(batch: _native.Batch, batch_format: BatchFormat) -> Iterator[None]:
    """Tokenizers refuse an array of text without saying what they were given."""
    try:
        yield
    except (TypeError, ValueError) as error:
        texts = [field.name for field in batch.arrow.schema if str(field.type) in _TEXT_TYPES]
        if texts and batch_format in _FORMS and _is_from_tokenizer(error):
            name, (form, method) = "text" if "text" in texts else texts[0], _FORMS[batch_format]
            add_note(
                error,
                f"batch[{name!r}] is {form}, and a tokenizer takes a str or a list of them; pass "
                f"it batch[{name!r}].{method}(), or use ds.tokenize(), which is much faster",
            )
        raise


def _is_from_tokenizer(error: Exception) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = {str(frame.f_globals.get("__name__")).split(".")[0] for frame in frames}
    is_refusal = isinstance(error, TypeError) and bool(packages & {"tiktoken", "sentencepiece"})
    return is_refusal or bool(_WANTS_STR.search(str(error)))
