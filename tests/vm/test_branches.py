"""A branch is compared, kept or made an image, and a stopped VM is cloned."""

import os
import signal
import time

import pytest
from networks import ask, published


@pytest.mark.weight(6)
def test_a_branch_is_compared_and_takes_its_parents_place(store, busybox):
    web = store.boot(busybox, "--name", "web", "-p", "7")
    web.sh("cd /var; mkdir dir; echo 1 | tee same edited gone dir/inner; counter 7")
    port = published(web, "7")
    branch = web.fork("--name", "try")
    branch.sh("cd /var; echo 2 >edited; rm gone; touch 'new\nline'")
    web.sh("touch /var/later")

    def changes(*names):
        return [line for line in store.vmctl("diff", *names).out.split("\n") if "/var/" in line]

    assert changes("try") == ["C /var/edited", "D /var/gone", r"A /var/new\nline"]
    assert changes("web", "try") == [
        *("C /var/edited", "A /var/gone", "A /var/later", r"D /var/new\nline")
    ]

    assert store.vmctl("promote", "try").out == "web"
    assert (branch.inspect()["name"], published(branch, "7")) == ("web", port)
    assert ask(port).name == "try"
    assert (web.inspect()["name"], web.state) == ("web-old", "hibernated")
    store.vmctl("daemon", "stop")
    assert store.vmctl("inspect", "-f", "{{.id}}", "web").out == branch.id
    assert ask(port).count == 2
    assert web.sh("cat /var/edited") == "1"


@pytest.mark.long
@pytest.mark.weight(30)
def test_a_slow_listing_of_a_branch_leaves_its_parent_as_long(store, scratch, busybox):
    (scratch / "folder").mkdir()
    parent = store.boot(busybox, "-v", f"{scratch}/folder:/mnt")
    parent.sh("touch /var/gone")
    (parents_server,) = store.processes(["vmfork-folder"])
    branch = parent.fork()
    branch.sh("rm /var/gone")
    (branchs_server,) = store.processes(["vmfork-folder"]) - {parents_server}

    for server in branchs_server, parents_server:
        os.kill(server, signal.SIGSTOP)
    diff = store.spawn("diff", branch)
    for server in branchs_server, parents_server:
        time.sleep(95)
        assert diff.process.poll() is None
        os.kill(server, signal.SIGCONT)
    diff.expect("D /var/gone")


@pytest.mark.weight(7)
def test_a_stopped_vm_is_copied_from_cloned_and_committed(store, scratch, busybox):
    vm = store.boot(busybox, "-e", "WORD=kept", "--", "sleep", "inf")
    vm.sh("echo running >/var/note")
    store.vmctl("commit", vm, "notes:1")
    vm.sh("echo stopped >/var/note")
    vm.do("stop", "-t", "1")

    store.vmctl("cp", f"{vm}:/var/note", scratch)
    assert (scratch / "note").read_text() == "stopped\n"
    vm.do("snapshot", "cold")
    child = vm.fork()
    assert (vm.state, child.state) == ("stopped", "stopped")
    assert vm.restore("cold").sh("cat /var/note") == "stopped"
    script = "echo $WORD $(cat /var/note)"
    assert (
        store.vmctl("run", "--rm", "-m", "128m", "notes:1", "sh", "-c", script).out
        == "kept running"
    )
