"""guest/python/interpreter.py, with and without ipykernel. It runs on the lab itself."""

import contextlib
import http.client
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from clients import DEADLINE
from harness import ROOT, read_proc, run
from images import free_port

pytestmark = pytest.mark.probe

SOURCE = (ROOT / "guest/python/interpreter.py").read_text()
IDENTITY = Path("/run/vmfork/identity")


class Server:
    def __init__(self, port):
        self.port = port

    def open(self, path, **body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)
        connection.request("POST", path, json.dumps(body))
        return connection.getresponse()

    def run(self, code, **more):
        """Returns the last line of each type, with all the text of that type."""
        found = {}
        with self.open("/execute", code=code, **more) as reply:
            for line in map(json.loads, reply):
                before = found.get(line["type"], {}).get("text", "")
                found[line["type"]] = line | {"text": before + line.get("text", "")}
        return found

    def prints(self, code, **more):
        found = self.run(code, **more)
        assert found["end"]["exit_code"] == 0, found
        return found["stdout"]["text"].strip()

    def begin(self, code):
        reply = self.open("/execute", code=f"print('begun', flush=True); {code}")
        while b"begun" not in reply.readline():
            pass
        return reply


@contextlib.contextmanager
def serving(python, scratch):
    port, source = free_port(), SOURCE.replace("GRACE_S = 10", "GRACE_S = 2")
    run(python, "-c", source, port, "import os, time; greeting = 'warm'", env={"HOME": scratch})
    try:
        yield Server(port)
    finally:
        for process in Path("/proc").glob("[0-9]*"):
            if f"\0{port}\0" in read_proc(process / "cmdline"):
                os.killpg(int(process.name), signal.SIGKILL)


@pytest.fixture
def jupyter(clients, scratch):
    with serving(clients / "python/bin/python", scratch) as server:
        yield server


@pytest.fixture(params=["ipykernel", "loop"])
def server(request, clients, scratch):
    python = clients / "python/bin/python" if request.param == "ipykernel" else sys.executable
    with serving(python, scratch) as server:
        yield server


def test_a_result_belongs_to_its_own_call(server):
    server.begin("time.sleep(4); 1 / 0").close()
    found = server.run("print('fine')")
    assert (found["stdout"]["text"], "error" in found) == ("fine\n", False)
    with ThreadPoolExecutor(8) as threads:
        codes = [f"print({n}); time.sleep(0.01); print({n})" for n in range(8)]
        assert list(threads.map(server.prints, codes)) == [f"{n}\n{n}" for n in range(8)]


def test_code_is_interrupted_and_keeps_its_variables(server):
    with server.begin("n = 1; time.sleep(1000)") as reply:
        assert json.load(server.open("/interrupt")) == {"was_running": True}
        assert b"KeyboardInterrupt" in reply.read()
    end = server.run("time.sleep(1000)", timeout_ms=200)["end"]
    assert (end["timed_out"], end["state_lost"], end["exit_code"]) == (True, False, 1)
    error = server.run("raise ValueError('why')")["error"]
    assert (error["name"], error["value"]) == ("ValueError", "why")
    assert "\x1b" not in error["traceback"]
    assert server.prints("print(n, os.environ['A'])", env_vars={"A": "b"}) == "1 b"
    assert server.prints("print(os.environ.get('A'))") == "None"


def test_an_interrupt_ends_a_blocking_call_that_its_signal_missed(server):
    # The C handler runs in another thread. As when it runs just before the call, there is no EINTR.
    code = """import signal, threading
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
time.sleep(1000)"""
    found = server.run(code, timeout_ms=1000)
    assert (found["error"]["name"], found["end"]["state_lost"]) == ("KeyboardInterrupt", False)


def test_an_interrupt_before_ipykernel_runs_the_code_is_no_success(jupyter):
    jupyter.run("""
kernel = get_ipython().kernel
def hesitate(**_):
    del kernel.do_execute
    print('begun', flush=True)
    time.sleep(1000)
kernel.do_execute = hesitate
""")
    with jupyter.begin("n = 1") as reply:
        jupyter.open("/interrupt").close()
        *_, error, end = map(json.loads, reply)
    assert (error.get("name"), end["exit_code"]) == ("KeyboardInterrupt", 1)
    assert jupyter.prints("print('n' in dir())") == "False"


@pytest.mark.parametrize(("code", "status"), [("sum(range(10**12))", 1), ("os._exit(3)", 3)])
def test_a_lost_interpreter_is_reported_and_its_preamble_runs_again(server, code, status):
    server.run("n = 1")
    end = server.run(code, timeout_ms=1000)["end"]
    assert (end["state_lost"], end["exit_code"]) == (True, status)
    found = server.run("print(greeting, 'n' in dir())")
    assert (found["stdout"]["text"], found["end"]["state_lost"]) == ("warm False\n", False)


def test_ipykernel_gives_values_and_awaits(jupyter):
    assert jupyter.run("import asyncio; await asyncio.sleep(0, 42)")["result"]["text"] == "42"
    shown = jupyter.run("from IPython.display import HTML; display(HTML('<b>'))")["result"]
    assert (shown["html"], shown["is_main_result"]) == ("<b>", False)


def test_a_call_follows_a_slow_reply_of_ipykernel(jupyter):
    jupyter.prints("""
import types
manager = get_ipython().kernel.shell_channel_thread.manager
send = manager._shell_socket.send_multipart
def send_late(message):
    time.sleep(0.3)
    send(message)
manager._shell_socket = types.SimpleNamespace(send_multipart=send_late)
print()
""")
    for value in "abc":
        assert jupyter.prints("print(os.environ['A'])", env_vars={"A": value}) == value


def test_a_new_identity_brings_new_random_streams(jupyter):
    seed = "import random, numpy.random as r; random.seed(1); r.seed(1); own = r.default_rng(1)"
    draw = "print(random.random(), r.random(), own.random())"

    def draws(identity):
        jupyter.run(seed)
        IDENTITY.write_text(identity)
        return jupyter.prints(draw).split()

    IDENTITY.parent.mkdir(exist_ok=True)
    first, seeded, again = draws("parent"), draws("parent"), draws("parent")
    assert seeded == again
    assert len({*first, *seeded, *draws("child")}) == 9
    jupyter.run("os.environ['VMFORK_KEEP_SEED'] = '1'")
    assert draws("grandchild") == seeded


def test_a_preamble_that_fails_is_reported(scratch):
    failed = run(sys.executable, "-c", SOURCE, free_port(), "import absent", status=1)
    assert "No module named 'absent'" in failed.err
