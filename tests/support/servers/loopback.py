"""An HTTP/1.1 server on a thread, which turns each `Request` into a `Reply`."""

import contextlib
import json
import socket
import ssl
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

CHUNK = 1 << 20


class Request:
    """`target` is as sent; `path` and `query` are decoded."""

    def __init__(self, method, target, headers, stream):
        self.method = method
        self.target = target
        self.headers = headers
        path, _, query = target.partition("?")
        self.path = unquote(path)
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        # As the client named it, so that links in a reply lead back through any proxy.
        self.origin = f"{headers.get('X-Test-Scheme', 'http')}://{headers['Host']}"
        self._stream = stream
        self._held = None
        self._unread = self.length = int(headers.get("Content-Length", 0))
        if headers.get("Transfer-Encoding") == "chunked":
            self._held = _read_chunked(stream)
            self._unread, self.length = 0, len(self._held)

    @property
    def body(self):
        if self._held is None:
            self._held = b"".join(self.chunks())
        return self._held

    def chunks(self, size=CHUNK):
        """The rest of the body, without holding it in memory."""
        if self._held:
            yield self._held
        while self._unread:
            chunk = self._stream.read(min(size, self._unread))
            if not chunk:
                raise ConnectionAbortedError("the client left in the middle of its request")
            self._unread -= len(chunk)
            yield chunk

    def drain(self):
        for _ in self.chunks():
            pass


def _read_chunked(stream):
    chunks = []
    while size := int(stream.readline().split(b";")[0].strip() or b"0", 16):
        chunks.append(stream.read(size))
        stream.readline()
    while stream.readline().strip():
        pass
    return b"".join(chunks)


@dataclass
class Reply:
    """A body given as an iterable needs a `Content-Length` among the headers."""

    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes | Iterable[bytes] = b""

    @classmethod
    def json(cls, value, status=200, headers=None):
        headers = {"Content-Type": "application/json", **(headers or {})}
        return cls(status, headers, json.dumps(value).encode())

    @classmethod
    def xml(cls, text, status=200, headers=None):
        headers = {"Content-Type": "application/xml", **(headers or {})}
        return cls(status, headers, f'<?xml version="1.0" encoding="UTF-8"?>{text}'.encode())

    @classmethod
    def xml_error(cls, status, code, message=""):
        return cls.xml(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            # Tests kill clients, and a server drops a connection by raising the same error.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def _exchange(self):
        request = Request(self.command, self.path, self.headers, self.rfile)
        reply = self.server.respond(request)
        request.drain()
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, str(value))
        if not any(name.lower() == "content-length" for name in reply.headers):
            self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        if self.command != "HEAD":
            for chunk in [reply.body] if isinstance(reply.body, bytes) else reply.body:
                self.wfile.write(chunk)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = do_PROPFIND = _exchange

    def log_message(self, *_):
        pass


class _Listener(ThreadingHTTPServer):
    # The default backlog of 5 stalls a client that opens many connections at once.
    request_queue_size = 256


class LoopbackServer:
    """Subclasses implement `respond`, which runs on one thread per connection."""

    authority = None
    """A `trustme.CA`, with whose certificate the server speaks HTTPS."""

    def respond(self, request):
        raise NotImplementedError

    def __enter__(self):
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.respond = self.respond
        self._listener.connections = set()
        scheme = "https" if self.authority else "http"
        self.origin = f"{scheme}://127.0.0.1:{self._listener.server_port}"
        if self.authority:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.authority.issue_cert("127.0.0.1").configure_cert(tls)
            self._listener.socket = tls.wrap_socket(
                self._listener.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self._listener.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown()
        self._listener.server_close()
        for connection in self._listener.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
