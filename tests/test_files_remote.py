"""Object stores, against an S3-compatible server on this machine."""

import io

import boto3
import polars as pl
import pytest
from botocore.config import Config
from moto.server import ThreadedMotoServer
from tables import cells

import cutline as cl

SCORES = pl.DataFrame({"id": [1, 2], "label": [1, 0], "score": [0.9, 0.6]})


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture(scope="module")
def store():
    """The storage options. Endpoint and credentials are given, so that nothing looks for any elsewhere."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    settings = Config(proxies={}, defaults_mode="legacy")
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", config=settings, **keys)
    client.create_bucket(Bucket="tables")
    objects = {
        "out/shop=01/day=2024-03-01/a.parquet": parquet(SCORES),
        "out/shop=1/day=2024-03-02/a.parquet": parquet(SCORES.head(1)),
        "out/_SUCCESS": b"",
        "out/shop=1/day=2024-03-02/.a.parquet.crc": b"x",
        "out/_temporary/shop=1/day=2024-03-02/a.parquet": parquet(SCORES),
        "mixed/a.parquet": parquet(SCORES),
        "mixed/b.parquet": parquet(SCORES.cast({"score": pl.Float32})),
        "delta/a.parquet": parquet(SCORES),
        "delta/_delta_log/00000000000000000000.json": b"{}",
        "labels.csv": b"id,label\n1,0\n\n2,1\n",
        "text/model=a/0.csv": b"label,score\n1,90%\n",
        "text/model=b/0.csv": b"score,label\n0.9,0\n",
        "ragged.csv": b"id,label,score,note\n1,1,0,9,x\n",
    }
    for key, body in objects.items():
        client.put_object(Bucket="tables", Key=key, Body=body)
    yield {**keys, "aws_endpoint_url": endpoint, "aws_region": "us-east-1", "aws_allow_http": "true"}
    client.close()
    server.stop()


@pytest.mark.parametrize("url", ["s3://tables/out/", "s3://tables/out", "s3://tables/out/**/*.parquet"])
def test_a_prefix_is_read_with_its_keys_as_typed(store, url):
    assert cells(url, by="shop", storage_options=store) == [("01", 1, 1, 0, 0), ("1", 1, 0, 0, 0)]
    assert cells(url, where="day > '2024-03-01'", storage_options=store) == [(1, 0, 0, 0)]


def test_the_command_line_takes_storage_options_for_labels_too(store, cli):
    flags = " ".join(f"--storage-options {key}={value}" for key, value in store.items())
    sources = "s3://tables/out/ --labels s3://tables/labels.csv --id id"
    done = cli(f"sweep {sources} --thresholds 0.7 --format json {flags}")
    assert [done.rows[0][cell] for cell in ("tp", "fp", "fn", "tn")] == [0, 2, 1, 0]


@pytest.mark.parametrize("url", ["s3://tables/none.parquet", "s3://tables/delta/", "s3://tables/ragged.csv"])
def test_what_cannot_be_read_is_named(store, url):
    with pytest.raises(cl.CutlineError, match=url):
        cells(url, storage_options=store)


def test_a_glob_of_text_files_has_its_keys(store):
    assert cells("s3://tables/text/*/*.csv", storage_options=store) == [("a", 1, 0, 0, 0), ("b", 0, 1, 0, 0)]


def test_files_that_differ_in_type_are_each_read_in_their_own(store):
    assert cells("s3://tables/mixed/", at=0.6, storage_options=store) == [(2, 0, 0, 2)]
