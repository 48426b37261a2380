"""The host's nftables rules are flushed, damaged or restored from a copy, under running guests."""

import contextlib
import json
import os
import re
import signal
import socket
from pathlib import Path

import pytest
from harness import EMULATED, Vm, kill, run, wait_for
from networks import (
    HOST,
    Echo,
    Neighbour,
    address_of,
    ask,
    ask_on,
    connect,
    listen,
    published,
    reaches,
    ruleset,
    table_of,
)
from probe import start_probe

pytestmark = pytest.mark.weight(3)

REPAIR_DEADLINE = 10 if EMULATED else 1
ECHO_REQUEST = b"\x08\0\xf7\xff\0\0\0\0"


def counter_in(snmp, group, name):
    names, values = (line.split() for line in snmp.splitlines() if line.startswith(f"{group}:"))
    return int(values[names.index(name)])


def pings_received():
    """By the namespace that this thread is in."""
    return counter_in(Path("/proc/thread-self/net/snmp").read_text(), "Icmp", "InEchos")


class Shell:
    """A shell in a guest. Unlike a new exec, it works without a daemon, and starts none."""

    def __init__(self, vm):
        self.client = vm.spawn("exec sh")
        self.run("true")

    def run(self, script):
        self.client.send(f"{script}\necho finished\n")
        return self.client.expect("(?s)(.*)finished\n")[1].decode()

    def count(self, group, name):
        return counter_in(self.run("cat /proc/net/snmp"), group, name)

    def packets_received(self):
        return self.count("Ip", "InReceives")

    def ping(self, *addresses):
        """Sends one packet to each. They have gone as far as they can once the gateway answers."""
        wanted = self.count("Icmp", "OutEchos") + len(addresses)
        self.run("".join(f"ping -c 1 -W 1 {each} >/dev/null 2>&1 & " for each in addresses))
        wait_for(lambda: self.count("Icmp", "OutEchos") == wanted, "the pings to be sent")
        assert "1 packets received" in self.run("ping -c 1 192.0.0.1")


@pytest.fixture(scope="module")
def public():
    with Neighbour("public", "198.51.100") as neighbour:
        neighbour.ip("route", "add", "default", "via", neighbour.gateway)
        neighbour.greeter = neighbour.listen()
        yield neighbour


@pytest.fixture(scope="module")
def private():
    with Neighbour("private", "192.168.77") as neighbour:
        neighbour.greeter = neighbour.listen()
        yield neighbour


def member(store, stack, service, **params):
    """A VM of a stack, from the snapshot "booted"."""
    params |= {"from": "booted", "stack": stack, "service": service}
    return Vm(store, store.call("vm.run", **params)["id"])


def private_address(asker, service):
    return re.search(r"\((.*?)\)", asker.exec("ping", "-c", "1", service).out)[1]


def load(script):
    run("nft", "-f", "-", stdin=script.encode())


def repairs(store):
    lines = (store.path / "vmforkd.log").read_text().splitlines()
    return sum("nftables table" in json.loads(line)["message"] for line in lines)


@contextlib.contextmanager
def repaired(store):
    """Waits after the block until the daemon logs a repair. It makes no call to the daemon."""
    before = repairs(store)
    yield
    wait_for(lambda: repairs(store) > before, "the table to be repaired", REPAIR_DEADLINE)


def send_from(neighbour, address, *ports):
    with neighbour.inside():
        with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as raw:
            raw.sendto(ECHO_REQUEST, (address, 0))
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
            for port in ports:
                client.sendto(b"in", (address, port))


def test_no_packet_passes_whatever_is_removed_while_the_daemon_is_down(guest, public, private):
    store = guest.store
    guest.do("snapshot", "booted")
    sender, _ = member(store, "ours", "sender"), member(store, "ours", "peer")
    victim = member(store, "theirs", "victim", ports=["7/udp"])
    victim_ip, port = victim.inspect()["ip"], published(victim, "7/udp")[1]
    late = "203.0.113.9"
    forbidden = [HOST, public.gateway, late, private.address, victim_ip]
    forbidden.append(private_address(member(store, "theirs", "asker"), "victim"))

    sender.do("update", "--allow", "0.0.0.0/0")
    stale = ruleset()
    sender.do("update", "--allow", "none")
    rules, table = ruleset(), table_of(stale)
    shell, victim_shell = Shell(sender), Shell(victim)

    def arrivals():
        with private.inside():
            at_neighbour = pings_received()
        return pings_received(), at_neighbour, victim_shell.packets_received()

    damages = ["flush ruleset", f"flush table {table}", f"flush ruleset\n{stale}", stale]
    damages.append(f"add table {table} {{ flags dormant; }}")
    damages += [
        f"flush {kind} {table} {name}"
        for kind, name in re.findall(r"(chain|set|map) (\w+) {", rules)
    ]
    kill(store.daemon_pid())
    run("ip", "address", "add", f"{late}/32", "dev", public.name)
    before = arrivals()
    for damage in damages:
        load(f"flush ruleset\n{rules}")
        load(damage)
        send_from(public, victim_ip, 7, port)
        shell.ping(*forbidden)
        assert arrivals() == before, damage[:60]

    # The same probes do arrive once they are allowed.
    sender.do("update", "--allow", "0.0.0.0/0")
    shell.ping(*forbidden[:-1])
    assert arrivals() == (before[0] + 3, before[1] + 1, before[2] + 1)


def test_a_running_daemon_repairs_its_table(guest, public, private):
    store = guest.store
    guest.do("snapshot", "booted")
    stale, table = ruleset(), table_of(ruleset())
    client = member(store, "ours", "client", allow=[private.address])
    server = member(store, "ours", "server", ports=["0.0.0.0:0:7"])
    server.exec("counter", "7")
    port, rules = server.inspect()["ports"][0]["host"], ruleset()

    for damage in (
        f"delete table {table}",
        f"flush chain {table} forward",
        f"flush map {table} wildcard_ports",
        f"flush ruleset\n{stale}",
        rules,
        "flush ruleset",
    ):
        with repaired(store):
            load(damage)
        assert sorted(ruleset().splitlines()) == sorted(rules.splitlines()), damage[:60]

    child = client.fork()  # On a link that was made before the flush.
    assert reaches(child, public.greeter) == public.gateway and reaches(child, private.greeter)
    with listen("0.0.0.0") as (_, on_host):
        for address in ((HOST, on_host), (public.gateway, on_host), address_of(server, 7)):
            assert reaches(child, address) == "", address
    assert client.sh("echo | nc server 7").split()[1] == server.id
    with public.inside():
        assert ask((public.gateway, port)).client == public.address

    before = repairs(store)
    load("table ip other {\n}\ndelete table ip other")
    with repaired(store):
        load(f"delete table {table}")
    assert store.doctor_check("firewall")["status"] == "ok"
    assert repairs(store) == before + 1


def test_clients_that_came_while_the_table_was_gone_are_served(request, guest):
    """The host's own firewall goes on tracking flows, and so remembers them as untranslated."""
    vm = guest.fork("-p", "0:7", "-p", "0:7/udp")
    vm.exec("counter", "7")
    tcp, udp, daemon = published(vm, "7/tcp"), published(vm, "7/udp"), vm.store.daemon_pid()
    own_firewall = """flush ruleset
        table ip own { chain out { type nat hook output priority 0; tcp dport 1 dnat to :2; }; }"""

    with connect(tcp) as old, socket.socket() as new, connect(udp, socket.SOCK_DGRAM) as datagrams:
        ask_on(old)
        with repaired(vm.store):
            os.kill(daemon, signal.SIGSTOP)
            try:
                load(own_firewall)
                request.addfinalizer(lambda: load("delete table ip own"))
                new.setblocking(False)
                new.connect_ex(tcp)
                datagrams.send(b"lost")
            finally:
                os.kill(daemon, signal.SIGCONT)
        new.settimeout(old.gettimeout())
        assert [ask_on(each).name for each in (old, new, datagrams)] == [vm.id] * 3


def test_a_stale_table_gives_nothing_to_the_next_vm_at_an_address(store, busybox, public):
    store.env["VMFORK_SUBNET"] = "10.214.0.0/29"
    store.boot(busybox).do("snapshot", "booted")
    for _ in range(2):
        start_probe(store, "--network", "nat")
    stayer = member(store, "ours", "stayer")
    leaver = member(store, "ours", "leaver", ports=["0.0.0.0:8007:7/udp"])
    address, was_at = leaver.inspect()["ip"], private_address(stayer, "leaver")
    stayer_at, stale = private_address(leaver, "stayer"), ruleset()
    leaver.remove()
    heir = member(store, "theirs", "heir")
    assert heir.inspect()["ip"] == address

    shells = Shell(stayer), Shell(heir)
    kill(store.daemon_pid())
    load(f"flush ruleset\n{stale}")
    before = [shell.count("Icmp", "InEchos") for shell in shells]
    shells[0].ping(was_at)
    shells[1].ping(stayer_at)
    send_from(public, public.gateway, 8007)
    assert [shell.count("Icmp", "InEchos") for shell in shells] == before
    assert shells[1].count("Udp", "NoPorts") == 0


def test_a_vm_of_release_0_3_is_confined_once_adopted(store, installed, busybox, public, private):
    def old(*arguments):
        return run(installed / "releases/0.3.0/vmctl", *arguments, env=store.env).out

    address, port = private.listen(Echo)
    vm = Vm(store, old("run", "-d", "-m", "128M", "--allow", address, "--rootfs", busybox))
    talker = vm.spawn(f"nc {address} {port}")
    talker.send("one\n")
    talker.expect("one\n")
    old("daemon", "stop")

    # The VM keeps its address, which is now outside the subnet.
    store.env["VMFORK_SUBNET"] = "172.20.0.0/16"
    assert reaches(vm, public.greeter) == public.gateway
    talker.send("two\n")
    talker.expect("two\n")

    shell = Shell(vm)
    kill(store.daemon_pid())
    load("flush ruleset")
    before = pings_received()
    shell.ping(HOST, public.gateway, private.gateway)
    assert pings_received() == before


def test_connections_outlive_the_namespace_of_a_hibernated_vm(guest, private):
    """The new namespace must know who opened each, whichever side then sends first."""
    vm = guest.fork("--allow", private.address)
    with private.inside():
        server = socket.create_server((private.address, 0))
    vm.sh("mkfifo /run/say")
    vm.detach("sh", "-c", "nc -l -p 7 <>/run/say")
    vm.detach("nc", *server.getsockname(), "-e", "cat")
    vm.wait_until("netstat -ltn | grep -q :7")
    with server, server.accept()[0] as outbound, connect(address_of(vm, 7)) as inbound:
        outbound.settimeout(inbound.gettimeout())
        vm.do("hibernate")
        vm.store.vmctl("daemon", "stop")
        vm.sh("echo pushed >/run/say")
        assert inbound.recv(64) == b"pushed\n"
        outbound.sendall(b"echoed\n")
        assert outbound.recv(64) == b"echoed\n"
