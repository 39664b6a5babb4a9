"""What every store server offers to a test."""

from abc import ABC, abstractmethod


class Store(ABC):
    """A running store with one bucket, and a way to its contents that bypasses shardmill."""

    root: str
    """The URL of the bucket, such as `s3://bucket`."""

    origin: str
    """`http://127.0.0.1:PORT`, once started."""

    def url(self, key=""):
        return f"{self.root}/{key}" if key else self.root

    @property
    def endpoint(self):
        return self.endpoint_at(self.origin)

    @property
    def env(self):
        """The environment variables that point a client here."""
        return self.env_at(self.endpoint)

    @property
    def options(self):
        """The same settings as `storage_options`."""
        return self.options_at(self.endpoint)

    def endpoint_at(self, origin):
        return origin

    @abstractmethod
    def env_at(self, endpoint): ...

    @abstractmethod
    def options_at(self, endpoint): ...

    @abstractmethod
    def put(self, key, data): ...

    @abstractmethod
    def get(self, key):
        """The object's bytes; `KeyError` if there is none."""

    @abstractmethod
    def keys(self, prefix=""):
        """The sorted keys that start with `prefix`."""

    @abstractmethod
    def delete(self, key): ...

    @abstractmethod
    def open_uploads(self):
        """How many multipart uploads are neither completed nor aborted."""

    @abstractmethod
    def replace_upload(self, request, data):
        """Keeps `data` in place of the object or part that the PUT `request` just stored.

        Returns the reply headers that describe what is kept now.
        """
