"""Azure Blob Storage, through Microsoft's emulator."""

import base64
import hashlib
import shutil
import urllib.request
from datetime import datetime, timedelta, timezone

from .process import ProcessServer
from .store import Store


class Azurite(ProcessServer, Store):
    account = "acct"
    account_key = base64.b64encode(b"testkey").decode()
    container = "container"
    root = f"az://{container}"

    @staticmethod
    def available():
        return shutil.which("azurite-blob") is not None

    def command(self, port, folder):
        arguments = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port)]
        arguments += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
        return [*arguments, "--silent"], {"AZURITE_ACCOUNTS": f"{self.account}:{self.account_key}"}

    def prepare(self):
        from azure.storage.blob import ContainerClient

        credential = {"account_name": self.account, "account_key": self.account_key}
        self.client = ContainerClient(self.endpoint, self.container, credential=credential)
        self.client.create_container()

    def endpoint_at(self, origin):
        return f"{origin}/{self.account}"

    def env_at(self, endpoint):
        return {
            "AZURE_STORAGE_ACCOUNT_NAME": self.account,
            "AZURE_STORAGE_ACCOUNT_KEY": self.account_key,
            "AZURE_STORAGE_ENDPOINT": endpoint,
        }

    def options_at(self, endpoint):
        return {"account_name": self.account, "account_key": self.account_key, "endpoint": endpoint}

    def put(self, key, data):
        self.client.upload_blob(key, data, overwrite=True)

    def get(self, key):
        blob = self.client.get_blob_client(key)
        if not blob.exists():
            raise KeyError(key)
        return blob.download_blob().readall()

    def keys(self, prefix=""):
        return sorted(self.client.list_blob_names(name_starts_with=prefix or None))

    def delete(self, key):
        self.client.delete_blob(key)

    def open_uploads(self):
        """Always 0: Azure has no upload to abort, and expires uncommitted blocks by itself."""
        return 0

    def replace_upload(self, request, data):
        key = request.path.removeprefix(f"/{self.account}/{self.container}/")
        blob = self.client.get_blob_client(key)
        headers = {"Content-MD5": base64.b64encode(hashlib.md5(data).digest()).decode()}
        if "blockid" in request.query:
            # The SDK takes only text as a block id, and clients choose any bytes.
            self._put_signed(f"{blob.url}?{request.target.partition('?')[2]}", data)
            return headers
        return {"ETag": blob.upload_blob(data, overwrite=True)["etag"], **headers}

    def sas(self):
        """A shared access signature for the container."""
        from azure.storage.blob import generate_container_sas

        return generate_container_sas(
            self.account,
            self.container,
            account_key=self.account_key,
            permission="rwdl",
            expiry=datetime.now(timezone.utc) + timedelta(hours=1),
        )

    def _put_signed(self, url, data):
        headers = {"Content-Type": "application/octet-stream"}
        request = urllib.request.Request(f"{url}&{self.sas()}", data, headers, method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
