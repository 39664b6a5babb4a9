"""Servers that tests start for themselves on loopback. Each is a context manager."""

from .azurite import Azurite
from .faults import (
    Before,
    CutDownload,
    FlipByte,
    Hold,
    KeepHalf,
    KeepNothing,
    LoseReply,
    Rewrite,
    Status,
    Throttle,
)
from .gcs import GcsMock
from .proxy import FaultProxy
from .s3 import Minio, Moto
from .store import Store
from .volumes import VolumesMock
from .web import WebMock

__all__ = [
    "Azurite",
    "Before",
    "CutDownload",
    "FaultProxy",
    "FlipByte",
    "GcsMock",
    "Hold",
    "KeepHalf",
    "KeepNothing",
    "LoseReply",
    "Minio",
    "Moto",
    "Rewrite",
    "Status",
    "Store",
    "Throttle",
    "VolumesMock",
    "WebMock",
]
