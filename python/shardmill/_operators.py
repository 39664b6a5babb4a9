"""The methods that add an operator of the engine's own."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from . import _native
from ._errors import InvalidError
from ._native import Dataset as Native
from ._options import Path, encoded, whole_number

if TYPE_CHECKING:
    from typing_extensions import Self


class _TokenizersObject(Protocol):
    def to_str(self) -> str: ...


class _TransformersObject(Protocol):
    @property
    def backend_tokenizer(self) -> _TokenizersObject: ...


Tokenizer = Path | _TokenizersObject | _TransformersObject
Marker = bool | int | str


class Transformable:
    @property
    def _native(self) -> Native:
        raise NotImplementedError

    def _with_plan(self, plan: Native) -> Self:
        raise NotImplementedError

    def _then(self, **operator: Any) -> Self:
        return self._with_plan(self._native.then(encoded(**operator)))

    def with_columns(self, /, **expressions: str) -> Self:
        """Adds columns, or replaces them, from SQL expressions: `chars="length(text)"`."""
        for name, text in expressions.items():
            if not isinstance(text, str):
                raise InvalidError(f'{name} is {text!r}; pass SQL text, such as "length(text)"')
        return self._with_plan(_native.with_columns(self._native, list(expressions.items())))

    def skip(self, n: int) -> Self:
        """All rows but the first `n`."""
        return self._then(skip=whole_number("the number of rows to skip", n, 0))

    def sample(
        self, fraction: float, *, seed: int = 0, key: str | None = None, rest: bool = False
    ) -> Self:
        """About this share of the rows, or with `rest` all the others.

        With a `key` column, a row stays in or out whatever other data there is.
        """
        if not (hasattr(fraction, "__float__") and 0 <= fraction <= 1):
            raise InvalidError(f"the fraction is {fraction!r}; it must be from 0 to 1")
        how = {"fraction": float(fraction), "seed": whole_number("seed", seed, 0), "key": key}
        return self._then(sample={**how, "rest": bool(rest)})

    def distinct(self, *columns: str | Sequence[str], scratch_dir: Path | None = None) -> Self:
        """The first row of each value of these columns."""
        names = [name for it in columns for name in (it if isinstance(it, list | tuple) else [it])]
        return self._then(distinct={"columns": names, "scratch_dir": _folder(scratch_dir)})

    def shuffle(self, seed: int = 0, *, scratch_dir: Path | None = None) -> Self:
        """All rows in a random order. What does not fit in memory goes through `scratch_dir`."""
        how = {"seed": whole_number("seed", seed, 0), "scratch_dir": _folder(scratch_dir)}
        return self._then(shuffle=how)

    def tokenize(
        self,
        tokenizer: Tokenizer,
        column: str = "text",
        *,
        bos: Marker = False,
        eos: Marker = True,
        dtype: Any = "int32",
        parse_special: bool = False,
    ) -> Self:
        """Replaces a column of text with `tokens`.

        `tokenizer` is a `tokenizer.json`, a folder that holds one, a Hub model's name, or a
        `tokenizers` or `transformers` object. `bos` and `eos` are a bool, a token or an id.
        """
        how = encoded(
            tokenizer=_described(tokenizer),
            column=_text_column(column),
            bos=_marker("bos", bos),
            eos=_marker("eos", eos),
            dtype=getattr(dtype, "__name__", str(dtype)),
            parse_special=bool(parse_special),
        )
        return self._with_plan(_native.tokenize(self._native, how))

    def tokenize_chat(
        self,
        tokenizer: Tokenizer,
        column: str = "messages",
        *,
        tools: str | None = None,
        template: str | None = None,
    ) -> Self:
        """Replaces a column of conversations with `tokens` and `loss_mask`.

        `tools` names a column, and `template` is the text of a chat template to use in the place of
        the tokenizer's own.
        """
        if not isinstance(tools, str | None):
            raise InvalidError("tools names a column, which holds each conversation's tools")
        how = encoded(
            tokenizer=_described(tokenizer),
            column=_text_column(column),
            tools=tools,
            template=template,
        )
        return self._with_plan(_native.tokenize_chat(self._native, how))

    def pack(
        self,
        length: int,
        *,
        method: Literal["concat", "best_fit"] = "concat",
        pad: int | None = None,
    ) -> Self:
        """Rows of `length` tokens, with the `lengths` of the documents in each.

        `concat` drops what does not fill a chunk's last row, unless `pad` gives an id. `best_fit`
        cuts only documents that are longer than a row, and pads with `pad` or 0.
        """
        if method not in ("concat", "best_fit"):
            raise InvalidError(f'method is {method!r}; use "concat" or "best_fit"')
        return self._then(
            pack={"length": whole_number("the length", length), "method": method, "pad": pad}
        )

    def decode_images(
        self,
        column: str = "image",
        *,
        size: int = 224,
        crop: Literal["center", "random"] | None = "center",
        flip: bool = False,
    ) -> Self:
        """Replaces a column of JPEG, PNG or WebP files with `uint8` RGB of shape (3, size, size).

        `crop` takes the central square, or torchvision's random resized crop; with None the whole
        image is stretched. `flip` mirrors half of the images. A loader draws anew in each epoch.
        """
        if crop not in ("center", "random", None):
            raise InvalidError(f'crop is {crop!r}; use "center", "random" or None')
        how = {"column": _image_column(column), "size": whole_number("size", size), "crop": crop}
        return self._then(decode_images={**how, "flip": bool(flip)})

    def resize_images(self, column: str = "image", *, size: int = 256, quality: int = 90) -> Self:
        """Shrinks image files to a shorter side of `size`. One that is no larger keeps its bytes.

        The others become JPEG of this `quality`, or PNG if they are partly transparent.
        """
        how = {"size": whole_number("size", size), "quality": whole_number("quality", quality)}
        return self._then(resize_images={"column": _image_column(column), **how})


def _text_column(column: str) -> str:
    if not isinstance(column, str):
        raise InvalidError(
            f"column has the type {type(column).__name__}; pass a column's name. To tokenize "
            'values that you hold, start from sm.from_arrow(pyarrow.table({"text": values}))'
        )
    return column


def _image_column(column: str) -> str:
    if not isinstance(column, str):
        raise InvalidError(f"column is {column!r}; pass a column's name, and a size as size=")
    return column


def _folder(path: Path | None) -> str | None:
    """A relative path is pinned, so that it means the same to other processes."""
    if path is None:
        return None
    text = os.fspath(path)
    return text if ":/" in text else os.path.abspath(text)


def _marker(name: str, marker: Marker | None) -> Marker:
    if isinstance(marker, bool | str):
        return marker
    if not (marker is not None and hasattr(marker, "__index__") and 0 <= marker < 2**32):
        raise InvalidError(f"{name} is {marker!r}; pass True, False, a token or its id")
    return marker


def _described(tokenizer: Any) -> dict[str, Any]:
    if isinstance(tokenizer, str | os.PathLike):
        return {"name": os.fspath(tokenizer)}
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise InvalidError(
            f"{type(tokenizer).__name__} has no tokenizer.json; pass that file, "
            "a Hub model's name, or a fast tokenizer of transformers"
        )
    tokens = getattr(tokenizer, "special_tokens_map", {})
    settings = {name: str(token) for name, token in tokens.items() if name.endswith("_token")}
    template = {"chat_template": getattr(tokenizer, "chat_template", None)}
    name = getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__
    return {"name": name, "content": [backend.to_str(), {**settings, **template}]}
