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
from .identity import MachineIdentity
from .proxy import FaultProxy
from .quirks import EqualParts, IgnoreConditions, OpaquePartTags, PrefixPolicy, RateLimit
from .s3 import Minio, Moto
from .store import Store
from .volumes import VolumesMock
from .web import WebMock

__all__ = [
    "Azurite",
    "Before",
    "CutDownload",
    "EqualParts",
    "FaultProxy",
    "FlipByte",
    "GcsMock",
    "Hold",
    "IgnoreConditions",
    "KeepHalf",
    "KeepNothing",
    "LoseReply",
    "MachineIdentity",
    "Minio",
    "Moto",
    "OpaquePartTags",
    "PrefixPolicy",
    "RateLimit",
    "Rewrite",
    "Status",
    "Store",
    "Throttle",
    "VolumesMock",
    "WebMock",
]
