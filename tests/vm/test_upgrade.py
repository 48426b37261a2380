"""What each release in tests/install/releases has stored, and its programs, under today's code."""

import shutil

import pytest
from harness import ROOT, Stack, Vm, program, run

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


STACK = """
x-small: &small {image: "${IMAGE}", mem_limit: 128m, command: sleep inf, stop_grace_period: 0s}
services:
  app: {<<: *small, volumes: ["./src:/srv", "cache:/home"], hostname: ignored}
  db: {<<: *small, volumes: ["data:/var", "logs:/mnt"]}
volumes: {cache: , data: , logs: {name: everyones-logs}}
"""


@pytest.mark.weight(7)
def test_a_stack_of_0_3_0_keeps_its_vms_and_volumes(
    store, scratch, installed, layout, busybox_layer
):
    def old(*arguments):
        return run(installed / "releases/0.3.0/vmctl", *arguments, env=store.env, cwd=scratch).out

    store.env["IMAGE"] = layout.add([busybox_layer])
    (scratch / "compose.yaml").write_text(STACK)
    (scratch / "src").mkdir()
    old("compose", "-p", "shop", "up", "-d")
    app = old("exec", "shop-app-1", "sh", "-c", "echo a | tee /srv/a /home/a >&2; sync; hostname")
    old("exec", "shop-db-1", "sh", "-c", "echo rows >/var/table; echo lines >/mnt/log; sync")
    old("rm", "-f", "shop-db-1")
    old("daemon", "stop")

    stack = Stack(store, scratch, "shop")
    stack.do("up", "-d")
    assert stack.vms()["app"].sh("hostname; cat /srv/a").split() == [app, "a"]
    assert stack.vms()["db"].sh("cat /var/table /mnt/log").split() == ["rows", "lines"]
    stack.do("up", "-d", "--force-recreate", "app")
    assert stack.vms()["app"].sh("hostname; ls /srv; cat /home/a").split() == ["ignored", "a"]
