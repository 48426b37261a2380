"""Bad input and unfit hosts: one clear line each, and nothing left behind."""

import json
import os
import random

import pytest
from harness import IS_ARM, program, run, wait_for
from probe import probe_options

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.2)]

BAD_NAMES = ["../x", "a/b", ".hidden", "two words", "x" * 64]


@pytest.fixture(autouse=True)
def nothing_is_left_behind(request, store):
    yield
    if "probe" not in request.fixturenames:
        wait_for(lambda: not store.contents(), "the store to be empty", 30)


@pytest.mark.parametrize(
    "setup",
    [
        "mount -t tmpfs tmpfs /dev; mknod /dev/null c 1 3; mknod /dev/urandom c 1 9",
        "mount --bind /dev/null /dev/kvm",
    ],
    ids=["missing", "unusable"],
)
def test_a_host_without_a_working_dev_kvm_says_so(store, setup):
    # Only the daemon is in that mount namespace, and it ends with the daemon.
    script = f"{setup}; exec vmctl daemon start"
    run("unshare", "--mount", "--propagation", "private", "sh", "-ec", script, env=store.env)
    store.refuses("run", "-d", *probe_options(), saying=["/dev/kvm"])

    result = store.vmctl("doctor", "--json", status=None)
    report = json.loads(result.stdout)
    assert (report["kvm"], report["ok"]) == ("none", False)
    assert result.returncode > 0
    assert "/dev/kvm" in str([check for check in report["checks"] if check["status"] == "error"])


NOT_KERNELS = {
    "empty": lambda: b"",
    "text": lambda: b"This is a shopping list.\n" * 100,
    "noise": lambda: random.Random(1).randbytes(1 << 16),
    "program": lambda: program("vmctl").read_bytes(),
    "truncated": lambda: program("vmfork-probe").read_bytes()[: 50 if IS_ARM else 300],
}
if not IS_ARM:
    NOT_KERNELS["truncated bzImage"] = lambda: (
        program("vmforkd").with_name("bzImage").read_bytes()[: 1 << 16]
    )


@pytest.mark.parametrize("kind", NOT_KERNELS)
def test_a_file_that_is_no_kernel_is_named(store, tmp_path, kind):
    path = tmp_path / "impostor"
    path.write_bytes(NOT_KERNELS[kind]())
    store.refuses("run", "-d", "--no-agent", "--kernel", path, saying=["impostor", "kernel"])


@pytest.mark.parametrize(
    "make", [lambda path: None, os.mkdir, os.mkfifo], ids=["absent", "directory", "fifo"]
)
@pytest.mark.parametrize("option", ["--kernel", "--initrd"])
def test_a_kernel_or_initrd_that_is_no_file_is_named(store, tmp_path, option, make):
    make(tmp_path / "odd")
    kernel = ("--kernel", program("vmfork-probe")) if option == "--initrd" else ()
    store.refuses("run", "-d", "--no-agent", *kernel, option, tmp_path / "odd", saying=["odd"])


def test_a_missing_root_filesystem_is_named(store, tmp_path):
    kernel = ("--no-agent", "--kernel", program("vmfork-probe"))
    store.refuses("run", "-d", *kernel, "--rootfs", tmp_path / "absent", saying=["absent"])


@pytest.mark.parametrize("size", ["0", "1M", "2T", "-5M", "lots", "12Q", "99999999999999999999G"])
def test_an_impossible_amount_of_memory_is_refused(store, size):
    result = store.refuses("run", "-d", *probe_options(size), saying=[])
    assert "memory" in result.err or size in result.err


@pytest.mark.parametrize("count", ["0", "33", "-1", "two", "4294967297"])
def test_an_impossible_number_of_vcpus_is_refused(store, count):
    store.refuses("run", "-d", *probe_options(), "--cpus", count, saying=["cpus"])


@pytest.mark.parametrize("size", ["1K", "2T", "lots"])
def test_an_impossible_disk_size_is_refused(store, tmp_path, size):
    machine = ("--kernel", program("vmfork-probe"), "--rootfs", tmp_path)
    store.refuses("run", "-d", *machine, "--disk-size", size, saying=["disk"])


def test_an_initrd_larger_than_memory_is_refused(store, tmp_path):
    initrd = tmp_path / "huge"
    run("truncate", "-s", "100M", initrd)
    store.refuses("run", "-d", *probe_options("32M"), "--initrd", initrd, saying=["init"])


def test_an_endless_kernel_command_line_is_refused(store):
    store.refuses("run", "-d", *probe_options(), "--append", "x" * 100_000, saying=["long"])


def test_a_taken_name_is_refused_even_by_a_stopped_vm(store, probe):
    with store.unchanged():
        store.refuses("fork", "--name", "first", probe, saying=["first"])
    probe.do("stop")
    with store.unchanged():
        store.refuses("run", "-d", *probe_options(), "--name", "first", saying=["first"])


@pytest.mark.parametrize("name", BAD_NAMES)
def test_a_malformed_name_is_refused_everywhere(store, probe, name):
    with store.unchanged():
        store.refuses("run", "-d", *probe_options(), "--name", name, saying=["name"])
        store.refuses("fork", "--name", name, probe, saying=["name"])
        store.refuses("snapshot", probe, name, saying=["name"])


def test_a_snapshots_name_is_not_a_path(store, probe):
    with store.unchanged():
        store.refuses("rmsnapshot", f"../vms/{probe}", saying=[])
    probe.tell("ping")


@pytest.mark.parametrize("count", ["0", "-1", "many", "1000000000"])
def test_an_impossible_number_of_children_is_refused(store, probe, count):
    with store.unchanged():
        store.refuses("fork", "-n", count, probe, saying=[])


@pytest.mark.parametrize(
    "command",
    ["inspect", "fork", "pause", "resume", "stop", "start", "wait", "rm", "logs", "console"],
)
def test_a_missing_vm_is_named(store, command):
    store.refuses(command, "absent", saying=["absent"])


def test_exec_in_a_missing_vm_exits_125(store):
    assert store.refuses("exec", "absent", "true", saying=["absent"]).returncode == 125


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [(["frok"], "frok"), (["ps", "--everything"], "--everything"), (["run", "-d"], "rootfs")],
)
def test_a_usage_error_names_the_culprit(store, arguments, culprit):
    store.refuses(*arguments, saying=[culprit])


def test_a_store_that_is_a_file_is_named(store, tmp_path):
    (tmp_path / "plain").write_text("precious")
    store.refuses("--store", tmp_path / "plain", "ps", saying=["plain"])
    assert (tmp_path / "plain").read_text() == "precious"


def test_a_cpu_model_is_one_of_three_and_is_fixed_by_a_snapshot(store, probe):
    store.refuses("run", "-d", *probe_options(), "--cpu-model", "v9", saying=["x86-64-v3"])
    assert probe.inspect()["cpu_model"] == "host"
    probe.do("snapshot", "point")
    store.refuses("run", "-d", "--from", "point", "--cpu-model", "host", saying=["cpu_model"])
