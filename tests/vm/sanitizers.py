"""The daemon that is built with ASan, UBSan and LSan, and the reports of any sanitized program."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

SHIPPED_PATH = os.environ["PATH"]


@functools.cache
def directory(name):
    """One that lasts as long as the lab, and that programs of any user can write."""
    path = Path(tempfile.mkdtemp(prefix=name))
    path.chmod(0o1777)
    return path


@functools.cache
def sanitized_path():
    """A PATH whose vmforkd is sanitized. It and vmctl are copies, as each looks beside itself."""
    daemon = shutil.which("sanitized-vmforkd", path=SHIPPED_PATH)
    assert daemon, "sanitized-vmforkd is not on PATH: run the tests under tools/lab"
    built, programs = Path(daemon).parent, directory("sanitized")
    shutil.copy(daemon, programs / "vmforkd")
    shutil.copy(built / "vmctl", programs)
    for name in set(os.listdir(built)) - set(os.listdir(programs)):
        (programs / name).symlink_to(built / name)
    return f"{programs}:{SHIPPED_PATH}"


def collect_reports():
    """From now on, the programs that start write their reports where assert_no_reports() looks."""
    for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        given = os.environ.get(variable, "")
        os.environ[variable] = f"{given} print_stacktrace=1 log_path={directory('reports')}/report"


def assert_no_reports():
    text = ""
    for report in directory("reports").iterdir():
        text += report.read_text(errors="replace")
        report.unlink()
    summaries = {line for line in text.splitlines() if "SUMMARY" in line or "error:" in line}
    assert not text, "\n".join([*sorted(summaries), text])
