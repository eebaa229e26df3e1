import pytest

from opwire_ops.core.machine import usable_cpus, usable_memory


@pytest.mark.parametrize(
    "files",
    [
        {"": "0::/a/b", "a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "4096"},
        {
            "": "3:cpu,cpuacct:/hidden\n2:memory:/hidden",
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "4096",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_cgroup_limits(tmp_path, files):
    for name, text in files.items():
        path = tmp_path / (f"sys/fs/cgroup/{name}" if name else "proc/self/cgroup")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == (1, 4096)


def test_no_cgroups(tmp_path):
    assert usable_cpus(tmp_path) >= 1
    assert usable_memory(tmp_path) > 2**27
