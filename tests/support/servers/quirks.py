"""Rules that real stores have and the test servers lack. A `FaultProxy` injects them."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field

from .faults import Fault
from .loopback import Reply


@dataclass
class PrefixPolicy(Fault):
    """Allows only what is below `prefix`, and hides that a file there is missing, as S3 may."""

    prefix: str

    def apply(self, proxy, request):
        bucket = proxy.root.partition("://")[2]
        key = request.path.partition(f"/{bucket}")[2].removeprefix("/")
        denial = Reply.xml_error(403, "AccessDenied", "Access Denied")
        # Azure's signature for a folder covers the folder too, and hides nothing.
        is_azure = proxy.root.startswith("az:")
        is_inside = (key or request.query.get("prefix", "")).startswith(f"{self.prefix}/")
        if not (is_inside or (is_azure and key == self.prefix)):
            return denial
        reply = proxy.forward(request)
        is_missing = reply.status == 404 and request.method in ("GET", "HEAD")
        return denial if is_missing and not is_azure else reply


@dataclass
class EqualParts(Fault):
    """Cloudflare R2: all parts but the last have one size. `sizes` keeps those of each upload."""

    sizes: dict = field(default_factory=lambda: defaultdict(dict))

    def applies_to(self, request):
        return "uploadId" in request.query

    def apply(self, proxy, request):
        sizes = self.sizes[request.query["uploadId"]]
        if request.method == "PUT":
            sizes[int(request.query["partNumber"])] = request.length
        elif request.method == "POST":
            *others, last = (size for _, size in sorted(sizes.items()))
            if any(size != others[0] or size < last for size in others):
                return Reply.xml_error(400, "InvalidPart", "The parts differ in length.")
        return proxy.forward(request)


@dataclass
class RateLimit(Fault):
    """Refuses every `period`th request."""

    period: int
    _count: itertools.count = field(default_factory=lambda: itertools.count(1))

    def applies_to(self, request):
        return next(self._count) % self.period == 0

    def apply(self, proxy, request):
        return Reply(429, {"RateLimit": '"api";r=0;t=0'})


class OpaquePartTags(Fault):
    """A part's ETag has the look of an MD5, and is none. For a server that checks no signature."""

    def applies_to(self, request):
        return "uploadId" in request.query

    def apply(self, proxy, request):
        def reverse(text):
            return re.sub("[0-9a-f]{32}", lambda digits: digits[0][::-1], text)

        if request.method == "POST":
            return proxy.forward(request, [reverse(request.body.decode()).encode()])
        reply = proxy.forward(request)
        reply.headers["etag"] = reverse(reply.headers.get("etag", ""))
        return reply


class IgnoreConditions(Fault):
    """For a server that checks no signature."""

    def apply(self, proxy, request):
        del request.headers["If-None-Match"], request.headers["If-Match"]
        return proxy.forward(request)
