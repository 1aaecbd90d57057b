"""Memory limits: where they come from, and that results past them stay the same."""

import pytest
from report_cases import long_table

import cutline as cl
from cutline.engine import memory
from cutline.spec.job import make_job

TABLE = long_table({"old": 1, "new": 2})
V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
V2 = "memory.max", "memory.current", ""


@pytest.mark.parametrize(
    ("own", "folder", "files"),
    [
        ("0::/\n", "", V2),
        ("0::/pods/one\n", "pods", V2),
        ("5:cpu,cpuacct:/\n4:memory:/docker/abc\n0::/\n", "memory", V1),
        ("4:blkio,memory:/jobs/one\n", "memory/jobs/one", V1),
    ],
)
def test_a_containers_limit_counts_less_what_is_in_use(tmp_path, monkeypatch, own, folder, files):
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    limit, usage, prefix = files
    (folder := tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (folder / "memory.stat").write_text(f"{prefix}active_file 100\n{prefix}inactive_file 200\nrss 700\n")
    (folder / usage).write_text("1000\n")
    (folder / limit).write_text("max\n" if files is V2 else "9223372036854771712\n")
    assert memory.available_memory() > 10**7
    (folder / limit).write_text("5000\n")
    assert memory.available_memory() == 5000 - 700
    with pytest.raises(cl.DataError, match="of memory"):
        cl.compare(TABLE, baseline="old", id="id").collect()


@pytest.mark.parametrize(
    ("given", "size"),
    [("1GB", 1e9), ("1.5 gb", 1.5e9), ("512MiB", 2**29), ("2G", 2e9), (3_000_000, 3e6), (1e9, 1e9)],
)
def test_a_limit_is_read_as_people_write_it(given, size):
    assert make_job(TABLE, {"memory_limit": given}).memory_limit == size


@pytest.mark.parametrize("given", ["lots", "-1GB", "0", 4, "1,5GB", "", True, float("nan")])
def test_a_limit_that_is_no_size_is_refused(given):
    with pytest.raises(cl.ArgumentError, match=r"memory.limit"):
        cl.summary(TABLE, memory_limit=given)
