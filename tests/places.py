"""The places where a source can lie: a path, a `file://` URL, and an S3-compatible server on this machine."""

import logging
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
from tables import cells

import cutline as cl

_BUCKETS = count()


@pytest.fixture(scope="session")
def store():
    """A client and storage options. Both have the endpoint and keys, so nothing looks for any elsewhere."""
    import boto3
    from botocore.config import Config
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    settings = Config(proxies={}, defaults_mode="legacy")
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", config=settings, **keys)
    yield client, {**keys, "aws_endpoint_url": endpoint, "aws_region": "us-east-1", "aws_allow_http": "true"}
    client.close()
    server.stop()


@dataclass
class Place:
    """Gives the files of the working folder as sources that start with `prefix`."""

    prefix: str
    client: object = None
    options: dict | None = None
    sent: dict = field(default_factory=dict)

    def sync(self):
        """Upload the files that are new or have changed, if the place is a bucket."""
        if self.client is None:
            return
        bucket = self.prefix.split("/")[2]
        for file in filter(Path.is_file, Path().rglob("*")):
            body = file.read_bytes()
            if self.sent.get(file) != body:
                self.client.put_object(Bucket=bucket, Key=file.as_posix(), Body=body)
                self.sent[file] = body

    def __call__(self, *names):
        self.sync()
        return [self.prefix + name for name in names]

    def cells(self, *names, **options):
        return cells(self(*names), storage_options=self.options, **options)

    def predictions(self, *names, **options):
        return cl.Predictions(self(*names), storage_options=self.options, **options)


@pytest.fixture
def s3(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client, options = store
    bucket = f"tables{next(_BUCKETS)}"
    client.create_bucket(Bucket=bucket)
    return Place(f"s3://{bucket}/", client, options)


@pytest.fixture(params=["path", "file", "s3"])
def place(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "s3":
        return request.getfixturevalue("s3")
    return Place("" if request.param == "path" else tmp_path.as_uri() + "/")
