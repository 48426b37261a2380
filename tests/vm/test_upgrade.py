"""What each release in tests/install/releases has stored, and its programs, under today's code."""

import shutil

import pytest
from harness import ROOT, Vm, program, run

RELEASES = [
    line.split()[0]
    for line in (ROOT / "tests/install/releases").read_text().splitlines()
    if not line.startswith("#")
]


@pytest.mark.weight(10)
@pytest.mark.parametrize("release", RELEASES)
def test_its_vms_snapshots_exports_and_programs_go_on(store, scratch, installed, busybox, release):
    programs = installed / "releases" / release

    def old(*arguments):
        return run(programs / "vmctl", *arguments, env=store.env).out

    running = Vm(store, old("run", "-d", "-m", "128M", "-p", "7", "--rootfs", busybox))
    assert store.call("version")["version"] == release
    old("exec", running, "sh", "-c", "echo in RAM >/run/note; echo on disk >/var/note; sync")
    old("exec", "--session", "sh", "-di", running, "sh")
    old("snapshot", running, "own")
    sleepers = [Vm(store, old("fork", "--ram", ram, running)) for ram in ("own", "borrowed")]
    old("snapshot", sleepers[1], "borrowed")
    old("export", "borrowed", scratch / "export")
    old("hibernate", *sleepers)
    old("daemon", "stop")

    store.vmctl("import", scratch / "export", "imported")
    assert store.call("version")["version"] != release
    restored = [store.run("--from", name) for name in ("own", "borrowed", "imported")]
    for vm in [running, running.fork(), *sleepers, *restored]:
        script = b"echo 1 >/proc/sys/vm/drop_caches; cat /run/note /var/note\n"
        assert vm.do("attach", "sh", stdin=script).out == "in RAM\non disk"
    assert [vm.inspect()["ports"][0]["guest"] for vm in (running, *sleepers)] == [7] * 3
    sleepers[0].do("stop")
    sleepers[0].do("start")
    assert sleepers[0].sh("cat /var/note") == "on disk"

    # The old vmctl stands for any program: away from its own library, it gets today's.
    client = shutil.copy(programs / "vmctl", scratch)
    env = store.env | {"LD_LIBRARY_PATH": program("vmctl").parent}
    child = run(client, "fork", restored[0], env=env).out
    assert run(client, "exec", child, "cat", "/run/note", env=env).out == "in RAM"
    assert run(client, "version", env=env).out == store.vmctl("version").out
