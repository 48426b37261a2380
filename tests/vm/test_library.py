"""libvmfork inside other programs, and the examples."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import Client
from harness import ROOT, kill, program, run, wait_for
from networks import ask_on, connect

CLIENTS = 30


@pytest.mark.probe
@pytest.mark.parametrize("name, option", [("libvmfork.so", "-D"), ("libvmfork.a", "-g")])
def test_it_exports_what_the_header_declares_and_no_more(installed, name, option):
    listed = run("nm", option, "--defined-only", installed / "prefix/lib" / name).out
    exported = set(re.findall(r"^\w+ [^A] (\w+)", listed, re.MULTILINE))
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "include/vmfork.h").read_text(), flags=re.DOTALL)
    assert exported == set(re.findall(r"\b(vmfork_\w+)\(", header))


@pytest.mark.probe
def test_it_imports_nothing_that_would_disturb_a_process(installed):
    listed = run("nm", "-D", "--undefined-only", installed / "prefix/lib/libvmfork.so").out
    imported = {re.sub(r"^__|_chk$", "", name) for name in re.findall(r"U (\w+)", listed)}
    forbidden = "pthread_create clone fork signal sigaction sigprocmask pthread_sigmask exit _exit"
    forbidden += " abort printf fprintf puts fputs stdout stderr chdir umask setenv setlocale"
    assert "epoll_wait" in imported
    assert imported.isdisjoint(forbidden.split())


@pytest.mark.probe
@pytest.mark.weight(2)
def test_it_starts_no_thread_handles_no_signal_and_leaks_nothing(store):
    result = run("test-manners", program("vmfork-probe"), env=store.env, deadline=400)
    assert (result.out, result.err) == ("", "")


@pytest.mark.weight(2)
def test_a_caller_runs_a_command_lists_vms_and_takes_its_own_with_it(store, busybox):
    caller = store.clients.enter_context(Client(["test-caller", busybox], store.env))
    caller.expect("3 600000 problem\nparent,child,free,")
    caller.process.kill()
    wait_for(lambda: [vm["name"] for vm in store.json("ps", "-a")] == ["free"], "its VMs to go")


@pytest.mark.weight(20)
@pytest.mark.timeout(1200)
def test_the_fork_server_gives_each_client_a_fork_through_a_restart(store, busybox):
    warm = store.boot(busybox, "--network", "none")
    warm.sh("counter 7 127.0.0.1; echo | nc 127.0.0.1 7")
    server = store.clients.enter_context(Client(["example-fork-server", 0, warm, 7], store.env))
    address = ("127.0.0.1", int(server.expect(r":(\d+)\n")[1]))

    def converse(client):
        client.settimeout(900)
        return [ask_on(client) for _ in range(2)]

    early = store.clients.enter_context(connect(address))
    assert ask_on(early).count == 2
    clients = [store.clients.enter_context(connect(address)) for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        talks = pool.map(converse, clients)
        wait_for(lambda: len(store.ids()) > 4, "some of the forks")
        kill(store.daemon_pid())
        assert ask_on(early).count == 3
        store.vmctl("daemon", "start")
        talks = list(talks)

    assert [[answer.count for answer in talk] for talk in talks] == [[2, 3]] * CLIENTS
    assert len({talk[0].name for talk in talks}) == CLIENTS
    assert len(store.ids()) == CLIENTS + 2

    early.shutdown(socket.SHUT_WR)
    assert early.makefile().read() == "bye\n"
    for client in clients:
        client.close()
    # The sanitizers would make its status another.
    server.process.terminate()
    server.finish()
    assert store.ids() == [warm.id]
