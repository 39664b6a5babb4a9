"""The login of a Databricks notebook or job, for volumes that are given no credentials."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from typing import Any

from ._errors import InvalidError


@dataclass(frozen=True)
class Login:
    host: str
    token: str = field(repr=False)
    workspace_id: str | None


# Not a context variable: the engine renews a token on a thread of its own.
_from_driver: list[Login] = []


@functools.cache
def _sdk_config() -> Any:
    from databricks.sdk.core import Config

    return Config(auth_type="runtime")


def _has_own_login() -> bool:
    return _sdk_config.cache_info().currsize > 0


def _own_login() -> Login:
    try:
        config = _sdk_config()
        token = config.authenticate()["Authorization"].removeprefix("Bearer ")
    except Exception as error:
        # The SDK's message goes on to list its settings.
        cause = str(error).partition(". Config:")[0]
        raise InvalidError(
            f"databricks-sdk found no login of a notebook or job ({cause}); set DATABRICKS_HOST "
            "and DATABRICKS_TOKEN, or pass the storage options host and token"
        ) from None
    workspace_id = getattr(config, "workspace_id", None)
    return Login(config.host, token, str(workspace_id) if workspace_id else None)


def sign_in() -> tuple[Any, ...] | None:
    """The fields of this process's `Login`, or None outside Databricks. The engine calls it."""
    # A login of the process's own is renewed, and one from the driver is not.
    if _from_driver and not _has_own_login():
        return astuple(_from_driver[-1])
    return astuple(_own_login()) if "DATABRICKS_RUNTIME_VERSION" in os.environ else None


def login_for_tasks(*descriptions: str | None) -> Login | None:
    """What a driver sends along with its tasks, if the texts that describe them name a volume."""
    names_volume = any("dbfs:/" in text.lower() for text in descriptions if text)
    return _own_login() if names_volume and _has_own_login() else None


@contextmanager
def signed_in(login: Login | None) -> Iterator[None]:
    """Lets a worker use its driver's login for one task."""
    if login:
        _from_driver.append(login)
    try:
        yield
    finally:
        if login:
            _from_driver.remove(login)
