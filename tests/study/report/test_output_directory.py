"""Writing a report replaces only files that gdperf wrote."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from matplotlib.figure import Figure

from gdperf.cli import main
from gdperf.errors import InputError
from gdperf.study.report import output_directory as directory_module
from gdperf.study.report.output_directory import check_output_directory, write_files
from reports import REFERENCE_FILE

REPORT_FILES = {"README.md": b"one\ntwo\n", "index.html": b"<p>", "scaling.png": b"picture"}


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.md", "# My notes"),
        ("index.html", "<h1>My site</h1>"),
        ("measurements.csv", "height,weight"),
        ("scaling.png", "my own chart"),
        ("contents.json", '{"complete": true, "charts": ["holiday"]}'),
        ("contents.json", '["chapter one"]'),
        ("contents.json", '{"written by": "gdperf", "complete": true, "files": [1]}'),
        ("contents.json", "{"),
    ],
)
def test_report_refuses_to_overwrite_user_file(tmp_path, capsys, name, content):
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports" / name).write_text(content)
    Figure().savefig(tmp_path / "reports" / "holiday.png", dpi=5)
    before = read_all_files(tmp_path)
    assert main(["report", str(REFERENCE_FILE), "--output-dir", str(tmp_path)]) != 0
    message = capsys.readouterr().err
    assert name in message
    assert "--output-dir" in message
    assert read_all_files(tmp_path) == before


def test_only_unmodified_stale_charts_are_removed(tmp_path):
    write_files(tmp_path, REPORT_FILES | {"old.png": b"a", "restyled.png": b"b"}, complete=True)
    (tmp_path / "restyled.png").write_bytes(b"by the user")
    (tmp_path / "notes.txt").write_bytes(b"theirs")
    write_files(tmp_path, REPORT_FILES, complete=True)
    remaining_names = {path.name for path in tmp_path.iterdir()}
    assert remaining_names == {*REPORT_FILES, "contents.json", "restyled.png", "notes.txt"}


def test_edit_detection_ignores_line_endings(tmp_path):
    write_files(tmp_path, REPORT_FILES, complete=True)
    (tmp_path / "README.md").write_bytes(b"one\r\ntwo\r\n")
    check_output_directory(tmp_path)
    (tmp_path / "README.md").write_bytes(b"one\ntwo\nand my own remark\n")
    with pytest.raises(InputError, match=r"README\.md"):
        check_output_directory(tmp_path)


def test_version_0_1_report_is_replaced(tmp_path):
    (tmp_path / "contents.json").write_text(json.dumps({"complete": True, "charts": ["cubic"]}))
    (tmp_path / "README.md").write_text("# Least squares on AMD EPYC, 2 cores\n")
    (tmp_path / "index.html").write_text("<title>gdperf: least squares, measured</title>")
    (tmp_path / "measurements.csv").write_text("scenario,setting,solver,status,error\n")
    for extension in ("png", "svg"):
        Figure().savefig(tmp_path / f"cubic.{extension}", dpi=5)
    check_output_directory(tmp_path)

    (tmp_path / "README.md").write_text("# My notes\n")
    with pytest.raises(InputError, match=r"README\.md"):
        check_output_directory(tmp_path)
    (tmp_path / "README.md").unlink()
    write_files(tmp_path, REPORT_FILES, complete=True)
    assert {path.name for path in tmp_path.iterdir()} == {*REPORT_FILES, "contents.json"}


def test_interrupted_report_can_be_rewritten(tmp_path, monkeypatch):
    write_files(tmp_path, REPORT_FILES, complete=True)
    original_write = directory_module.write_atomically

    def interrupt(path):
        if path.name == "index.html":
            raise KeyboardInterrupt
        return original_write(path)

    newer = dict.fromkeys(REPORT_FILES, b"newer")
    with monkeypatch.context() as patch:
        patch.setattr(directory_module, "write_atomically", interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_files(tmp_path, newer, complete=True)
    write_files(tmp_path, newer, complete=True)
    assert (tmp_path / "index.html").read_bytes() == b"newer"


def test_concurrent_writes_leave_one_consistent_report(tmp_path):
    def write_version(version):
        check_output_directory(tmp_path)
        files = dict.fromkeys([*REPORT_FILES, f"chart{version}.png"], str(version).encode())
        write_files(tmp_path, files, complete=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_version, range(24)))
    check_output_directory(tmp_path)
    version = (tmp_path / "index.html").read_text()
    files = {path.name: content for path, content in read_all_files(tmp_path).items()}
    del files["contents.json"]
    assert files == dict.fromkeys([*REPORT_FILES, f"chart{version}.png"], version.encode())


def test_report_times_out_while_another_is_suspended(tmp_path, monkeypatch):
    monkeypatch.setattr(directory_module, "_LOCK_TIMEOUT_SECONDS", 0.05)
    write_files(tmp_path, REPORT_FILES, complete=True)
    expected = read_all_files(tmp_path)
    with directory_module._lock_directory(tmp_path), ThreadPoolExecutor(1) as pool:
        future = pool.submit(
            write_files, tmp_path, dict.fromkeys(REPORT_FILES, b"newer"), complete=True
        )
        with pytest.raises(InputError, match="another gdperf process"):
            future.result()
    assert read_all_files(tmp_path) == expected


@pytest.mark.parametrize("name", ["index.html", "contents.json"])
def test_read_only_report_file_is_refused_before_any_write(tmp_path, name):
    write_files(tmp_path, REPORT_FILES, complete=True)
    (tmp_path / name).chmod(0o444)
    expected = read_all_files(tmp_path)
    with pytest.raises(InputError, match=f"{name}.*read-only"):
        write_files(tmp_path, dict.fromkeys(REPORT_FILES, b"newer"), complete=True)
    assert read_all_files(tmp_path) == expected


def test_check_rejects_file_as_output_directory(tmp_path):
    (tmp_path / "reports").write_text("a file")
    with pytest.raises(InputError, match=r"cannot write.*--output-dir"):
        check_output_directory(tmp_path / "reports")


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() == 0, reason="needs non-root POSIX")
def test_check_rejects_read_only_parent_directory(tmp_path):
    tmp_path.chmod(0o555)
    with pytest.raises(InputError, match=r"cannot write.*--output-dir"):
        check_output_directory(tmp_path / "reports")
