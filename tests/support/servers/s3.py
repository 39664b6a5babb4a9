"""Two S3 servers: moto, which installs anywhere, and MinIO, which checks signatures and sums."""

import os
import shutil
import sys

from .process import ProcessServer, free_port
from .store import Store


class _S3Server(ProcessServer, Store):
    bucket = "bucket"
    root = f"s3://{bucket}"
    access_key = "testkey"
    secret_key = "testsecret"
    region = "us-east-1"

    def prepare(self):
        import boto3
        from botocore.config import Config

        self.client = boto3.session.Session().client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            region_name=self.region,
            config=Config(
                s3={"addressing_style": "path"},
                proxies={},
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            ),
        )
        if all(found["Name"] != self.bucket for found in self.client.list_buckets()["Buckets"]):
            self.client.create_bucket(Bucket=self.bucket)

    def env_at(self, endpoint):
        return {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": self.region,
            "S3_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def options_at(self, endpoint):
        return {
            "access_key_id": self.access_key,
            "secret_access_key": self.secret_key,
            "region": self.region,
            "endpoint": endpoint,
        }

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)

    def get(self, key):
        try:
            return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        except self.client.exceptions.NoSuchKey:
            raise KeyError(key) from None

    def keys(self, prefix=""):
        lister = self.client.get_paginator("list_objects_v2")
        pages = lister.paginate(Bucket=self.bucket, Prefix=prefix)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))

    def delete(self, key):
        self.client.delete_object(Bucket=self.bucket, Key=key)

    def open_uploads(self):
        return len(self.client.list_multipart_uploads(Bucket=self.bucket).get("Uploads", []))

    def replace_upload(self, request, data):
        _, bucket, key = request.path.split("/", 2)
        if upload := request.query.get("uploadId"):
            number = int(request.query["partNumber"])
            kept = self.client.upload_part(
                Bucket=bucket, Key=key, UploadId=upload, PartNumber=number, Body=data
            )
        else:
            kept = self.client.put_object(Bucket=bucket, Key=key, Body=data)
        return {"ETag": kept["ETag"]}


class Moto(_S3Server):
    health_path = "/moto-api/"

    def command(self, port, folder):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], {}


class Minio(_S3Server):
    """Keeps its objects in `data_dir`, or in a temporary folder."""

    health_path = "/minio/health/cluster"

    def __init__(self, data_dir=None):
        self._data_dir = data_dir and os.path.abspath(data_dir)

    @staticmethod
    def available():
        return shutil.which("minio") is not None

    def command(self, port, folder):
        arguments = ["minio", "server", self._data_dir or str(folder / "data")]
        arguments += ["--address", f"127.0.0.1:{port}"]
        arguments += ["--console-address", f"127.0.0.1:{free_port()}"]
        arguments += ["--certs-dir", str(folder / "certs")]
        return arguments, {
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
