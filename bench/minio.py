"""A MinIO server on tmpfs, and moving data in and out of it outside the timing."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.runner import TMPFS
from tests.support.servers import Minio


@contextmanager
def serve() -> Iterator[Minio]:
    if not Minio.available():
        raise SystemExit("this suite needs `minio` on PATH; conda-forge has it as minio-server")
    with (
        tempfile.TemporaryDirectory(prefix="bench-minio-", dir=TMPFS) as folder,
        Minio(data_dir=folder) as server,
    ):
        yield server


def upload(server: Minio, files: Iterable[Path], prefix: str) -> list[str]:
    """Returns the objects' URLs."""
    keys = {f"{prefix}/{file.name}": file for file in files}
    for key, file in keys.items():
        server.put(key, file.read_bytes())
    return [server.url(key) for key in keys]


def download(server: Minio, prefix: str, folder: Path) -> None:
    for key in server.keys(f"{prefix}/"):
        file = folder / key.removeprefix(f"{prefix}/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(server.get(key))


def remove(server: Minio, prefix: str) -> None:
    for key in server.keys(f"{prefix}/"):
        server.delete(key)
