"""Networks of a daemon that is not root. test_compose has such a user's stack."""

import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import MIB, kill, program, read_proc, run, wait_for
from networks import HOST, Neighbour, ask, ask_on, connect, host_state, listen, published
from probe import start_probe
from users import USER, device_of_mode

pytestmark = pytest.mark.usefixtures("user")


def pastas_of(store):
    threads = Path(f"/proc/{store.daemon_pid()}/task").iterdir()
    children = " ".join(read_proc(thread / "children") for thread in threads).split()
    return [int(pid) for pid in children if read_proc(f"/proc/{pid}/comm").startswith("pas")]


def reaches(vm, address):
    """Keeps its side open: Debian 12's pasta loses one of two closes that cross."""
    script = "[ -p /run/open ] || mkfifo /run/open; nc {} {} <>/run/open".format(*address)
    result = vm.exec("sh", "-c", script, status=None)
    assert result.out or "connect" in result.err, f"neither greeted nor refused: {result.err}"
    return result.out


def readable(path, scratch):
    run("cp", "--reflink=auto", path, scratch)
    (scratch / path.name).chmod(0o644)
    return scratch / path.name


@pytest.fixture
def probe_kernel(scratch):
    return ("--kernel", readable(program("vmfork-probe"), scratch))


@pytest.mark.weight(4)
def test_policy_holds_and_comes_back_with_the_daemon(store, scratch, busybox, clean_host):
    vm = store.boot(readable(busybox, scratch))
    assert host_state() == clean_host
    # Both of the host's addresses are newer than pasta.
    with (
        Neighbour("public", "198.51.100") as public,
        Neighbour("private", "192.168.77") as private,
        listen("0.0.0.0") as (_, port),
        listen("127.0.0.1") as (_, on_loopback),
    ):
        outside, nearby = public.listen(), private.listen()
        assert reaches(vm, outside) == public.gateway
        for address in (nearby, (HOST, port), (public.gateway, port)):
            assert reaches(vm, address) == "", address

        child = vm.fork("--allow", "0.0.0.0/0")
        assert all(reaches(child, each) for each in (nearby, (HOST, port), (private.gateway, port)))
        # Debian 12's pasta does not pass a refusal on.
        assert child.exec("nc", "-w", 3, HOST, on_loopback, status=1).out == ""
        vm.do("update", "--network", "restricted")

        (pasta,) = pastas_of(store)
        kill(store.daemon_pid())
        wait_for(lambda: not read_proc(f"/proc/{pasta}/cmdline"), "pasta to end with the daemon")
        assert reaches(child, outside) and not reaches(vm, outside)

        kill(*pastas_of(store))
        wait_for(lambda: store.doctor_check("pasta")["status"] == "ok", "another pasta")
        wait_for(lambda: pastas_of(store), "another pasta")
        assert reaches(child, outside)


@pytest.mark.weight(4)
def test_ports_lead_to_the_guest_through_all_its_changes(store, scratch, busybox):
    options = ("--name", "web", "-p", "7", "-p", "0.0.0.0:0:7/udp", "-p", "8")
    vm = store.boot(readable(busybox, scratch), *options)
    tcp, echo = published(vm, "7/tcp"), published(vm, 8)
    udp = ("127.0.0.9", published(vm, "7/udp")[1])
    with pytest.raises(ConnectionResetError):
        ask(tcp)
    vm.exec("counter", "7")
    assert ask(tcp).client == ask(udp, socket.SOCK_DGRAM).client == HOST
    with connect(tcp) as client:
        client.shutdown(socket.SHUT_WR)
        assert (client.recv(9), client.recv(9)) == (b"bye\n", b"")

    # More than the sockets hold, while another client reads nothing.
    vm.detach("nc", "-ll", "-p", "8", "-e", "cat")
    vm.wait_until("nc 127.0.0.1 8 </dev/null")
    data = os.urandom(8 * MIB)
    with connect(echo) as stalled, connect(echo) as client, ThreadPoolExecutor() as pool:
        stalled.setblocking(False)
        with pytest.raises(BlockingIOError):
            while True:
                stalled.send(data)
        pool.submit(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
        with client.makefile("rb") as answer:
            assert hashlib.sha256(answer.read()).digest() == hashlib.sha256(data).digest()

    child = vm.fork("--name", "try")
    assert ask(published(child, "7/tcp")).name == "try"
    vm.do("hibernate")
    assert ask(tcp).name == "web"
    kill(store.daemon_pid())
    store.vmctl("ps")
    with connect(tcp) as client:
        assert ask_on(client).name == "web"
        child.do("promote")
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    assert ask(tcp).name == ask(udp, socket.SOCK_DGRAM).name == "try"
    child.remove()
    socket.create_server(tcp).close()


@pytest.mark.probe
def test_a_full_subnet_is_taken_back_whole(store, probe_kernel):
    store.env["VMFORK_SUBNET"] = "10.214.0.0/29"
    parent = start_probe(store, *probe_kernel, "-p", "80")
    vms = [parent, *parent.fork_many(4)]
    before = [vm.inspect() for vm in vms]
    for _ in range(5):
        kill(store.daemon_pid())
        assert [vm.inspect() for vm in vms] == before


@pytest.mark.probe
def test_a_long_allow_list_fits(store, probe_kernel):
    allowed = [f"10.0.{number}.0/24:80" for number in range(256)]
    vm = start_probe(store, *probe_kernel, *(f"--allow={each}" for each in allowed))
    assert vm.inspect()["allow"] == allowed


@pytest.mark.probe
def test_what_is_missing_is_named(store, scratch, probe_kernel):
    command = ("run", "-d", "--no-agent", *probe_kernel, "-m", "64M", "--network", "nat")
    store.env["PATH"] = store.env["PATH"].split(":")[0]
    assert "package passt" in store.vmctl(*command).err
    assert "package passt" in store.doctor_check("pasta")["detail"]
    assert os.stat(f"/proc/{store.daemon_pid()}").st_uid == USER

    store.refuses(*command, "-p", "80:80", saying=["ip_unprivileged_port_start"])
    store.clear()
    store.vmctl("daemon", "stop")
    with device_of_mode("/dev/net/tun", 0o600):
        store.refuses(*command, saying=["/dev/net/tun", "0666"])
