"""A command that is interrupted leaves nothing behind, in the store or in the user's folders."""

import contextlib
import json
import os
import shutil
import socket
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import pytest
from clients import DEADLINE
from crash import SteppedDaemon
from harness import GIB, Stack, holds_file_below, is_alive, kill, read_proc, run, wait_for
from images import buildah_environment
from probe import probe_options, start_probe

SIGNALS = (SIGINT, SIGTERM, SIGHUP, SIGKILL)


def each_of(*signals):
    return pytest.mark.parametrize("number", signals, ids=lambda number: number.name)


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def interrupt(client, number):
    """vmctl must die of the signal, so that a shell's loop stops too."""
    client.process.send_signal(number)
    assert client.wait() == -number


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in read_proc(each).split()]
    return children + [each for child in children for each in descendants(child)]


def wait_until_dead(pids):
    wait_for(lambda: not any(map(is_alive, pids)), f"the processes {pids} to end", 30)


@contextlib.contextmanager
def held(daemon, step, *arguments):
    """Starts vmctl, and holds the daemon ahead of that step of its work."""
    daemon.shared.hold_at = daemon.shared.taken + step
    try:
        client = daemon.store.spawn(*arguments)
        wait_for(lambda: daemon.shared.taken >= daemon.shared.hold_at, f"step {step}")
        yield client
    finally:
        daemon.shared.hold_at = 0


@pytest.fixture
def folder(scratch):
    (scratch / "folder").mkdir()
    return scratch / "folder"


@pytest.fixture
def snapshot_daemon(store, scratch):
    """Its store has only the snapshot "saved", whose layers an export must first flatten."""
    daemon = SteppedDaemon(store, scratch)
    child = start_probe(store).fork("--ram", "borrowed")
    child.tell("fill 1 1")
    child.do("snapshot", "saved")
    store.vmctl("rm", "-f", *store.ids())
    store.wait_until_tidy()
    return daemon


@pytest.mark.probe
@pytest.mark.parametrize("victim", ["vmctl", "daemon"])
def test_an_export_leaves_the_old_file_and_no_other(store, snapshot_daemon, folder, victim):
    daemon, process = snapshot_daemon, Path(f"/proc/{snapshot_daemon.pid}")
    (folder / "out").write_text("old")
    with store.unchanged():
        with held(daemon, 1, "export", "saved", folder / "out") as client:
            assert holds_file_below(process, folder)
            if victim == "vmctl":
                interrupt(client, SIGINT)
            else:
                kill(daemon.pid)
        wait_for(lambda: not holds_file_below(process, folder), "the export to end")
        assert listing(folder) == ["out"] and (folder / "out").read_text() == "old"
        store.vmctl("daemon", "start")


@pytest.mark.probe
@pytest.mark.parametrize("victim", ["vmctl", "daemon"])
def test_an_import_leaves_no_snapshot(store, snapshot_daemon, folder, victim):
    store.vmctl("export", "saved", folder / "out")
    with store.unchanged():
        with held(snapshot_daemon, 2, "import", folder / "out", "copy") as client:
            assert any(store.path.glob("tmp/*"))
            if victim == "vmctl":
                interrupt(client, SIGINT)
            else:
                kill(snapshot_daemon.pid)
        store.vmctl("daemon", "start")


@pytest.mark.probe
@pytest.mark.parametrize(
    "method, command",
    [
        ("vm.run", "run -d --rootfs /"),
        ("vm.run", "run --rootfs /"),
        ("vm.fork", "fork web"),
        ("vm.snapshot", "snapshot web saved"),
        ("stack.fork", "compose -p shop fork trial"),
    ],
)
def test_vmctl_asks_the_daemon_to_undo_a_call_if_it_hangs_up(store, method, command):
    with socket.create_server(str(store.socket), family=socket.AF_UNIX) as fake_daemon:
        fake_daemon.settimeout(DEADLINE)
        store.spawn(*command.split())
        with fake_daemon.accept()[0] as connection, connection.makefile() as lines:
            request = json.loads(lines.readline())
    assert (request["method"], request.get("cancel_on_hangup")) == (method, True)


@pytest.mark.probe
@each_of(SIGINT, SIGTERM, SIGHUP)
def test_a_foreground_run_that_has_yet_to_boot_leaves_no_vm(store, scratch, number):
    daemon = SteppedDaemon(store, scratch)
    with store.unchanged():
        with held(daemon, 1, "run", *probe_options()) as client:
            client.process.send_signal(number)
        status = client.wait()
        assert (store.ids(), status) == ([], -number)


@pytest.mark.probe
@each_of(*SIGNALS)
def test_store_create_leaves_no_image_directory_or_mkfs(store, scratch, folder, number):
    (scratch / "mkfs.xfs").write_text(f"#!/bin/sh\n: >{scratch}/begun\nexec sleep inf\n")
    (scratch / "mkfs.xfs").chmod(0o755)
    store.env["PATH"] = f"{scratch}:{store.env['PATH']}"
    client = store.spawn("store", "create", folder / "made", "--size", "1G")
    wait_for((scratch / "begun").exists, "mkfs.xfs to begin")
    mkfs = descendants(client.process.pid)
    interrupt(client, number)
    assert listing(folder) == []
    wait_until_dead(mkfs)


def start_build(store, scratch, folder, step):
    """`folder` is the build's TMPDIR."""
    (scratch / "context").mkdir(exist_ok=True)
    shutil.copy("/bin/busybox", scratch / "context")
    (scratch / "context/Dockerfile").write_text(f"FROM scratch\nCOPY busybox /\n{step}\n")
    store.env |= buildah_environment(scratch) | {"TMPDIR": str(folder)}
    return store.spawn("build", "-t", "built", scratch / "context")


def interrupt_build(client, folder, number):
    processes = descendants(client.process.pid)
    client.process.send_signal(number)
    assert client.wait() != 0
    wait_until_dead(processes)
    assert [name for name in listing(folder) if not name.startswith("buildah-cache")] == []


@pytest.mark.probe
@each_of(*SIGNALS)
def test_a_build_leaves_no_process_file_or_container(store, scratch, folder, number):
    client = start_build(store, scratch, folder, 'RUN ["/busybox", "sleep", "1000"]')

    def commands():
        return [read_proc(f"/proc/{pid}/cmdline") for pid in descendants(client.process.pid)]

    wait_for(lambda: any(each.startswith("/busybox\0sleep") for each in commands()), "the RUN")
    interrupt_build(client, folder, number)
    assert run("buildah", "containers", "-q", env=store.env).out == ""


@pytest.mark.probe
def test_a_build_removes_the_files_that_buildah_does_not(store, scratch, folder):
    """buildah catches signals only during a RUN. Here it is downloading a build context."""
    store.env |= buildah_environment(scratch) | {"TMPDIR": str(folder)}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(DEADLINE)
        client = store.spawn("build", "-t", "x", f"http://127.0.0.1:{silent.getsockname()[1]}/x")
        with silent.accept()[0]:
            interrupt_build(client, folder, SIGINT)


@pytest.mark.probe
def test_a_builds_cache_mounts_are_not_among_what_is_removed(store, scratch, folder):
    step = 'RUN --mount=type=cache,target=/cache ["/busybox", "touch", "/cache/kept"]'
    assert start_build(store, scratch, folder, step).wait() == 0
    assert len(list(folder.glob("buildah-cache*/*/kept"))) == 1


def holds_regular_file_below(pid, folder):
    fds = Path(f"/proc/{pid}/fd").iterdir()
    return any(read_proc(fd, os.readlink).startswith(f"{folder}/") and fd.is_file() for fd in fds)


@pytest.mark.weight(0.3)
@each_of(*SIGNALS)
def test_a_copy_from_a_guest_leaves_nothing(guest, folder, number):
    """SIGKILL lets vmctl undo nothing, so there only a single file can vanish."""
    guest.sh("mkdir -p /var/tree/deep; truncate -s 500G /var/tree/deep/endless")
    source = "/var/tree/deep/endless" if number == SIGKILL else "/var/tree"
    client = guest.store.spawn("cp", f"{guest}:{source}", folder)
    wait_for(lambda: holds_regular_file_below(client.process.pid, folder), "the copy to begin")
    interrupt(client, number)
    assert listing(folder) == []


@pytest.mark.weight(0.3)
@each_of(SIGINT, SIGKILL)
def test_a_copy_to_a_guest_leaves_nothing(guest, folder, number):
    (folder / "deep").mkdir()
    with (folder / "deep/endless").open("w") as file:
        file.truncate(500 * GIB)
    client = guest.store.spawn("cp", folder, f"{guest}:/var/{number.name}")
    guest.wait_until(f"[ -d /var/{number.name}/deep ]")
    interrupt(client, number)
    guest.wait_until(f"[ ! -e /var/{number.name} ]", deadline=30)


@pytest.mark.weight(0.3)
def test_port_forward_leaves_no_process_or_connection(guest):
    guest.exec("counter", "7")
    client = guest.store.spawn("port-forward", guest, "0:7")
    port = int(client.expect(r":(\d+)\n")[1])
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
        connection.sendall(b"\n")
        assert connection.makefile().readline()
        forwarders = descendants(client.process.pid)
        interrupt(client, SIGKILL)
        wait_until_dead(forwarders)
        assert connection.recv(1) == b""
    guest.wait_until("! netstat -tn | grep -q ESTABLISHED", deadline=30)


@pytest.mark.weight(2)
def test_compose_up_in_the_foreground_stops_what_it_has_started(
    store, scratch, layout, busybox_layer
):
    small = {"image": layout.add([busybox_layer]), "mem_limit": "128m", "command": "sleep inf"}
    services = {
        "db": small | {"healthcheck": {"test": "false", "interval": "1h"}},
        "app": small | {"depends_on": {"db": {"condition": "service_healthy"}}},
    }
    (scratch / "compose.yaml").write_text(json.dumps({"services": services}))
    client = store.spawn_on_terminal("compose", "-p", "shop", "-f", scratch / "compose.yaml", "up")
    client.expect("db: started")
    client.send("\x03")
    client.wait()
    vms = Stack(store, scratch, "shop").vms()
    assert {service: vm.state for service, vm in vms.items()} == {"db": "stopped"}
