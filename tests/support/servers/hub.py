"""The part of the Hugging Face Hub API that lists and downloads a dataset."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote, unquote, urlencode

from .download import download, etag_of
from .loopback import Reply

MODIFIED = 1_700_000_000
BRANCHES = ("main", "refs/convert/parquet")
# Matched before decoding, because a revision may hold an escaped slash.
ROUTE = re.compile(r"(/api)?/datasets/([^/]+/[^/]+)/(tree|revision|resolve)/([^/]+)(?:/(.*))?")
CDN = "/cdn/"


def _oid(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def _commit(files):
    return _oid(repr(sorted((path, _oid(data)) for path, data in files.items())).encode())


def _error(status, code):
    return Reply.json({"error": code}, status, {"X-Error-Code": code})


@dataclass
class Hub:
    """Keeps no history: once a dataset changes, its former commit is not found."""

    datasets: dict
    token: str | None
    page_size: int

    def respond(self, request):
        if request.path.startswith(CDN):
            return self._blob(request)
        route = ROUTE.fullmatch(request.target.partition("?")[0])
        if not route:
            return Reply(404)
        api, repo, action, revision, path = (unquote(part or "") for part in route.groups())
        if bool(api) == (action == "resolve"):
            return Reply(404)
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return _error(401, "RepoNotFound")
        if repo not in self.datasets:
            return _error(404, "RepoNotFound")
        files = self.datasets[repo]
        commit = _commit(files)
        if revision not in (*BRANCHES, commit):
            return _error(404, "RevisionNotFound")
        if action == "revision":
            return Reply.json({"id": repo, "sha": commit})
        if action == "tree":
            return self._tree(request, files, path.strip("/"))
        if path not in files:
            return _error(404, "EntryNotFound")
        oid = _oid(files[path])
        headers = {
            "Location": f"{request.origin}{CDN}{quote(repo)}/{oid}",
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{oid}"',
            "X-Linked-Size": len(files[path]),
        }
        return Reply(302, headers)

    def _blob(self, request):
        repo, _, oid = request.path.removeprefix(CDN).rpartition("/")
        for data in self.datasets.get(repo, {}).values():
            if _oid(data) == oid:
                # As on the real CDN, the ETag is not the oid that the listing gave.
                return download(request, data, modified=MODIFIED, etag=etag_of(data))
        return Reply(404)

    def _tree(self, request, files, folder):
        recursive = request.query.get("recursive", "").lower() in ("true", "1")
        prefix = f"{folder}/" if folder else ""
        folders = {str(parent) for path in files for parent in PurePosixPath(path).parents}
        if folder and folder not in folders:
            return _error(404, "EntryNotFound")
        paths = [
            path
            for path in (*sorted(folders - {"."}), *sorted(files))
            if path.startswith(prefix) and (recursive or "/" not in path[len(prefix) :])
        ]
        start = int(request.query.get("cursor", 0))
        end = start + self.page_size
        entries = [
            {"type": "file", "path": path, "size": len(files[path]), "oid": _oid(files[path])}
            if path in files
            else {"type": "directory", "path": path, "size": 0, "oid": _oid(path.encode())}
            for path in paths[start:end]
        ]
        if end >= len(paths):
            return Reply.json(entries)
        query = urlencode({**request.query, "cursor": end})
        link = f"{request.origin}{request.target.partition('?')[0]}?{query}"
        return Reply.json(entries, headers={"Link": f'<{link}>; rel="next"'})
