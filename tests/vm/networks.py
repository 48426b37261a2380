"""Hosts in namespaces of the lab's own, and clients of the guests' `counter`."""

import contextlib
import ctypes
import os
import re
import socket
import socketserver
import threading
from collections import namedtuple

from clients import DEADLINE
from harness import run, wait_for

CLONE_NEWNET = 0x40000000
HOST = "10.213.0.1"
Answer = namedtuple("Answer", "count name time client")


def address_of(vm, port):
    return vm.inspect()["ip"], port


def published(vm, port):
    address, _, number = vm.do("port", port).out.partition(":")
    return address, int(number)


def connect(address, kind=socket.SOCK_STREAM):
    client = socket.socket(socket.AF_INET, kind)
    try:
        client.settimeout(DEADLINE)
        client.connect(address)
    except OSError:
        client.close()
        raise
    return client


def ask_on(client):
    client.sendall(b"\n")
    count, name, time, peer = client.recv(256).decode().split()
    return Answer(int(count), name, int(time), peer)


def ask(address, kind=socket.SOCK_STREAM):
    """Over UDP the question is sent once, so a packet that is dropped fails the test."""
    with connect(address, kind) as client:
        return ask_on(client)


def reaches(vm, address):
    """What a greeter said to the guest, or "" if the guest was refused."""
    result = vm.exec("nc", *address, status=None)
    print(result.err)
    assert result.out or "connect" in result.err, f"neither greeted nor refused: {result.err}"
    return result.out


@contextlib.contextmanager
def serving(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()


class Greeter(socketserver.StreamRequestHandler):
    """Tells a client its address."""

    def handle(self):
        self.wfile.write(f"{self.client_address[0]}\n".encode())


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            while data := self.rfile.read1():
                self.wfile.write(data)


def listen(address, handler=Greeter):
    return serving(socketserver.ThreadingTCPServer((address, 0), handler))


class Neighbour(contextlib.ExitStack):
    """A host at NETWORK.2, on a cable to the lab's NETWORK.1. It has no route to anything else."""

    def __init__(self, name, network):
        super().__init__()
        self.name, self.gateway, self.address = name, f"{network}.1", f"{network}.2"
        run("ip", "netns", "add", name)
        self.callback(run, "ip", "netns", "delete", name)
        run("ip", "link", "add", name, "type", "veth", "peer", "cable", "netns", name)
        self.callback(run, "ip", "link", "delete", name)
        run("ip", "address", "add", f"{self.gateway}/24", "dev", name)
        run("ip", "link", "set", name, "up")
        self.ip("address", "add", f"{self.address}/24", "dev", "cable")
        self.ip("link", "set", "cable", "up")

    def ip(self, *words):
        run("ip", "-n", self.name, *words)

    @contextlib.contextmanager
    def inside(self):
        """The sockets that this thread makes meanwhile are the neighbour's."""
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.name}") as there:
            assert setns(there.fileno(), CLONE_NEWNET) == 0
            try:
                yield
            finally:
                assert setns(home.fileno(), CLONE_NEWNET) == 0

    def listen(self, handler=Greeter):
        with self.inside():
            return self.enter_context(listen(self.address, handler))


@contextlib.contextmanager
def another_host():
    """This thread, and what it starts, get a network namespace with nothing in it."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


def ruleset():
    return run("nft", "list", "ruleset").out


def table_of(rules):
    """The first store's table in a ruleset."""
    return re.search(r"table (ip vmfork-\w+)", rules)[1]


def host_state():
    """All that VMs' networks add to the lab."""
    assert os.environ.get("VMFORK_LAB"), "network tests run only under tools/lab"
    flows = run("conntrack", "-L").out.splitlines()
    return {
        "links": sorted(name for _, name in socket.if_nameindex()),
        "routes": run("ip", "-4", "route").out,
        "rules": ruleset(),
        "flows": [flow for flow in flows if "=10.213." in flow],
    }


def wait_until_host_is(state):
    try:
        wait_for(lambda: host_state() == state, "the host to be as it was", 30)
    finally:
        assert host_state() == state
