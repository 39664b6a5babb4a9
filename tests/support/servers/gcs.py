"""A mock of Google Cloud Storage's XML API, as far as the object_store crate uses it."""

import base64
import gzip
import hashlib
import itertools
import threading
import time
import uuid
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from .download import download, etag_of
from .loopback import LoopbackServer, Reply
from .store import Store


def _md5(data):
    return base64.b64encode(hashlib.md5(data).digest()).decode()


def _digests(data):
    # The standard library has no CRC32C, so that value is a placeholder.
    return {"ETag": etag_of(data), "x-goog-hash": f"crc32c=AAAAAA==,md5={_md5(data)}"}


@dataclass
class _Object:
    data: bytes
    modified: float
    generation: int
    headers: dict


class GcsMock(LoopbackServer, Store):
    """`page_size` caps the entries in one page of a listing."""

    bucket = "bucket"
    root = f"gs://{bucket}"
    token = "test-gcs-token"

    def __init__(self, page_size=1000):
        self.page_size = page_size
        self._objects = {}
        self._uploads = {}
        self._generations = itertools.count(1_000_001)
        self._lock = threading.RLock()

    def env_at(self, endpoint):
        return {"GOOGLE_BASE_URL": endpoint, "GOOGLE_BEARER_TOKEN": self.token}

    def options_at(self, endpoint):
        return {"base_url": endpoint, "bearer_token": self.token}

    def put(self, key, data):
        self._store(key, bytes(data), _digests(data))

    def put_gzipped(self, key, data):
        """As `gcloud storage cp -Z` stores a file."""
        packed = gzip.compress(data)
        self._store(key, packed, {**_digests(packed), "Content-Encoding": "gzip"})

    def get(self, key):
        return self._objects[key].data

    def keys(self, prefix=""):
        with self._lock:
            return sorted(key for key in self._objects if key.startswith(prefix))

    def delete(self, key):
        with self._lock:
            self._objects.pop(key, None)

    def open_uploads(self):
        return len(self._uploads)

    def replace_upload(self, request, data):
        if upload := request.query.get("uploadId"):
            return self._store_part(upload, request, data)
        return self._store(request.path.split("/", 2)[2], data, _digests(data))

    def respond(self, request):
        body = request.body
        bucket, _, key = request.path[1:].partition("/")
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return Reply.xml_error(401, "AuthenticationRequired", "Authentication required.")
        if bucket != self.bucket:
            return Reply.xml_error(404, "NoSuchBucket", "The specified bucket does not exist.")
        if "Content-MD5" in request.headers and request.headers["Content-MD5"] != _md5(body):
            return Reply.xml_error(400, "BadDigest", "The MD5 does not match the content.")
        with self._lock:
            if not key:
                return self._list(request.query)
            if "uploads" in request.query or "uploadId" in request.query:
                return self._multipart(request, key)
            return self._object(request, key)

    def _store(self, key, data, digests):
        with self._lock:
            generation = next(self._generations)
            headers = {**digests, "x-goog-generation": generation}
            self._objects[key] = _Object(data, time.time(), generation, headers)
            return dict(headers)

    def _store_part(self, upload, request, data):
        _, parts = self._uploads[upload]
        parts[int(request.query["partNumber"])] = data
        return _digests(data)

    def _object(self, request, key):
        found = self._objects.get(key)
        generation = str(found.generation if found else 0)
        if request.headers.get("x-goog-if-generation-match", generation) != generation:
            return Reply.xml_error(412, "PreconditionFailed", "The generation does not match.")
        if request.method == "POST" or "x-goog-copy-source" in request.headers:
            return Reply.xml_error(501, "NotImplemented")
        if request.method == "PUT":
            return Reply(200, self._store(key, request.body, _digests(request.body)))
        if not found or request.query.get("generation", generation) != generation:
            return Reply.xml_error(404, "NoSuchKey", "The specified key does not exist.")
        if request.method == "DELETE":
            del self._objects[key]
            return Reply(204)
        etag, accepted = found.headers["ETag"], request.headers.get("Accept-Encoding", "")
        if "Content-Encoding" in found.headers and "gzip" not in accepted:
            # Google also leaves out the length.
            return Reply(200, {"ETag": f"W/{etag}"}, gzip.decompress(found.data))
        return download(
            request, found.data, modified=found.modified, etag=etag, headers=found.headers
        )

    def _list(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        is_folder = {}
        for key in self.keys(prefix):
            if key > query.get("start-after", ""):
                cut = key.find(delimiter, len(prefix)) if delimiter else -1
                is_folder[key if cut < 0 else key[: cut + len(delimiter)]] = cut >= 0
        after = bytes.fromhex(query.get("continuation-token", "")).decode()
        names = [name for name in is_folder if name > after]
        page = names[: min(self.page_size, int(query.get("max-keys", 1000)))]

        text = "".join(self._describe(name) for name in page if not is_folder[name])
        for name in filter(is_folder.get, page):
            text += f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>"
        more = 0 < len(page) < len(names)
        text += f"<IsTruncated>{str(more).lower()}</IsTruncated>"
        if more:
            text += f"<NextContinuationToken>{page[-1].encode().hex()}</NextContinuationToken>"
        return Reply.xml(f"<ListBucketResult>{text}</ListBucketResult>")

    def _describe(self, key):
        found = self._objects[key]
        modified = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(found.modified))
        return (
            f"<Contents><Key>{escape(key)}</Key><Generation>{found.generation}</Generation>"
            f"<LastModified>{modified}.{int(found.modified % 1 * 1000):03}Z</LastModified>"
            f"<ETag>{found.headers['ETag']}</ETag><Size>{len(found.data)}</Size></Contents>"
        )

    def _multipart(self, request, key):
        if "uploads" in request.query:
            upload = uuid.uuid4().hex
            self._uploads[upload] = (key, {})
            tag = "InitiateMultipartUploadResult"
            return Reply.xml(f"<{tag}><UploadId>{upload}</UploadId></{tag}>")
        upload = request.query["uploadId"]
        owner, parts = self._uploads.get(upload, (None, None))
        if owner != key:
            return Reply.xml_error(404, "NoSuchUpload", "The requested upload was not found.")
        if request.method == "PUT":
            return Reply(200, self._store_part(upload, request, request.body))
        if request.method == "DELETE":
            del self._uploads[upload]
            return Reply(204)

        chosen = []
        for part in ElementTree.fromstring(request.body):
            data = parts.get(int(part.findtext("PartNumber")))
            if data is None or etag_of(data) != part.findtext("ETag"):
                return Reply.xml_error(400, "InvalidPart", "A part is missing or has changed.")
            chosen.append(data)
        if any(len(data) < 5 << 20 for data in chosen[:-1]):
            return Reply.xml_error(400, "EntityTooSmall", "A part is smaller than 5 MiB.")
        del self._uploads[upload]
        # The ETag of an assembled object is opaque, and it has no MD5.
        etag = f'"{upload}-{len(chosen)}"'
        digests = {"ETag": etag, "x-goog-hash": "crc32c=AAAAAA=="}
        headers = self._store(key, b"".join(chosen), digests)
        tag = "CompleteMultipartUploadResult"
        return Reply.xml(f"<{tag}><ETag>{etag}</ETag></{tag}>", headers=headers)
