"""An HTTP proxy that makes any store slow or faulty."""

import contextlib
import http.client
import re
import threading
import time
from dataclasses import dataclass
from email.message import Message
from typing import NamedTuple
from urllib.parse import unquote

from .faults import Fault
from .loopback import CHUNK, LoopbackServer, Reply
from .store import Store

# These describe one connection, not the request.
HOP_HEADERS = {"connection", "keep-alive", "transfer-encoding", "expect"}


class Logged(NamedTuple):
    method: str
    path: str
    """Decoded, with its query."""
    headers: Message


@dataclass
class Rule:
    fault: Fault
    method: str | None
    path: str
    times: int | None
    hits: int = 0

    def matches(self, logged):
        return (
            (self.times is None or self.hits < self.times)
            and self.method in (None, logged.method)
            and re.search(self.path, logged.path) is not None
        )


class FaultProxy(LoopbackServer, Store):
    """Stands in for a started `server`. `put`, `get` and the like go straight to that server."""

    def __init__(self, server, latency=0.0, authority=None):
        self.server = server
        self.authority = authority
        self.root = server.root
        self.latency = latency
        self.requests = []
        self.closed = False
        self._rules = []
        self._lock = threading.Lock()

    def __exit__(self, *error):
        self.closed = True
        super().__exit__(*error)

    def inject(self, fault, method="PUT", path="", times=1):
        """Applies `fault` to the next `times` requests that match, or with `None` to all.

        `path` is a pattern searched for in the decoded path and query; `method=None` matches any.
        The earliest matching rule wins. Returns the rule, whose `hits` counts its uses.
        """
        rule = Rule(fault, method, path, times)
        with self._lock:
            self._rules.append(rule)
        return rule

    def clear(self):
        """Removes every fault."""
        with self._lock:
            self._rules.clear()

    def respond(self, request):
        fault = self._choose_fault(request)
        if self.latency:
            time.sleep(self.latency)
        return fault.apply(self, request) if fault else self.forward(request)

    def _choose_fault(self, request):
        logged = Logged(request.method, unquote(request.target), request.headers)
        with self._lock:
            self.requests.append(logged)
            for rule in self._rules:
                if rule.matches(logged) and rule.fault.applies_to(request):
                    rule.hits += 1
                    return rule.fault
        return None

    def forward(self, request, chunks=None):
        """Sends the request on with its `Host` unchanged, since signatures cover that header."""
        with contextlib.ExitStack() as stack:
            upstream = http.client.HTTPConnection(self.server.origin.removeprefix("http://"))
            stack.callback(upstream.close)
            upstream.putrequest(
                request.method, request.target, skip_host=True, skip_accept_encoding=True
            )
            for name, value in request.headers.items():
                if name.lower() not in HOP_HEADERS:
                    upstream.putheader(name, value)
            if "Transfer-Encoding" in request.headers:
                upstream.putheader("Content-Length", request.length)
            if self.authority:
                upstream.putheader("X-Test-Scheme", "https")
            upstream.endheaders()
            # A store may refuse and hang up before it has read the body; its answer still counts.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                for chunk in request.chunks() if chunks is None else chunks:
                    upstream.send(chunk)

            response = upstream.getresponse()
            headers = {
                name.lower(): ", ".join(response.headers.get_all(name))
                for name in response.headers
                if name.lower() not in HOP_HEADERS
            }
            if response.length is not None and response.length > CHUNK:
                return Reply(response.status, headers, _stream(response, stack.pop_all()))
            body = response.read()
            headers.setdefault("content-length", len(body))
            return Reply(response.status, headers, [body])

    def endpoint_at(self, origin):
        return self.server.endpoint_at(origin)

    def env_at(self, endpoint):
        return self.server.env_at(endpoint)

    def options_at(self, endpoint):
        return self.server.options_at(endpoint)

    @property
    def oauth_env(self):
        """For a proxy in front of `VolumesMock`."""
        return {**self.server.oauth_env, "DATABRICKS_HOST": self.endpoint}

    def put(self, key, data):
        self.server.put(key, data)

    def get(self, key):
        return self.server.get(key)

    def keys(self, prefix=""):
        return self.server.keys(prefix)

    def delete(self, key):
        self.server.delete(key)

    def open_uploads(self):
        return self.server.open_uploads()

    def replace_upload(self, request, data):
        return self.server.replace_upload(request, data)


def _stream(response, cleanup):
    with cleanup:
        while chunk := response.read(CHUNK):
            yield chunk
        if response.length:
            raise ConnectionAbortedError("the store left in the middle of its reply")
