"""The faults that a `FaultProxy` injects. Each turns a request into a reply in its own way."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .loopback import Reply


class Fault:
    def applies_to(self, request):
        return True

    def apply(self, proxy, request):
        raise NotImplementedError


class _Damage(Fault):
    """The store accepts the upload and answers with success, but keeps other bytes."""

    def damage(self, data):
        raise NotImplementedError

    def applies_to(self, request):
        # Azure commits its blocks with a PUT whose body is a list, not content.
        is_content = request.method == "PUT" and request.query.get("comp", "block") == "block"
        return is_content and request.length > 0

    def apply(self, proxy, request):
        sent = request.body
        # The intact request goes first, so that its signature and conditions are still judged.
        reply = proxy.forward(request)
        if reply.status >= 300:
            return reply
        return Reply(reply.status, proxy.replace_upload(request, self.damage(sent)))


class KeepNothing(_Damage):
    def damage(self, data):
        return b""


class KeepHalf(_Damage):
    def damage(self, data):
        return data[: len(data) // 2]


class FlipByte(_Damage):
    def damage(self, data):
        damaged = bytearray(data)
        damaged[len(data) // 2] ^= 0xFF
        return bytes(damaged)


@dataclass
class Status(Fault):
    """Answers with `code`; the store never sees the request."""

    code: int
    headers: dict = field(default_factory=dict)

    def apply(self, proxy, request):
        return Reply.xml(
            f"<Error><Code>Injected</Code><Message>injected {self.code}</Message></Error>",
            self.code,
            self.headers,
        )


@dataclass
class Rewrite(Fault):
    """Replaces headers of the reply, whose names are in lower case."""

    headers: dict

    def apply(self, proxy, request):
        reply = proxy.forward(request)
        return Reply(reply.status, {**reply.headers, **self.headers}, reply.body)


@dataclass
class Before(Fault):
    """Runs `action`, then lets the request through."""

    action: Callable

    def apply(self, proxy, request):
        self.action()
        return proxy.forward(request)


class LoseReply(Fault):
    """The store carries the request out, and the connection closes without an answer."""

    def apply(self, proxy, request):
        proxy.forward(request)
        raise ConnectionAbortedError


@dataclass
class CutDownload(Fault):
    """Closes the connection after `after` bytes of the reply's body; by default, half."""

    after: int | None = None

    def apply(self, proxy, request):
        reply = proxy.forward(request)
        body = b"".join(reply.body)

        def start_only():
            yield body[: len(body) // 2 if self.after is None else self.after]
            raise ConnectionAbortedError

        return Reply(reply.status, reply.headers, start_only())


@dataclass
class Hold(Fault):
    """Sets `arrived`, and forwards the request once `release` is set, even if its client died."""

    release: threading.Event = field(default_factory=threading.Event)
    arrived: threading.Event = field(default_factory=threading.Event)

    def apply(self, proxy, request):
        body = request.body
        self.arrived.set()
        while not self.release.wait(0.1):
            if proxy.closed:
                raise ConnectionAbortedError
        return proxy.forward(request, [body])


@dataclass
class Throttle(Fault):
    """Limits each request, and each reply, to `bytes_per_second`."""

    bytes_per_second: int

    def apply(self, proxy, request):
        reply = proxy.forward(request, self._pace(request.chunks(self._step)))
        return Reply(reply.status, reply.headers, self._pace(reply.body))

    @property
    def _step(self):
        return max(int(self.bytes_per_second) // 20, 1)

    def _pace(self, chunks):
        for chunk in chunks:
            for start in range(0, len(chunk), self._step):
                piece = chunk[start : start + self._step]
                time.sleep(len(piece) / self.bytes_per_second)
                yield piece
