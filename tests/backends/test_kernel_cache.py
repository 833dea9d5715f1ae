"""Cached machine code is reused if, and only if, it is current and intact."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gdperf
from gdperf.backends.kernels import kernel


def double(x):
    return 2 * x


def is_loaded_from_disk(x=3):
    """Compile as a new process would, and return whether the disk cache was hit."""
    compiled = kernel(double)
    assert compiled(x) == 2 * x
    return bool(compiled.stats.cache_hits)


@pytest.fixture
def cache_file(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert not is_loaded_from_disk()
    (path,) = tmp_path.glob("*/*")
    return path


def test_each_signature_is_cached(cache_file):
    assert not is_loaded_from_disk(0.25)
    assert is_loaded_from_disk(3)
    assert is_loaded_from_disk(0.25)


@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:900] + b"\xcc" * 9 + data[909:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_cache_file_is_replaced(cache_file, corrupt):
    cache_file.write_bytes(corrupt(cache_file.read_bytes()))
    assert not is_loaded_from_disk()
    assert is_loaded_from_disk()


def test_kernel_compiles_with_inaccessible_cache_file(cache_file):
    cache_file.unlink()
    cache_file.mkdir()  # reads and writes then fail even for root
    assert not is_loaded_from_disk()


def test_kernel_compiles_without_writable_cache_directory(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert not is_loaded_from_disk()


def test_changed_inlined_function_invalidates_cache(tmp_path):
    package = tmp_path / "gdperf"
    shutil.copytree(
        Path(gdperf.__file__).parent, package, ignore=shutil.ignore_patterns("__pyc*__")
    )
    kernels = package / "backends" / "kernels"
    (kernels / "whole.py").write_text(
        "from . import kernel, part\n@kernel\ndef answer(): return part.answer()", encoding="utf-8"
    )

    def install_and_run(value):
        part = f"from . import inlined\n@inlined\ndef answer(): return {value}"
        (kernels / "part.py").write_text(part, encoding="utf-8")
        code = "from gdperf.backends.kernels.whole import answer; print(answer())"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", code]
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert [install_and_run(value) for value in (1, 2)] == [1, 2]
    assert len(list((tmp_path / "cache").glob("*/*"))) == 1
