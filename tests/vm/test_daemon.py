"""The daemon comes and goes while VMs keep running."""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import LONG, Store, is_alive, kill, run, wait_for
from probe import Probe, start_load, start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.5)]


def end_daemon(store, how):
    pid = store.daemon_pid()
    if how == "stop":
        store.vmctl("daemon", "stop")
    else:
        os.kill(pid, signal.Signals[how])
    wait_for(lambda: not is_alive(pid), "the daemon to exit")


def test_doctor_starts_the_daemon_and_describes_the_host(store):
    report = json.loads(store.vmctl("doctor", "--json", status=None).stdout)
    assert (report["socket"], report["store"]) == (str(store.socket), str(store.path))
    assert store.processes() == {report["daemon_pid"]}
    assert report["free_bytes"] > 0
    assert report["kvm"] in ("hardware", "software")
    assert report["ok"] == all(check["status"] != "error" for check in report["checks"])
    text = store.vmctl("doctor", status=None).out
    assert all(check["detail"] in text for check in report["checks"] if check["status"] == "error")
    assert "kvm" in text.lower()


def test_clients_that_race_to_start_the_daemon_share_one(store):
    with ThreadPoolExecutor(8) as pool:
        pids = set(pool.map(lambda _: store.daemon_pid(), range(8)))
    assert len(pids) == 1
    wait_for(lambda: store.processes() == pids, "the spare daemons to exit")


def test_a_second_daemon_in_the_foreground_is_refused(store):
    pid = store.daemon_pid()
    result = run("vmforkd", "--store", store.path, status=1)
    assert len(result.err.splitlines()) == 1
    assert store.call("version")["pid"] == pid


def test_daemon_stop_with_no_daemon_starts_none(store):
    store.vmctl("daemon", "stop")
    assert store.processes() == set()


def test_the_store_option_wins_over_the_environment(store, probe, scratch):
    with Store(scratch / "not yet made") as other:
        assert store.vmctl("--store", other.path, "ps", "-q").out == ""
        assert other.socket.exists()


def test_a_store_may_have_a_longer_path_than_a_socket_can(scratch):
    with Store(scratch / ("long" * 40)) as store:
        assert store.ids() == []
        assert store.socket.exists()


@pytest.mark.parametrize("how", ["stop", "SIGTERM", "SIGKILL"])
def test_vms_run_on_without_a_daemon_and_the_next_one_adopts_them(store, probe, how):
    probe.count()
    paused, stopped = probe.fork("--paused"), probe.fork()
    stopped.do("stop")
    before = store.call("vm.list", all=True)
    console = probe.console()

    end_daemon(store, how)
    console.send("count\n")
    assert console.expect(r"\d+")[0] == b"2"

    store.vmctl("daemon", "start")
    assert store.call("vm.list", all=True) == before
    assert probe.fork().count() == 3
    paused.do("resume")
    stopped.do("start")
    assert [paused.count(), stopped.count()] == [2, 1]
    probe.do("stop")
    assert probe.state == "stopped"


def test_the_next_daemon_finds_out_what_died_meanwhile(store, probe):
    crashed = probe.fork()
    killed_pid, crashed_pid = probe.inspect()["pid"], crashed.inspect()["pid"]
    console = crashed.console()
    end_daemon(store, "SIGKILL")
    kill(killed_pid)
    console.send("crash\n")
    wait_for(lambda: not is_alive(crashed_pid), "the VMM to exit")

    for vm in (probe, crashed):
        described = vm.inspect()
        assert (described["state"], described["pid"]) == ("failed", None)


def test_the_next_daemon_clears_unfinished_work(store, probe):
    end_daemon(store, "SIGKILL")
    (store.path / "tmp/unfinished").mkdir()
    (store.path / "tmp/unfinished/ram").write_bytes(b"partial")
    store.vmctl("daemon", "start")
    store.wait_until_tidy()
    assert probe.count() == 1


def test_one_vms_damaged_description_does_not_hide_the_others(store, probe):
    broken = probe.fork()
    broken.do("stop")
    end_daemon(store, "stop")
    description = (broken.directory / "vm.json").read_text()
    (broken.directory / "vm.json").write_text(description[:20])
    assert probe.id in store.ids()
    assert probe.count() == 1
    assert (broken.directory / "vm.json").exists()


def test_a_frozen_vmm_stalls_no_other_vm_and_can_be_removed(store, probe):
    other = probe.fork()
    pid = probe.inspect()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        pausing = store.connect()
        pausing.send("vm.pause", vm=probe.id)
        assert other.fork().count() == 1
        assert len(store.ids()) == 3
        probe.remove()
        wait_for(lambda: not is_alive(pid), "the VMM to be killed")
    finally:
        if pid in store.processes():
            kill(pid)


@pytest.mark.weight(5)
@pytest.mark.timeout(3600 if LONG else 600)
@pytest.mark.parametrize(
    ("method", "params"), [("vm.fork", {"count": 3}), ("vm.snapshot", {"name": "point"})]
)
def test_a_daemon_killed_at_any_point_leaves_all_or_nothing(store, method, params):
    parent = start_probe(store)
    start_load(parent)
    duration = store.call(method, vm=parent.id, **params)["total_ms"] / 1000
    store.clear(keep=[parent.id])
    generator = random.Random(3)

    for _ in range(100 if LONG else 8):
        with store.unchanged():
            pid = store.daemon_pid()
            store.connect().send(method, vm=parent.id, **params)
            # This picks the point. Any point will do.
            time.sleep(generator.uniform(0, duration))
            kill(pid)

            assert parent.state == "running"
            children = [Probe(store, found) for found in store.ids() if found != parent.id]
            assert len(children) in (0, 3)
            for vm in (parent, *children, *map(parent.restore, store.snapshots())):
                vm.tell("verify")
            store.clear(keep=[parent.id])
