"""What networks do to the host, and how they are refused. The probe guest ignores its network."""

import os
import signal
import socket

import pytest
from clients import Client
from harness import LONG, Store, kill, read_proc, run, wait_for
from networks import (
    Neighbour,
    connect,
    host_state,
    published,
    ruleset,
    table_of,
    wait_until_host_is,
)
from probe import probe_options, start_probe

pytestmark = pytest.mark.probe

NAT = ("--network", "nat")


def namespaces_held_by(pid):
    """A tap is all that holds a namespace."""
    links = [read_proc(entry, os.readlink) for entry in os.scandir(f"/proc/{pid}/fd")]
    return links.count("/dev/net/tun")


def test_cycles_leave_the_host_as_it_was(store, clean_host):
    options = ("-p", "0:80", "-p", "0.0.0.0:0:53/udp", "--allow", "10.0.0.0/8:22")
    parent = start_probe(store, *options)
    for cycle in range(200 if LONG else 20):
        vm = parent.fork() if cycle % 2 else start_probe(store, *options)
        ports = vm.inspect()["ports"]
        for address in (("127.0.0.1", ports[1]["host"]), (vm.inspect()["ip"], 53)):
            with connect(address, socket.SOCK_DGRAM) as client:
                client.send(b"flow")
        assert cycle or len(host_state()["flows"]) == 2
        vm.remove()
    parent.remove()
    wait_until_host_is(clean_host)
    assert namespaces_held_by(store.daemon_pid()) == 0


def test_what_a_killed_daemon_left_is_cleaned_up(store, clean_host):
    pid = start_probe(store, "-p", "0:80", "--allow", "10.0.0.0/8").pid
    kill(store.daemon_pid())
    kill(pid)
    store.vmctl("ps")
    wait_until_host_is(clean_host)


def test_a_port_in_use_is_refused_and_nothing_is_left(store, clean_host):
    with socket.create_server(("127.0.0.1", 0)) as server, store.unchanged():
        port = server.getsockname()[1]
        for spelling in (f"{port}:80", f"0.0.0.0:{port}:80"):
            store.refuses("run", "-d", *probe_options(), "-p", spelling, saying=[port, "in use"])
    wait_until_host_is(clean_host)

    vm = start_probe(store, "-p", f"{port}:80")
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", port))
    with store.unchanged():
        store.refuses("fork", "-p", f"{port}:80", vm, saying=[port, "in use"])
        store.refuses("fork", "-n", "2", "-p", "8080:80", vm, saying=["8080", "several"])
    assert store.connect().error("vm.fork", vm=vm.id, ports=[f"{port}:1"])["code"] == 12


def test_a_picked_port_is_picked_again_if_it_has_been_taken(store):
    vm = start_probe(store, "-p", "80", "-p", "8011:81")
    picked = published(vm, 80)
    vm.do("stop")
    with socket.create_server(picked):
        with socket.create_server(("127.0.0.1", 8011)):
            store.refuses("start", vm, saying=[8011, "in use"])
        vm.do("start")
    assert published(vm, 80) != picked
    assert published(vm, 81)[1] == 8011


def test_a_vmm_holds_its_tap_and_nothing_of_the_firewalls(store):
    child = start_probe(store, "-p", "80").fork()
    assert namespaces_held_by(child.pid) == 1
    held = {read_proc(entry, os.readlink) for entry in os.scandir(f"/proc/{child.pid}/fd")}
    with open("/proc/net/netlink") as table:
        assert held.isdisjoint(f"socket:[{line.split()[-1]}]" for line in table)


def test_a_vmm_that_is_slow_to_answer_a_new_daemon_stays_confined(store):
    vm = start_probe(store, "-p", "80")
    before, rules = vm.inspect(), host_state()["rules"]
    store.vmctl("daemon", "stop")
    os.kill(before["pid"], signal.SIGSTOP)
    assert vm.inspect()["ip"] is None
    assert "goto refuse" in host_state()["rules"]
    os.kill(before["pid"], signal.SIGCONT)
    wait_for(lambda: vm.inspect() == before, "its network to be taken back")
    assert host_state()["rules"] == rules


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        (("-p", "80:http"), "80:http"),
        (("-p", "70000:80"), "65535"),
        (("-p", "198.51.100.77:80:80"), "no such address"),
        (("-p", "8080:80", "-p", "8080:81"), "in use"),
        (("--allow", "https://example.org"), "IPv4"),
        (("--allow", "127.0.0.1:5432"), "loopback"),
        (("--allow", "10.0.0.0/8; flush ruleset"), "IPv4"),
        (("--network", "host"), "nat, restricted or none"),
        (("--network", "none", "-p", "80"), "no network"),
    ],
)
def test_bad_options_are_refused(store, options, saying):
    with store.unchanged():
        store.refuses("run", "-d", *probe_options(), *options, saying=[saying])


def test_an_exhausted_subnet_is_named_and_an_address_comes_back(store):
    store.env["VMFORK_SUBNET"] = "10.214.0.0/29"
    parent = start_probe(store, *NAT)
    children = parent.fork_many(4)
    addresses = {vm.inspect()["ip"] for vm in (parent, *children)}
    assert addresses == {f"10.214.0.{number}" for number in range(2, 7)}
    with store.unchanged():
        store.refuses("fork", parent, saying=["10.214.0.0/29", "VMFORK_SUBNET"])
    for _ in range(5):
        children.pop().remove()
        children.append(parent.fork())


def test_a_daemon_with_over_a_thousand_descriptors_still_makes_networks(store):
    ports = [word for number in range(1, 12) for word in ("-p", number)]
    children = start_probe(store, *ports).fork_many(70)
    assert len(os.listdir(f"/proc/{store.daemon_pid()}/fd")) > 1024
    store.vmctl("daemon", "stop")
    assert len(children[-1].fork().inspect()["ports"]) == 11
    assert store.doctor_check("firewall")["status"] == "ok"


def test_a_bad_subnet_is_refused(store):
    store.env["VMFORK_SUBNET"] = "10.214.0.0/32"
    store.refuses("ps", saying=["10.214.0.0/32", "subnet"])


def test_stores_share_a_subnet_and_leave_each_other_alone(store, scratch):
    with Store(scratch) as other:
        store.env["VMFORK_SUBNET"] = other.env["VMFORK_SUBNET"] = "10.214.0.0/28"
        ours = start_probe(store, "-p", "0:80")
        rules = host_state()["rules"]
        theirs = start_probe(other, *NAT)
        vms = [ours, *ours.fork_many(2, "-p", "none"), theirs, *theirs.fork_many(2)]
        assert len({vm.inspect()["ip"] for vm in vms}) == len(vms)
    assert host_state()["rules"] == rules


def test_without_the_rights_only_network_none_runs(store):
    run(
        "setpriv", "--bounding-set=-net_admin,-sys_admin", "vmctl", "daemon", "start", env=store.env
    )
    with store.unchanged():
        store.refuses("run", "-d", *probe_options(), *NAT, saying=["root", "--network none"])
    assert store.doctor_check("network")["status"] == "warning"
    assert start_probe(store, "--network", "none").fork().count() == 1


def test_an_import_grants_nothing(store, scratch):
    vm = start_probe(store, "-p", "0.0.0.0:0:80", "--allow", "0.0.0.0/0")
    vm.do("snapshot", "open")
    restored = vm.restore("open")
    assert restored.inspect()["allow"] == ["0.0.0.0/0"]
    assert published(restored, 80) != published(vm, 80)

    store.vmctl("export", "open", scratch / "file")
    store.vmctl("import", scratch / "file", "foreign")
    imported = vm.restore("foreign").inspect()
    assert (imported["network"], imported["allow"], imported["ports"]) == ("nat", [], [])


def test_doctor_names_a_clash_of_subnets(store):
    start_probe(store, *NAT)
    assert store.doctor_check("network")["status"] == "ok"
    with Neighbour("office", "10.213.5"):
        found = store.doctor_check("network")
    assert found["status"] == "warning"
    assert "10.213.5.0/24 (office)" in found["detail"]


def test_doctor_and_run_name_a_firewall_that_drops_forwarding(store):
    start_probe(store, *NAT)
    assert store.doctor_check("firewall")["status"] == "ok"
    chain = "chain FORWARD { type filter hook forward priority filter; policy drop; }"
    run("nft", f"table ip strict {{ {chain}; }}")
    try:
        assert "FORWARD of the firewall table ip strict" in store.doctor_check("firewall")["detail"]
        start = ("run", "-d", *probe_options(), *NAT)
        wait_for(lambda: "/etc/nftables.conf" in store.vmctl(*start).err, "`run` to warn")
        run("nft", 'add rule ip strict FORWARD iifname "vmf*" accept')
        assert store.doctor_check("firewall")["status"] == "ok"
    finally:
        run("nft", "delete table ip strict")


def test_doctor_names_a_table_that_cannot_be_restored(store):
    start_probe(store, "-p", "0:80")
    rules, table = ruleset(), table_of(ruleset())
    with Client(["nft", "-i"], store.env) as owner:
        owner.send(f"delete table {table}; add table {table} {{ flags owner; }}\n")
        wait_for(lambda: "flags owner" in ruleset(), "another program to own the table")
        assert store.doctor_check("firewall")["status"] == "error"
    wait_for(lambda: ruleset() == rules, "the table to be restored")
    assert store.doctor_check("firewall")["status"] == "ok"
