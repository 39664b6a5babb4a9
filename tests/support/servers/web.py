"""A web server over a dict of files, which also answers as the Hugging Face Hub."""

from urllib.parse import quote

from .download import download, etag_of
from .hub import MODIFIED, Hub
from .loopback import LoopbackServer, Reply


class WebMock(LoopbackServer):
    """Every argument is also an attribute that a test may change while the server runs.

    `files` maps a path to bytes and `redirects` a path to another. `ranges=False` ignores
    `Range`. `datasets` maps `ORG/REPO` to a dict of files; with `token`, they are private.
    """

    def __init__(
        self, files=None, *, ranges=True, redirects=None, datasets=None, token=None, page_size=1000
    ):
        self.files = dict(files or {})
        self.ranges = ranges
        self.redirects = dict(redirects or {})
        self.datasets = dict(datasets or {})
        self.token = token
        self.page_size = page_size
        self.requests = []

    @property
    def endpoint(self):
        return self.origin

    @property
    def env(self):
        return {"HF_ENDPOINT": self.endpoint, **({"HF_TOKEN": self.token} if self.token else {})}

    def url(self, path=""):
        return f"{self.endpoint}/{quote(path)}"

    def respond(self, request):
        self.requests.append(request)
        if request.method not in ("GET", "HEAD"):
            return Reply(405, {"Allow": "GET, HEAD"})
        path = request.path[1:]
        if path in self.redirects:
            return Reply(302, {"Location": f"/{quote(self.redirects[path])}"})
        if path not in self.files:
            return Hub(self.datasets, self.token, self.page_size).respond(request)
        data = self.files[path]
        return download(request, data, modified=MODIFIED, etag=etag_of(data), ranges=self.ranges)
