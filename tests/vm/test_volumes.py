"""A service's named volumes outlive its VM, however that goes."""

import pytest
from harness import MIB, Vm, kill, wait_for

SERVICE = {"stack": "shop", "service": "db", "volumes": [{"name": "data", "path": "/data"}]}


@pytest.mark.weight(5)
def test_named_volumes_stay_however_their_vm_is_removed(store, busybox):
    def run(script, **params):
        machine = {"rootfs": str(busybox), "memory": 128 * MIB, "append": "norandmaps"}
        vm = Vm(store, store.call("vm.run", **machine, **SERVICE, **params)["id"])
        return vm, vm.sh(f"{script}; sync")

    store.vmctl("daemon", "start")
    vm, _ = run("echo removed >/data/notes")
    vm.remove()

    vm, _ = run("echo stopped >>/data/notes", auto_remove=True)
    vm.do("stop")
    assert store.ids() == []

    vm, _ = run("echo unwatched >>/data/notes", auto_remove=True)
    pid = vm.pid
    kill(store.daemon_pid())
    kill(pid)
    wait_for(lambda: not store.ids(), "the next daemon to remove it")

    vm, notes = run("cat /data/notes")
    assert notes.split() == ["removed", "stopped", "unwatched"]

    plain = store.boot(busybox)
    plain.do("snapshot", "plain")
    store.refuses("rollback", vm, "plain", saying=["named volumes"])
    assert vm.sh("cat /data/notes") == notes
