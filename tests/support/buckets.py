"""One test's folder in a store, and a view of it that does not go through shardmill."""

from dataclasses import dataclass

from tests.support.folders import files_of
from tests.support.servers import FaultProxy


@dataclass
class Bucket:
    name: str
    proxy: FaultProxy
    prefix: str

    def url(self, path):
        return self.proxy.url(f"{self.prefix}/{path}")

    def put(self, path, data):
        self.proxy.put(f"{self.prefix}/{path}", data)

    def names(self, folder):
        start = f"{self.prefix}/{folder}/"
        return [key.removeprefix(start) for key in self.proxy.keys(start)]

    def files(self, folder):
        return {
            name: self.proxy.get(f"{self.prefix}/{folder}/{name}") for name in self.names(folder)
        }

    def upload(self, local, folder):
        """Returns the URL of the copy."""
        for name, data in files_of(local).items():
            self.put(f"{folder}/{name}", data)
        return self.url(folder)

    def bytes_sent(self, suffix):
        """What has been asked for from files with this suffix since the last call."""
        requests, self.proxy.requests, total = self.proxy.requests, [], 0
        for method, path, headers in requests:
            if method == "GET" and path.endswith(suffix):
                first, last = map(int, headers["Range"].removeprefix("bytes=").split("-"))
                total += last + 1 - first
        return total
