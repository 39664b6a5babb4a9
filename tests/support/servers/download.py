"""HTTP's rules for conditional and ranged downloads, shared by the mocks."""

import hashlib
import re
from email.utils import formatdate, parsedate_to_datetime

from .loopback import Reply


def etag_of(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def download(request, data, *, modified, etag=None, headers=None, ranges=True):
    """Answers a GET or HEAD for `data`, last changed at the epoch second `modified`."""
    headers = {
        "Content-Type": "application/octet-stream",
        "Last-Modified": formatdate(int(modified), usegmt=True),
        **({"ETag": etag} if etag else {}),
        **({"Accept-Ranges": "bytes"} if ranges else {}),
        **(headers or {}),
    }
    if status := _unmet_condition(request.headers, etag, int(modified)):
        return Reply(status)
    asked = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
    if not (ranges and asked and any(asked.groups()) and request.method == "GET"):
        return Reply(200, headers, data)

    first, last = asked.groups()
    size = len(data)
    start = int(first) if first else max(size - int(last), 0)
    end = min(int(last) + 1, size) if first and last else size
    if start >= end:
        return Reply(416, {"Content-Range": f"bytes */{size}"})
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    return Reply(206, headers, data[start:end])


def _unmet_condition(headers, etag, modified):
    def names_this_version(header):
        return any(tag.strip() in ("*", etag) for tag in headers[header].split(","))

    def changed_since(header):
        return modified > parsedate_to_datetime(headers[header]).timestamp()

    if "If-Match" in headers:
        if not names_this_version("If-Match"):
            return 412
    elif "If-Unmodified-Since" in headers and changed_since("If-Unmodified-Since"):
        return 412
    if "If-None-Match" in headers:
        if names_this_version("If-None-Match"):
            return 304
    elif "If-Modified-Since" in headers and not changed_since("If-Modified-Since"):
        return 304
    return None
