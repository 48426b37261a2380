"""Linux services that hibernate, and wake for their clients."""

import http.client
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from checks import (
    CLOCK_TOLERANCE,
    LOADS,
    assert_clock_is_right,
    assert_kernel_log_is_clean,
    assert_loads_go_on,
    start_loads,
)
from clients import DEADLINE
from harness import LONG, MIB, run, wait_for
from networks import address_of, ask, ask_on, connect, host_state, published

GUEST_OPTIONS = ("-p", "0:7", "-p", "0:7/udp", "--allow-fork", "1")

WEB_SERVER = """
import http.server, itertools
counter = itertools.count(1)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % next(counter))
    def log_message(self, *_): pass
server = http.server.HTTPServer(("", 80), Handler)
open("/run/ready", "w")
server.serve_forever(None)
"""


@pytest.fixture
def vm(guest):
    vm = guest.fork()
    vm.exec("counter", "7")
    return vm


def wait_until_hibernated(vm):
    wait_for(lambda: vm.call("vm.inspect")["state"] == "hibernated", f"{vm} to hibernate")


@pytest.mark.parametrize("ram", ["own", "borrowed"])
def test_the_waking_packet_is_delivered_after_the_clock_is_set(vm, ram):
    vm.do("update", "--ram", ram)
    vm.sh("date -s 2001-01-01")
    for count, address in enumerate((published(vm, "7/udp"), address_of(vm, 7)), 1):
        vm.do("hibernate")
        before = time.time()
        answer = ask(address, socket.SOCK_DGRAM)
        assert answer.count == count
        assert answer.time > before - CLOCK_TOLERANCE


def test_exec_and_cp_wake_it_and_it_is_no_clone(vm, scratch):
    hook = "/etc/vmfork/on-fork.d/mark"
    vm.sh(f"mkdir -p $(dirname {hook}); printf '#!/bin/sh\\ntouch /run/hooked' >{hook}")
    vm.sh(f"chmod +x {hook}")
    vm.detach("sh", flags=("--session", "sh", "-i"))
    client = vm.spawn("echo ready; read line; echo lived >/run/fate")
    client.expect("ready\n")

    vm.do("hibernate")
    assert client.wait() == 125
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda n: vm.sh(f"echo {n}"), range(20))) == [*map(str, range(20))]
    vm.wait_until("[ -s /run/fate ]")
    vm.do("hibernate")
    vm.store.vmctl("cp", f"{vm}:/run/fate", scratch)
    assert (scratch / "fate").read_text() == "lived\n"
    vm.do("hibernate")
    assert vm.do("attach", "sh", stdin=b"ls /run/hooked || vmfork\n").out == "0"
    assert_clock_is_right(vm)

    vm.do("hibernate")
    child = vm.fork()
    assert (child.sh("ls /run/hooked; hostname").split()[1], vm.state) == (child.id, "hibernated")


def test_a_paused_clone_takes_its_identity_when_it_wakes(vm):
    child = vm.fork("--paused")
    child.do("hibernate")
    assert child.sh("hostname") == child.id


@pytest.mark.timeout(3600 if LONG else 600)
@pytest.mark.weight(5)
@pytest.mark.parametrize("ram", ["own", "borrowed"])
def test_loads_resume_unprompted(store, busybox, ram):
    vm = store.boot(busybox, "--ram", ram, "--cpus", "2")
    start_loads(vm, *LOADS)
    vm.detach("sh", "-c", "while :; do echo flood; done >/dev/console")
    log = vm.directory / "log"
    for _ in range(20 if LONG else 2):
        vm.do("hibernate")
        size = log.stat().st_size
        vm.do("wake")
        wait_for(lambda: log.stat().st_size > size + 1000, "the flood to go on")  # noqa: B023
        assert_loads_go_on(vm, *LOADS)
    assert_kernel_log_is_clean(vm)


def test_an_upload_goes_on_through_hibernations(vm):
    size = 16 * MIB

    def upload(client):
        client.sendall(bytes(size))
        client.shutdown(socket.SHUT_WR)
        return client.makefile().read().strip()

    vm.detach("nc", "-l", "-p", "9", "-e", "wc", "-c")
    vm.wait_until("netstat -ltn | grep -q ':9 '")
    with connect(address_of(vm, 9)) as client, ThreadPoolExecutor() as pool:
        uploaded = pool.submit(upload, client)
        for _ in range(5):
            vm.do("hibernate")
        assert uploaded.result() == str(size)


def test_an_attached_exec_and_packets_keep_it_awake(vm):
    client = vm.spawn("echo ready; cat")
    client.expect("ready\n")
    pid, address = vm.pid, published(vm, "7/udp")
    vm.do("update", "--idle-timeout", "2s")
    time.sleep(4)
    client.finish()
    for _ in range(20):
        ask(address, socket.SOCK_DGRAM)
        time.sleep(0.2)
    assert vm.pid == pid
    wait_until_hibernated(vm)


@pytest.mark.weight(6)
def test_sleepers_stay_asleep(vm):
    children = vm.fork_many(20 if LONG else 2, "--idle-timeout", "1s")
    for child in children:
        ask(published(child, "7/tcp"))
    for child in children:
        wait_until_hibernated(child)
    records = [(child.directory / "state").stat().st_mtime_ns for child in children]
    time.sleep(60 if LONG else 10)
    assert [(child.directory / "state").stat().st_mtime_ns for child in children] == records
    assert [ask(published(child, "7/tcp"))[:2] for child in children] == [
        (2, child.id) for child in children
    ]


@pytest.mark.weight(2)
def test_after_a_reboot_of_the_host_its_ports_wake_it(store, busybox):
    vm = store.boot(busybox, "-p", "0:7")
    vm.exec("counter", "7")
    address, ip = published(vm, 7), vm.inspect()["ip"]
    with connect(address) as client:
        assert ask_on(client).count == 1
        tables = set(run("nft", "list", "tables").out.splitlines())
        store.vmctl("daemon", "stop", "--hibernate")
        assert not store.processes()
        store.vmctl("daemon", "start")
        assert ask_on(client).count == 2

    store.vmctl("daemon", "stop", "--hibernate")
    for table in tables:
        if ip in run("nft", f"list {table}").out:
            run("nft", f"delete {table}")
    run("conntrack", "-F")
    wait_for(lambda: f"{ip} " not in host_state()["routes"], "its link to go")
    store.vmctl("daemon", "start")
    assert ask(address).count == 3
    assert vm.inspect()["ip"] == ip


@pytest.mark.weight(12)
def test_a_web_server_hibernates_by_itself_and_no_request_fails(store, debian):
    vm = store.boot(debian, "-p", "0:80", memory="256M")
    vm.detach("python3", "-c", WEB_SERVER)
    vm.wait_until("[ -e /run/ready ]")
    vm.do("update", "--idle-timeout", "500ms")
    address = published(vm, 80)
    for count in ("1", "2"):
        wait_until_hibernated(vm)
        assert not store.processes(["vmfork-vmm"])
        assert run("curl", "-sS", "http://{}:{}/".format(*address)).out == count

    done = threading.Event()

    def get_until_done(pause):
        counts = []
        while not done.wait(pause):
            client = http.client.HTTPConnection(*address, timeout=DEADLINE)
            client.request("GET", "/")
            counts.append(int(client.getresponse().read()))
            client.close()
        return counts

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(get_until_done, pause) for pause in (0.05, 0.3, 0.7)]
        try:
            for _ in range(100 if LONG else 10):
                vm.call("vm.hibernate")
                wait_for(lambda: vm.pid or any(c.done() for c in clients), "a client to wake it")
        finally:
            done.set()
        counts = sorted(count for client in clients for count in client.result())
    assert counts == list(range(3, 3 + len(counts)))


@pytest.mark.weight(5)
def test_a_redis_connection_survives_hibernation_and_a_fork(store, debian):
    vm = store.boot(debian, "-p", "0:6379", memory="256M")
    vm.detach("redis-server", "--protected-mode", "no", "--save", "")
    vm.wait_until("redis-cli ping")

    def increment(client):
        client.sendall(b"INCR n\r\n")
        return int(client.recv(64)[1:])

    with connect(published(vm, 6379)) as client:
        assert increment(client) == 1
        vm.do("hibernate")
        assert increment(client) == 2
        child = vm.fork()
        assert [increment(client), increment(client)] == [3, 4]
    with connect(published(child, 6379)) as client:
        assert increment(client) == 3
