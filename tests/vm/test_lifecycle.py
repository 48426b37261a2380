"""States, names and listings."""

import re

import pytest
from harness import MIB, is_alive, kill, wait_for
from probe import Probe, probe_options, start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.3)]


def test_inspect_describes_a_running_vm(store):
    vm = start_probe(store, "--name", "web", "--cpus", 2, "--label", "tier=a=b")
    described = vm.inspect()
    expected = {
        "id": vm.id,
        "name": "web",
        "state": "running",
        "parent": None,
        "snapshot": None,
        "ram": "own",
        "cpus": 2,
        "memory": 64 * MIB,
        "agent": False,
        "labels": {"tier": "a=b"},
        "ip": None,
        "exit_code": None,
        "error": None,
    }
    assert {key: described[key] for key in expected} == expected
    assert re.fullmatch("[0-9a-f]{12}", vm.id)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", described["created"])
    assert store.processes(["vmfork-vmm"]) == {described["pid"]}


@pytest.mark.parametrize(
    ("typed", "mebibytes"), [("48m", 48), ("48MiB", 48), ("48MB", 48), ("1G", 1024), ("33M", 34)]
)
def test_memory_is_understood_as_typed_and_rounded_up(store, typed, mebibytes):
    assert start_probe(store, memory=typed).number("ram") == mebibytes * MIB


def test_a_vm_is_found_by_name_then_id_then_prefix(store, probe):
    for reference in ("first", probe.id, probe.id[:1], probe.id[:11]):
        assert store.json("inspect", reference)["id"] == probe.id
    namesake = start_probe(store, "--name", probe.id[:6])
    assert store.json("inspect", probe.id[:6])["id"] == namesake.id
    assert store.json("inspect", probe.id)["id"] == probe.id
    store.refuses("inspect", "firs", saying=["firs"])


@pytest.mark.weight(2)
def test_an_ambiguous_prefix_is_refused(store):
    # Of seventeen ids, two must start with the same hex digit.
    parent = start_probe(store, memory="32M")
    digits = [vm.id[0] for vm in (parent, *parent.fork_many(16, "--paused"))]
    shared = max(digits, key=digits.count)
    with store.unchanged():
        store.refuses("rm", "-f", shared, saying=[shared])


def test_a_vm_with_no_name_is_named_by_its_id(store):
    vm = start_probe(store)
    assert vm.inspect()["name"] == vm.id


def test_a_paused_vm_does_nothing_until_it_resumes(probe):
    probe.do("pause")
    probe.do("pause")
    assert probe.state == "paused"
    console = probe.console()
    console.send("count\n")
    assert not console.is_readable_within(0.3)

    probe.do("resume")
    probe.do("resume")
    assert console.expect(r"\d+")[0] == b"1"
    assert probe.state == "running"


def test_stop_ends_the_vmm_and_start_boots_afresh(probe):
    assert probe.count() == 1
    pid = probe.inspect()["pid"]
    probe.do("stop")
    described = probe.inspect()
    assert (described["state"], described["pid"]) == ("stopped", None)
    wait_for(lambda: not is_alive(pid), "the VMM to exit")

    probe.do("start")
    assert probe.count() == 1
    probe.do("start")
    assert probe.count() == 2


@pytest.mark.parametrize("command", ["pause", "resume", "kill"])
def test_a_stopped_vm_refuses_what_needs_a_live_one(store, probe, command):
    probe.do("stop")
    with store.unchanged():
        store.refuses(command, "first", saying=["first", "stopped"])


def test_a_vm_with_no_agent_refuses_exec_and_cp(store, probe, tmp_path):
    assert store.refuses("exec", probe, "true", saying=["agent"]).returncode == 125
    store.refuses("cp", f"{probe}:/etc/passwd", tmp_path, saying=["agent"])


def test_wait_and_logs_follow_until_the_guest_halts(store, probe):
    follower, waiter = store.spawn("logs", "-f", probe), store.spawn("wait", probe)
    follower.expect("ready")
    probe.count()
    follower.expect(r"1\r?\n")
    assert (follower.process.poll(), waiter.process.poll()) == (None, None)

    probe.console().send("halt\n")
    follower.finish()
    waiter.wait()
    assert probe.inspect()["pid"] is None
    assert probe.do("logs").out.split()[:3] == ["ready", "ok", "1"]


def test_a_guest_that_crashes_is_failed_with_its_last_console_lines(probe):
    ram = probe.ask("ram")
    probe.console().send("crash\n")
    probe.do("wait", status=None)
    described = probe.inspect()
    assert (described["state"], described["pid"]) == ("failed", None)
    assert described["error"]
    assert ram in str(described["console_tail"])


def test_a_vm_whose_vmm_is_killed_is_failed_and_can_start_again(probe):
    kill(probe.inspect()["pid"])
    probe.do("wait", status=None)
    assert probe.state == "failed"
    probe.do("start")
    assert probe.count() == 1


def test_rm_needs_force_for_a_live_vm_and_then_leaves_nothing(store):
    with store.unchanged():
        vm = start_probe(store, "--name", "web")
        store.refuses("rm", "web", saying=["web", "running"])
        vm.tell("ping")
        store.vmctl("rm", "-f", "web")
    assert store.ids() == []
    assert start_probe(store, "--name", "web").id != vm.id


def test_a_vm_run_with_rm_goes_when_it_stops(store):
    with store.unchanged():
        start_probe(store, "--rm").do("stop")
    assert store.ids() == []


def test_commands_take_several_vms_and_go_on_past_a_bad_one(store, probe):
    both = (probe, probe.fork())
    steps = {"pause": "paused", "resume": "running", "stop": "stopped", "start": "running"}
    for command, state in steps.items():
        store.vmctl(command, *both)
        assert [vm.state for vm in both] == [state] * 2

    result = store.vmctl("stop", both[0], "absent", both[1], status=None)
    assert result.returncode > 0
    assert "absent" in result.err
    store.vmctl("wait", *both)
    store.vmctl("rm", *both)
    assert store.ids() == []


def test_ps_lists_live_vms_and_with_all_the_rest(store, probe):
    paused, stopped = probe.fork("--paused", "--name", "second"), probe.fork("--name", "third")
    stopped.do("stop")
    assert store.vmctl("ps", "-q").out.split() == [probe.id, paused.id]
    assert store.ids() == [probe.id, paused.id, stopped.id]
    rows = store.vmctl("ps", "-a").out.split("\n")[1:]
    expected = [("first", "running"), ("second", "paused"), ("third", "stopped")]
    for row, words in zip(rows, expected, strict=True):
        assert set(words) <= set(row.split())
    assert paused.id in str(store.json("ps"))


def test_ps_filters_by_label(store, probe):
    labelled = start_probe(store, "--label", "tier=web")
    assert store.vmctl("ps", "-q", "--filter", "label=tier=web").out == labelled.id


def test_tree_indents_children_below_their_parents(store, probe):
    probe.fork("--name", "second").fork("--name", "third")
    tree = store.vmctl("tree").out
    lines = [line for line in tree.split("\n") if re.search("first|second|third", line)]
    columns = [
        line.index(name) for line, name in zip(lines, ["first", "second", "third"], strict=True)
    ]
    assert columns[0] < columns[1] < columns[2]


def test_vmctl_console_talks_to_the_serial_port(store, probe):
    terminal = store.spawn_on_terminal("console", probe)
    wait_for(lambda: terminal.modes() != terminal.initial_modes, "the terminal to become raw")
    terminal.send("ram\n")
    terminal.expect(str(64 * MIB))
    probe.do("stop")
    terminal.wait()
    assert terminal.modes() == terminal.initial_modes


def test_a_new_console_replaces_the_old_one(probe):
    old = probe.console()
    assert probe.count() == 1
    assert b"1" not in old.read_to_end()


def test_run_with_json_prints_the_vm(store):
    described = store.json("run", "-d", *probe_options())
    Probe(store, described["id"]).tell("ping")
