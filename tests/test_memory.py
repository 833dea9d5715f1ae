import subprocess
import sys

import pytest

from gdperf import memory


def compute_cgroup_free_bytes(root, membership, files):
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n", encoding="utf-8")
    return min(memory._iterate_cgroup_free_bytes(root), default=None)


def make_cgroup_v2_files(directory, limit, usage, mapped=0):
    stat = f"anon 1\nactive_file {mapped}\ninactive_file 0"
    files = {"max": limit, "current": usage, "stat": stat}
    return {f"sys/fs/cgroup/{directory}/memory.{name}": text for name, text in files.items()}


def test_lowest_nested_cgroup_limit_applies(tmp_path):
    files = make_cgroup_v2_files("job", 1_000, 700) | make_cgroup_v2_files("job/step", 900, 100)
    assert (
        compute_cgroup_free_bytes(
            tmp_path, "0::/job/step/task", files | make_cgroup_v2_files("job/step/task", "max", 50)
        )
        == 300
    )


def test_memory_mapped_pages_count_as_free(tmp_path):
    assert (
        compute_cgroup_free_bytes(
            tmp_path, "0::/", make_cgroup_v2_files(".", 1_000, 1_000, mapped=800)
        )
        == 800
    )


def test_cgroup_v1_container_limit_is_read_from_mount_root(tmp_path):
    stat = "inactive_file 7\ntotal_active_file 100\ntotal_inactive_file 50"
    files = {"limit_in_bytes": 1_000, "usage_in_bytes": 600, "stat": stat}
    files = {f"sys/fs/cgroup/memory/memory.{name}": text for name, text in files.items()}
    assert (
        compute_cgroup_free_bytes(tmp_path, "5:cpu,cpuacct:/\n4:memory:/docker/a:b\n0::/", files)
        == 550
    )


def test_system_without_cgroups_has_no_limit(tmp_path):
    assert not list(memory._iterate_cgroup_free_bytes(tmp_path))


def test_free_memory_is_never_negative(monkeypatch):
    monkeypatch.setattr(memory, "_iterate_cgroup_free_bytes", lambda: [-5])
    assert memory.get_free_bytes() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_ulimit_bounds_free_bytes():
    program = (
        "import psutil, resource; from gdperf.memory import get_free_bytes\n"
        "limit = psutil.Process().memory_info().vms + 300_000_000\n"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit)); print(get_free_bytes())"
    )
    assert 2e8 < float(subprocess.check_output([sys.executable, "-c", program])) <= 3e8
