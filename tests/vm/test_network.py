"""Linux guests' networks: reaching out, reaching in, policy and DNS."""

import contextlib
import hashlib
import os
import queue
import socket
import socketserver
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from checks import assert_kernel_log_is_clean
from clients import DEADLINE
from harness import LONG, MIB, WAYS_TO_CLONE, kill, run, wait_for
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
    serving,
)

pytestmark = pytest.mark.weight(0.8)

GUEST_OPTIONS = ("-p", "0:7", "-p", "0:7/udp")


@pytest.fixture(scope="module")
def public():
    with Neighbour("public", "198.51.100") as neighbour:
        neighbour.greeter = neighbour.listen()
        yield neighbour


@pytest.fixture(scope="module")
def private():
    with Neighbour("private", "192.168.77") as neighbour:
        neighbour.greeter = neighbour.listen()
        yield neighbour


@pytest.fixture
def vm(guest):
    """A VM of the test's own, with the counter on port 7."""
    vm = guest.fork()
    vm.exec("counter", "7")
    return vm


def test_a_guest_reaches_a_public_host_as_the_host(guest, public):
    assert reaches(guest, public.greeter) == public.gateway
    guest.exec("ping", "-c", "1", public.address)


def test_it_reaches_nothing_else(vm, public, private):
    other = vm.fork()
    with Neighbour("nearby", "169.254.7") as nearby, listen("0.0.0.0") as (_, port):
        for address in (
            private.greeter,
            nearby.listen(),
            address_of(other, 7),
            (HOST, port),
            (public.gateway, port),
        ):
            assert reaches(vm, address) == "", address
    vm.exec("ping", "-c", "1", "-W", "2", HOST, status=1)


def test_allow_opens_one_destination_and_changes_live(vm, private):
    other_port = private.listen()
    vm.do("update", "--allow", "{}:{}".format(*private.greeter))
    assert reaches(vm, private.greeter) and not reaches(vm, other_port)

    with listen(HOST) as on_host:
        vm.do("update", "--allow", "192.168.0.0/16", "--allow", private.address, "--allow", HOST)
        assert reaches(vm, other_port)
        assert reaches(vm, on_host) == vm.inspect()["ip"]

        address, port = private.listen(Echo)
        client = vm.spawn(f"nc {address} {port}")
        client.send("one\n")
        client.expect("one\n")
        vm.do("update", "--allow", "none")
        client.send("two\n")
        assert b"two" not in client.read_to_end()
        assert not reaches(vm, on_host)
    assert vm.inspect()["allow"] == []


def test_a_vm_may_be_allowed_to_reach_another(vm):
    server = vm.fork()
    address, port = address_of(server, 7)
    vm.do("update", "--allow", f"{address}:{port}/tcp")
    assert vm.sh(f"echo | nc {address} {port}").split()[1::2] == [server.id, vm.inspect()["ip"]]


@pytest.mark.parametrize("how", WAYS_TO_CLONE)
def test_a_clone_keeps_policy_ports_and_offloads(vm, public, private, how):
    vm.do("update", "--allow", "{}:{}".format(*private.greeter))
    before = vm.inspect()
    clone = vm.clone(how)
    assert reaches(clone, public.greeter) and reaches(clone, private.greeter)
    assert not reaches(clone, private.listen())
    assert ask(published(clone, "7/tcp")).name == clone.id
    for field in ("ip", "ports"):
        assert (clone.inspect()[field] == before[field]) == (clone is vm)
    assert_bulk_data_arrives(clone, public)


def assert_bulk_data_arrives(vm, public, size=4 * MIB):
    """One way at a time, and in large writes, so that the frames which are counted are data."""
    data, returned = os.urandom(size), queue.Queue()

    class Lender(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(data)
            returned.put(self.rfile.read())

    packets = "cat /sys/class/net/eth0/statistics/[rt]x_packets"
    blocks = f"dd bs={size} count=1 iflag=fullblock status=none"
    script = f"{blocks} of=/run/data; {packets} >/run/between; {blocks} if=/run/data"
    rx_before, _ = map(int, vm.sh(packets).split())
    vm.exec("nc", *public.listen(Lender), "-e", "sh", "-c", script)
    assert hashlib.md5(returned.get(timeout=DEADLINE)).digest() == hashlib.md5(data).digest()
    rx_after, tx_before, _, tx_after = map(int, vm.sh(f"cat /run/between; {packets}").split())
    # With no segmentation offload the data would take more frames than this.
    assert max(rx_after - rx_before, tx_after - tx_before) < size // 1500
    assert_kernel_log_is_clean(vm)


def test_a_smaller_mtu_on_the_way_is_discovered(vm):
    with Neighbour("narrow", "203.0.113") as narrow:
        run("ip", "route", "replace", "203.0.113.0/24", "dev", "narrow", "mtu", "lock", "1200")
        address, port = narrow.listen(Echo)
        assert vm.sh(f"head -c 100000 /dev/zero | nc {address} {port} | wc -c") == "100000"


def test_network_none_closes_all_and_can_be_undone(vm, public):
    before = vm.inspect()
    port = published(vm, "7/tcp")
    closed = vm.fork("--network", "none")
    vm.do("update", "--network", "none")
    for each in (vm, closed, closed.fork()):
        assert "unreachable" in each.exec("nc", *public.greeter, status=1).err
        assert (each.inspect()["ip"], each.inspect()["ports"]) == (None, [])
    with pytest.raises(ConnectionRefusedError):
        ask(port)

    for each in (vm, closed):
        each.do("update", "--network", "nat")
        assert reaches(each, public.greeter)
        assert ask(published(each, "7/tcp")).name == each.id
    assert (vm.inspect()["ip"], vm.inspect()["ports"]) == (before["ip"], before["ports"])


def test_a_guest_cannot_spoof_its_address(vm, guest, private):
    """Were one to get out, it would be counted on the host, where nothing has translated it yet."""
    own, others = vm.inspect()["ip"], (guest.inspect()["ip"], "198.51.100.9")
    vm.do("update", "--allow", private.address)
    table = f"""table ip spy {{ chain count {{ type filter hook prerouting priority raw
        ip daddr {private.address} ip saddr {own} counter
        ip daddr {private.address} ip saddr != {own} counter
    }}\n}}"""
    run("nft", "-f", "-", stdin=table.encode())
    try:
        for address in others:
            vm.sh(f"ip address add {address}/32 dev eth0")
            vm.exec("ping", "-c", "1", "-W", "1", "-I", address, private.address, status=1)
        vm.exec("ping", "-c", "1", private.address)
        listing = run("nft", "list", "table", "ip", "spy").out
    finally:
        run("nft", "delete", "table", "ip", "spy")
    assert [part.split()[0] for part in listing.split("packets")[1:]] == ["1", "0"]


def test_the_host_reaches_a_vm_at_its_address_and_its_ports(vm):
    for kind, name in ((socket.SOCK_STREAM, "tcp"), (socket.SOCK_DGRAM, "udp")):
        for address in (address_of(vm, 7), published(vm, f"7/{name}")):
            answer = ask(address, kind)
            assert (answer.name, answer.client) == (vm.id, HOST)
    assert f"7/udp -> 127.0.0.1:{published(vm, '7/udp')[1]}" in vm.do("port").out.splitlines()
    vm.store.refuses("port", vm, "8", saying=["8", "port-forward"])


def test_other_hosts_reach_only_what_is_published_to_them(vm, public):
    child = vm.fork("-p", "0.0.0.0:0:7", "-p", f"{public.gateway}:8007:7", "-p", "8008:7")
    anywhere = child.inspect()["ports"][0]["host"]
    assert ask(("127.0.0.1", anywhere)).name == child.id
    direct = address_of(child, 7)
    public.ip("route", "replace", direct[0], "via", public.gateway)
    with public.inside():
        for port in (anywhere, 8007):
            assert ask((public.gateway, port)).client == public.address
        with pytest.raises(ConnectionRefusedError):
            ask((public.gateway, 8008))
        with pytest.raises(TimeoutError):
            socket.create_connection(direct, timeout=2)


def test_a_udp_client_that_was_early_is_served(vm):
    with connect(("127.0.0.1", 8009), socket.SOCK_DGRAM) as client:
        with pytest.raises(ConnectionRefusedError):
            ask_on(client)
        child = vm.fork("-p", "8009:7/udp")
        assert ask_on(client).name == child.id


def test_a_connection_stays_with_the_parent_and_ends_in_the_child(vm, public):
    address, port = public.listen(Echo)
    vm.detach("sh", "-c", f"nc {address} {port}; echo ended", flags=("--session", "nc", "-i"))
    with connect(published(vm, "7/tcp")) as client:
        assert ask_on(client).count == 1
        wait_for(lambda: vm.do("attach", "nc", stdin=b"one\n").out, "the echo")
        child = vm.fork()
        assert ask_on(client)[:2] == (2, vm.id)
    attached = vm.store.spawn("attach", child, "nc")
    attached.send("two\n")
    assert b"two" not in attached.expect("(?s).*ended")[0]
    attached = vm.store.spawn("attach", vm, "nc")
    attached.send("three\n")
    attached.expect("three")


def test_connections_and_policy_outlive_the_daemon(vm, private):
    vm.do("update", "--allow", private.address)
    before, port = vm.inspect(), published(vm, "7/tcp")
    with connect(port) as client:
        ask_on(client)
        kill(vm.store.daemon_pid())
        assert (ask_on(client).count, ask(port).count) == (2, 3)
        assert vm.inspect() == before
        assert (ask_on(client).count, ask(port).count) == (4, 5)
    assert reaches(vm, private.greeter)
    vm.store.refuses("fork", "-p", f"{port[1]}:7", vm, saying=[port[1], "in use"])


def test_a_stopped_vm_gives_up_its_network_and_gets_it_back(vm):
    before, port = vm.inspect(), published(vm, "7/tcp")
    vm.do("stop")
    assert vm.inspect()["ip"] is None
    vm.do("start")
    vm.exec("counter", "7")
    assert vm.inspect()["ip"] == before["ip"]
    assert ask(port).count == 1


def test_a_fork_hook_can_use_the_network(vm, public):
    hook = "/etc/vmfork/on-fork.d/register"
    script = "#!/bin/sh\nnc {} {} >/run/greeting\n".format(*public.greeter)
    vm.sh(f"mkdir -p $(dirname {hook}); cat >{hook}; chmod +x {hook}", stdin=script.encode())
    assert vm.fork().sh("cat /run/greeting") == public.gateway


def test_a_clone_takes_no_traffic_before_its_identity(vm):
    child = vm.fork("--paused")
    with connect(published(child, "7/udp"), socket.SOCK_DGRAM) as client:
        client.send(b"early")
        child.do("resume")
        assert client.recv(256).split()[1].decode() == child.id


def test_port_forward_reaches_the_guests_loopback_with_no_network(guest):
    vm = guest.fork("--network", "none")
    vm.exec("counter", "7", "127.0.0.1")

    def forward(port):
        match = vm.store.spawn("port-forward", vm, f"0:{port}").expect(r"(\S+):(\d+)\n")
        return match[1].decode(), int(match[2])

    address = forward(7)
    with connect(address) as first, connect(address) as second:
        assert [ask_on(each).count for each in (first, second, first)] == [1, 2, 3]
        first.shutdown(socket.SHUT_WR)
        assert first.makefile().read() == "bye\n"
    with connect(forward(8)) as refused:
        assert refused.recv(1) == b""
    vm.store.refuses("port-forward", vm, f"{address[1]}:7", saying=[address[1], "in use"])
    vm.store.refuses("port-forward", vm, "0:7/udp", saying=["TCP"])


def dns_answer(query, address="198.51.100.53"):
    """Every name has that address, and no other record."""
    question = query[12 : query.index(0, 12) + 5]
    is_a = question[-4:-2] == b"\0\1"
    record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address)
    return query[:2] + struct.pack(">5H", 0x8180, 1, is_a, 0, 0) + question + record * is_a


class DnsOverUdp(socketserver.DatagramRequestHandler):
    def handle(self):
        # As systemd-resolved does.
        if self.client_address[0].startswith("127."):
            self.wfile.write(dns_answer(self.rfile.read()))


class DnsOverTcp(socketserver.StreamRequestHandler):
    def handle(self):
        answer = dns_answer(self.rfile.read(int.from_bytes(self.rfile.read(2), "big")))
        self.wfile.write(len(answer).to_bytes(2, "big") + answer)


def test_dns_follows_a_resolver_on_the_hosts_loopback(guest, scratch):
    (scratch / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    with contextlib.ExitStack() as stack:
        run("mount", "--bind", scratch / "resolv.conf", "/etc/resolv.conf")
        stack.callback(run, "umount", "/etc/resolv.conf")
        assert "SERVFAIL" in guest.exec("nslookup", "name.example", status=1).out

        stack.enter_context(serving(socketserver.UDPServer(("127.0.0.53", 53), DnsOverUdp)))
        stack.enter_context(serving(socketserver.TCPServer(("127.0.0.53", 53), DnsOverTcp)))
        child = guest.fork()
        kill(guest.store.daemon_pid())
        for vm in (guest, child):
            assert "198.51.100.53" in vm.exec("nslookup", "name.example").out

        query = b"id\1\0\0\1\0\0\0\0\0\0\4name\0\0\1\0\1"
        reply = child.exec("nc", "192.0.0.1", "53", stdin=len(query).to_bytes(2, "big") + query)
        assert reply.stdout[2:] == dns_answer(query)


@pytest.mark.weight(6)
def test_children_of_a_web_server_each_answer_with_their_own_state(guest, public):
    parent = guest.fork("-p", "0:80")
    parent.sh("mkdir /run/www; echo parent >/run/www/index.html; httpd -h /run/www")
    children = parent.fork_many(20 if LONG else 6)

    def check(child):
        assert reaches(child, public.greeter) == public.gateway
        child.sh("hostname >>/run/www/index.html")
        return run("curl", "-sS", "http://{}:{}/".format(*published(child, 80))).out.split()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(check, children)) == [["parent", child.id] for child in children]


@pytest.mark.weight(3)
def test_names_open_their_public_addresses_alone(vm, scratch, public, private):
    addresses = {b"open": public.address, b"inner": private.address, b"host": public.gateway}
    asked = []

    class Resolver(socketserver.DatagramRequestHandler):
        def handle(self):
            query = self.rfile.read()
            asked.append(query[13 : 13 + query[12]])
            self.wfile.write(dns_answer(query, addresses.get(asked[-1], public.address)))

    port, other_port = public.greeter[1], public.listen()[1]
    (scratch / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    with contextlib.ExitStack() as stack:
        run("mount", "--bind", scratch / "resolv.conf", "/etc/resolv.conf")
        stack.callback(run, "umount", "/etc/resolv.conf")
        stack.enter_context(serving(socketserver.UDPServer(("127.0.0.53", 53), Resolver)))
        _, on_host = stack.enter_context(listen("0.0.0.0"))
        names = (f"--allow=Open.Example:{port}", "--allow=*.wild.example")
        vm.do("update", "--network", "restricted", *names)

        assert not reaches(vm, public.greeter)
        assert reaches(vm, ("open.example", port)) and not reaches(vm, (public.address, other_port))
        assert not reaches(vm, ("inner.wild.example", private.greeter[1]))
        assert not reaches(vm, ("host.wild.example", on_host))
        for name in ("secret.example", "wild.example", "notwild.example"):
            vm.exec("nslookup", name, status=1)
        assert set(asked) == set(addresses)

    # What a guest has looked up stays open, for as long as its name is allowed.
    child = vm.fork()
    kill(vm.store.daemon_pid())
    assert reaches(child, public.greeter) and reaches(vm, public.greeter)
    vm.do("update", "--allow", "other.example", "--allow", "public:192.168.0.0/16")
    assert not reaches(vm, public.greeter) and not reaches(vm, private.greeter)
