"""A member of the daemon's group has its VMs, and none of its rights."""

import json

import pytest
from harness import program, run
from images import file, layer
from probe import probe_options

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.5)]

MEMBER = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


@pytest.fixture
def member(store, scratch):
    """Runs vmctl as one. It may look into `scratch`, and write nowhere."""
    scratch.chmod(0o755)
    run("vmforkd", "--store", store.path, "--detach", "--group", "nogroup")
    environment = store.env | {"HOME": "/nonexistent", "LD_LIBRARY_PATH": program("vmctl").parent}
    return lambda *words, **options: run(*MEMBER, "vmctl", *words, env=environment, **options)


def test_it_reads_and_writes_no_file_that_it_could_not_itself(store, scratch, member):
    vm = member("run", "-d", *probe_options()).out
    member("snapshot", vm, "point")
    secret = scratch / "secret"
    secret.write_text("of root")
    secret.chmod(0o600)
    (scratch / "tree").mkdir()
    (scratch / "tree/secret").hardlink_to(secret)
    (scratch / "link").symlink_to(secret)

    attempts = [("import", secret, "new"), ("pull", f"docker-archive:{secret}")]
    attempts += [("export", "point", path) for path in (secret, scratch / "new")]
    for option, path in [
        ("--kernel", secret),
        ("--kernel", scratch / "link"),
        ("--kernel", store.path / "vms" / vm / "ram"),
        ("--kernel", "/proc/self/environ"),
        ("--initrd", secret),
        ("--disk", secret),
        ("--rootfs", secret),
        ("--rootfs", scratch / "tree"),
    ]:
        attempts.append(("run", "-d", *probe_options(), option, path))
    attempts.append(("run", "-d", "--rootfs", scratch / "tree", "--copy", f"{secret}:/x"))

    with store.unchanged():
        for attempt in attempts:
            assert "Permission denied" in member(*attempt, status=None).err, attempt
        assert member("run", "-d", *probe_options(), "--disk", "/proc/self/fd/5", status=125)
    assert secret.read_text() == "of root"
    assert not (scratch / "new").exists()


def test_it_pulls_only_the_blobs_that_it_can_read(store, layout, member):
    reference = layout.add([layer(file("hello"))])
    layout.file_of(layout.layers[0]).chmod(0o600)
    assert "permission denied" in member("pull", reference, status=1).err
    layout.file_of(layout.layers[0]).chmod(0o644)
    assert member("pull", reference).out == store.vmctl("images", "-q").out


@pytest.mark.parametrize("name", ["netns", "cgroup"])
def test_it_cannot_choose_where_a_vm_runs(store, member, name):
    params = {"no_agent": True, "kernel": str(program("vmfork-probe")), name: "/sys/fs/cgroup"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "vm.run", "params": params}
    command = (*MEMBER, "socat", "-t", "60", "-", f"UNIX-CONNECT:{store.socket}")
    assert "only root" in run(*command, stdin=json.dumps(request).encode() + b"\n").out
