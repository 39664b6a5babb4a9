"""A mock of the Databricks Files API. `test_volumes_mock.py` runs the real SDK against it."""

import json
import threading
import time
import uuid
from dataclasses import dataclass, field
from urllib.parse import quote

from .download import download, etag_of
from .loopback import LoopbackServer, Reply
from .oauth import TokenIssuer
from .store import Store

FILES = "/api/2.0/fs/files"
DIRECTORIES = "/api/2.0/fs/directories"
PART_URLS = "/api/2.0/fs/create-upload-part-urls"
# Stands for the cloud bucket that presigned URLs lead to.
STORAGE = "/storage/"
PART_HEADER = "x-test-part"


def _error(status, code, message):
    return Reply.json({"error_code": code, "message": message}, status)


def _parent(key):
    return key.rpartition("/")[0]


def _ancestors(key):
    while key := _parent(key):
        yield key


@dataclass
class _File:
    data: bytes
    modified: float


@dataclass
class _Upload:
    key: str
    overwrite: bool
    parts: dict = field(default_factory=dict)


class VolumesMock(LoopbackServer, Store):
    """One volume. With `multipart=False`, starting a multipart upload answers 404."""

    volume = "/Volumes/main/default/data"
    root = f"dbfs:{volume}"
    token = "test-databricks-token"

    def __init__(self, page_size=1000, multipart=True, token_lifetime=3600):
        self.page_size = page_size
        self.multipart = multipart
        self.oauth = TokenIssuer(token_lifetime)
        self._files = {}
        self._directories = {""}
        self._uploads = {}
        self._expired_urls = 0
        self._lock = threading.RLock()

    def env_at(self, endpoint):
        return {"DATABRICKS_HOST": endpoint, "DATABRICKS_TOKEN": self.token}

    def options_at(self, endpoint):
        return {"host": endpoint, "token": self.token}

    @property
    def oauth_env(self):
        return {
            "DATABRICKS_HOST": self.endpoint,
            "DATABRICKS_CLIENT_ID": self.oauth.client_id,
            "DATABRICKS_CLIENT_SECRET": self.oauth.client_secret,
        }

    @property
    def tokens_issued(self):
        return self.oauth.issued

    def revoke_tokens(self):
        """Refuses every OAuth token issued so far."""
        self.oauth.revoke()

    def expire_part_urls(self, count=1):
        """The next `count` part URLs are already expired when they are handed out."""
        self._expired_urls = count

    def put(self, key, data):
        """Replacing a file moves its time on by a second, the least that a client can see."""
        with self._lock:
            old = self._files.get(key)
            self._store(key, bytes(data), not_before=old.modified + 1 if old else 0)

    def get(self, key):
        return self._files[key].data

    def keys(self, prefix=""):
        with self._lock:
            return sorted(key for key in self._files if key.startswith(prefix))

    def directories(self):
        with self._lock:
            return sorted(self._directories - {""})

    def delete(self, key):
        with self._lock:
            self._files.pop(key, None)

    def open_uploads(self):
        return len(self._uploads)

    def replace_upload(self, request, data):
        with self._lock:
            if request.path.startswith(STORAGE):
                return self._store_part(request.query, data)
            self._store(request.path.removeprefix(f"{FILES}{self.volume}/"), data)
            return {}

    def respond(self, request):
        # Read before taking the lock, so that a slow upload holds up nobody else.
        body = request.body
        if reply := self.oauth.respond(request):
            return reply
        with self._lock:
            if request.path.startswith(STORAGE):
                return self._put_part(request)
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            if scheme != "Bearer" or not (token == self.token or self.oauth.accepts(token)):
                return _error(401, "UNAUTHENTICATED", "The access token is invalid or expired.")
            if (request.method, request.path) == ("POST", PART_URLS):
                return self._part_urls(request.origin, json.loads(body))
            for api, serve in ((FILES, self._file), (DIRECTORIES, self._directory)):
                if request.path.startswith(f"{api}/"):
                    path = request.path.removeprefix(api)
                    if not f"{path}/".startswith(f"{self.volume}/"):
                        name = ".".join(path.split("/")[2:5])
                        return _error(404, "NOT_FOUND", f"Volume '{name}' does not exist.")
                    return serve(request, path.removeprefix(self.volume).strip("/"))
            return _error(404, "ENDPOINT_NOT_FOUND", "No such API.")

    def _store(self, key, data, not_before=0):
        old = self._files.get(key)
        self._directories.update(_ancestors(key))
        self._files[key] = _File(data, max(time.time(), not_before, old.modified if old else 0))

    def _conflict(self, key, overwrite):
        taken = key in self._directories or (key in self._files and not overwrite)
        if taken or any(folder in self._files for folder in _ancestors(key)):
            return _error(409, "ALREADY_EXISTS", "The path being created already exists.")
        return None

    def _file(self, request, key):
        overwrite = request.query.get("overwrite", "true").lower() == "true"
        if request.method == "POST":
            return self._multipart(request, key, overwrite)
        if request.method == "PUT":
            if conflict := self._conflict(key, overwrite):
                return conflict
            self._store(key, request.body)
            return Reply(204)
        found = self._files.get(key)
        if not found:
            return _error(404, "NOT_FOUND", "The file being accessed is not found.")
        if request.method == "DELETE":
            del self._files[key]
            return Reply(204)
        return download(request, found.data, modified=found.modified)

    def _directory(self, request, key):
        if request.method == "PUT":
            folders = [key, *_ancestors(key)]
            if any(folder in self._files for folder in folders):
                return _error(409, "ALREADY_EXISTS", "A file is in the way of the directory.")
            self._directories.update(folders)
            return Reply(204)
        if key not in self._directories:
            return _error(404, "NOT_FOUND", "The directory being accessed is not found.")
        if request.method == "HEAD":
            return Reply(200)
        names = (*self._files, *self._directories)
        children = sorted(name for name in names if name and _parent(name) == key)
        if request.method == "GET":
            return self._page(children, request.query)
        if children or not key:
            return _error(400, "BAD_REQUEST", "The directory is not empty.")
        self._directories.remove(key)
        return Reply(204)

    def _page(self, children, query):
        after = bytes.fromhex(query.get("page_token", "")).decode()
        rest = [name for name in children if name > after]
        page = rest[: min(self.page_size, int(query.get("page_size", 0)) or 1000)]
        listing = {"contents": [self._describe(name) for name in page]} if page else {}
        if len(page) < len(rest):
            listing["next_page_token"] = page[-1].encode().hex()
        return Reply.json(listing)

    def _describe(self, key):
        entry = {"path": f"{self.volume}/{key}", "name": key.rpartition("/")[2]}
        if found := self._files.get(key):
            facts = {"file_size": len(found.data), "last_modified": int(found.modified * 1000)}
            return {**entry, "is_directory": False, **facts}
        return {**entry, "path": f"{entry['path']}/", "is_directory": True}

    def _multipart(self, request, key, overwrite):
        action = request.query.get("action")
        if action == "initiate-upload":
            if not self.multipart:
                return _error(404, "ENDPOINT_NOT_FOUND", "No such API.")
            if conflict := self._conflict(key, overwrite):
                return conflict
            token = uuid.uuid4().hex
            self._uploads[token] = _Upload(key, overwrite)
            return Reply.json({"multipart_upload": {"session_token": token}})

        known = action in ("complete-upload", "abort-upload")
        if not known or request.query.get("upload_type") != "multipart":
            return _error(400, "INVALID_PARAMETER_VALUE", "Unknown action or upload type.")
        token = request.query.get("session_token")
        upload = self._uploads.get(token)
        if not upload or upload.key != key:
            return _error(404, "NOT_FOUND", "The upload is not found.")
        if action == "complete-upload":
            chosen = []
            for part in json.loads(request.body)["parts"]:
                data = upload.parts.get(part["part_number"])
                if data is None or etag_of(data) != part["etag"]:
                    return _error(400, "INVALID_PARAMETER_VALUE", "A part is missing or changed.")
                chosen.append(data)
            if conflict := self._conflict(key, upload.overwrite):
                return conflict
            self._store(key, b"".join(chosen))
        del self._uploads[token]
        return Reply.json({})

    def _part_urls(self, origin, asked):
        token, first = asked["session_token"], asked["start_part_number"]
        upload = self._uploads.get(token)
        if not upload or asked["path"] != f"{self.volume}/{upload.key}":
            return _error(404, "NOT_FOUND", "The upload is not found.")
        if first < 1 or not asked.get("expire_time", "").endswith("Z"):
            return _error(400, "INVALID_PARAMETER_VALUE", "Wrong part number or expiry time.")
        urls = []
        for number in range(first, first + asked["count"]):
            signature = "expired" if self._expired_urls else "presigned-secret"
            self._expired_urls = max(self._expired_urls - 1, 0)
            query = f"uploadId={token}&partNumber={number}&signature={signature}"
            urls.append(
                {
                    "url": f"{origin}{STORAGE}{quote(upload.key)}?{query}",
                    "part_number": number,
                    "headers": [{"name": PART_HEADER, "value": str(number)}],
                }
            )
        return Reply.json({"upload_part_urls": urls})

    def _put_part(self, request):
        if "Authorization" in request.headers:
            return Reply.xml_error(400, "InvalidArgument", "Only one auth mechanism allowed")
        if request.query.get("signature") == "expired":
            return Reply.xml_error(403, "AccessDenied", "Request has expired")
        if request.headers.get(PART_HEADER) != request.query.get("partNumber"):
            return Reply.xml_error(403, "SignatureDoesNotMatch", "A signed header is missing")
        if request.query.get("uploadId") not in self._uploads:
            return Reply.xml_error(404, "NoSuchUpload", "The upload is not found")
        return Reply(200, self._store_part(request.query, request.body))

    def _store_part(self, query, data):
        self._uploads[query["uploadId"]].parts[int(query["partNumber"])] = data
        return {"ETag": etag_of(data)}
