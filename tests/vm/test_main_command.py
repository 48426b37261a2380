"""A Linux VM from start to end: its main command, logs, shutdown and failure."""

import os

import pytest
from harness import run, wait_for

pytestmark = pytest.mark.weight(1.5)


def small(busybox):
    return ("--rootfs", busybox, "-m", "128M")


def test_run_streams_the_command_and_exits_with_its_status(store, busybox):
    command = ("sh", "-c", "tr a-z A-Z; echo problem >&2; exit 7")
    result = store.vmctl(
        "run", "-i", "--name", "job", *small(busybox), "--", *command, stdin=b"input", status=7
    )
    assert (result.stdout, result.stderr) == (b"INPUT", b"problem\n")
    assert store.vmctl("wait", "job").out == "7"
    described = store.json("inspect", "job")
    assert (described["state"], described["exit_code"], described["pid"]) == ("stopped", 7, None)
    log = store.vmctl("logs", "job").out
    assert "INPUT" in log
    assert "problem" in log


def test_run_with_rm_on_a_terminal_leaves_nothing(store, busybox):
    with store.unchanged():
        script = "stty size; read line; exit $line"
        terminal = store.spawn_on_terminal(
            "run", "--rm", "-it", *small(busybox), "--", "sh", "-c", script
        )
        terminal.expect("24 80")
        terminal.send("5\n")
        assert terminal.wait() == 5
    assert terminal.modes() == terminal.initial_modes
    assert store.ids() == []


def test_a_main_command_that_cannot_start_is_named_and_leaves_nothing(store, busybox):
    with store.unchanged():
        result = store.refuses("run", *small(busybox), "--", "no-such", saying=["no-such"])
    assert result.returncode == 127


def test_a_disk_with_no_filesystem_is_refused(store, tmp_path):
    blank = tmp_path / "blank.ext4"
    blank.write_bytes(bytes(1 << 20))
    with store.unchanged():
        store.refuses("run", "-d", *small(blank), saying=["ext4"])


@pytest.mark.weight(2)
def test_wait_and_logs_follow_the_main_command_in_parent_and_child(store, busybox):
    script = "mkfifo /run/go; echo started; read status </run/go; echo ending $status; exit $status"
    parent = store.boot(busybox, "--", "sh", "-c", script)
    store.spawn("logs", "-f", parent).expect("started")

    for vm, status in ((parent.fork(), 3), (parent, 4)):
        follower, waiter = store.spawn("logs", "-f", vm), store.spawn("wait", vm)
        assert vm.state == "running"
        vm.detach("sh", "-c", f"echo {status} >/run/go")
        assert int(waiter.finish()) == status
        assert f"ending {status}".encode() in follower.finish()
        assert vm.inspect()["exit_code"] == status


def test_a_vm_with_rm_goes_even_if_it_ends_while_no_daemon_runs(store, busybox):
    vm = store.boot(busybox, "--rm", "--", "sh", "-c", "until [ -e /run/go ]; do sleep 0.2; done")
    client = vm.spawn("echo ready; read line; touch /run/go")
    client.expect("ready")
    store.vmctl("daemon", "stop")
    client.send("\n")
    wait_for(lambda: not store.processes(), "the VM to stop")
    wait_for(lambda: not store.ids(), "the next daemon to remove it")


def test_environment_directory_and_user_are_defaults_for_every_exec(store, busybox, tmp_path):
    env_file = tmp_path / "env"
    env_file.write_bytes(b"\xef\xbb\xbfA=from file\r\n\r\n# comment\r\nB=overridden\r\n")
    report = 'echo "$A|$B|$PWD|$(id -un)"'
    options = ("--env-file", env_file, "-e", "B=flag", "-w", "/tmp", "-u", "app")
    vm = store.boot(busybox, *options, "--", "sh", "-c", f"{report}; exec sleep 9999")

    store.spawn("logs", "-f", vm).expect(r"from file\|flag\|/tmp\|app")
    assert vm.fork().sh(report) == "from file|flag|/tmp|app"
    assert vm.sh(report, flags=("-e", "A=1", "-w", "/etc", "-u", "root")) == "1|flag|/etc|root"


@pytest.mark.weight(3)
def test_stop_is_clean_and_start_boots_the_same_disk(store, busybox):
    script = (
        "echo boot >>/var/story; trap 'echo goodbye >>/var/story; exit 0' TERM;"
        "touch /run/ready; sleep 9999 & wait"
    )
    vm = store.boot(busybox, "--", "sh", "-c", script)
    vm.wait_until("[ -e /run/ready ]")
    vm.sh("touch /run/volatile; echo unsynced >>/var/story")
    vm.do("stop")
    assert vm.state == "stopped"
    store.refuses("exec", vm, "true", saying=["stopped"])
    assert "needs_recovery" not in run("dumpe2fs", "-h", vm.directory / "disk").out
    run("e2fsck", "-fn", vm.directory / "disk")

    vm.do("start")
    vm.wait_until("[ -e /run/ready ]")
    story = vm.sh("[ ! -e /run/volatile ]; cat /var/story")
    assert story.split() == ["boot", "unsynced", "goodbye", "boot"]


def test_stop_ends_a_paused_vm_whose_command_ignores_sigterm(store, busybox):
    vm = store.boot(busybox, "--", "sh", "-c", "trap '' TERM; touch /var/ready; sleep 9999")
    vm.wait_until("[ -e /var/ready ]")
    vm.do("pause")
    assert store.call("vm.stop", vm=vm.id, timeout_ms=500)["state"] == "stopped"
    assert "ready" in run("debugfs", "-R", "ls /var", vm.directory / "disk").out


def test_a_guest_that_is_shutting_down_is_in_the_wrong_state_for_a_command(store, busybox):
    script = "trap 'echo asked' TERM; echo ready; while :; do sleep inf & wait; done"
    vm = store.boot(busybox, "--", "sh", "-c", script)
    logs = store.spawn("logs", "-f", vm)
    logs.expect("ready")
    store.spawn("stop", "-t", "1h", vm)
    logs.expect("asked")
    connection = store.connect()
    connection.send("vm.exec", vm=vm.id, command=["true"])
    assert connection.receive()["error"]["code"] == 3


@pytest.mark.weight(2)
def test_a_rollback_returns_ram_and_disk_even_to_a_stopped_vm(store, busybox):
    vm = store.boot(busybox, "--name", "db")
    vm.sh("echo old | tee /run/value >/var/value")
    vm.do("snapshot", "good")
    for stopped in (False, True):
        vm.sh("echo new | tee /run/value >/var/value; sync")
        if stopped:
            vm.do("stop")
        vm.do("rollback", "good")
        found = vm.sh("sync; echo 1 >/proc/sys/vm/drop_caches; cat /run/value /var/value; hostname")
        assert found.split() == ["old", "old", "db"]


@pytest.mark.weight(2)
def test_a_snapshot_with_a_damaged_disk_is_refused_and_its_children_live_on(store, busybox):
    vm = store.boot(busybox)
    vm.sh("echo kept >/var/value; sync")
    vm.do("snapshot", "point")
    restored = vm.restore("point")
    os.truncate(store.path / "snapshots/point/disk", 4096)
    with store.unchanged():
        store.refuses("run", "-d", "--from", "point", saying=["point", "damaged"])
    assert restored.sh("echo 3 >/proc/sys/vm/drop_caches; cat /var/value") == "kept"


@pytest.mark.weight(3)
def test_a_panic_shows_as_failed_with_the_last_console_lines(store, busybox):
    vm = store.boot(busybox)
    vm.exec("sh", "-c", "echo c >/proc/sysrq-trigger", status=125)
    vm.do("wait", status=None)
    described = vm.inspect()
    assert (described["state"], described["pid"]) == ("failed", None)
    assert described["error"]
    assert "Kernel panic" in str(described["console_tail"])
    assert "failed" in store.vmctl("ps", "-a").out

    vm.do("start")
    assert vm.sh("echo recovered") == "recovered"
    assert vm.inspect()["error"] is None


def test_a_guest_that_powers_itself_off_is_stopped(store, busybox):
    vm = store.boot(busybox)
    vm.exec("poweroff", "-f", status=125)
    vm.do("wait")
    assert vm.state == "stopped"
