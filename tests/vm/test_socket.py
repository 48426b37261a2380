"""The JSON-RPC socket, as docs/socket.md describes it."""

import contextlib
import json
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import Connection
from harness import MIB, program, run, wait_for
from probe import Probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.2)]


@pytest.fixture
def connection(store):
    store.vmctl("daemon", "start")
    return store.connect()


def probe_params(**more):
    return {"no_agent": True, "kernel": str(program("vmfork-probe")), "memory": 32 * MIB, **more}


def test_socat_is_enough_for_a_whole_lifecycle(store):
    path = json.loads(store.vmctl("doctor", "--json", status=None).stdout)["socket"]
    calls = [
        ("vm.run", probe_params(name="web"), "running"),
        ("vm.pause", {"vm": "web"}, "paused"),
        ("vm.resume", {"vm": "web"}, "running"),
        ("vm.fork", {"vm": "web", "name": "kid", "paused": True}, None),
        ("vm.inspect", {"vm": "kid"}, "paused"),
        ("vm.snapshot", {"vm": "web", "name": "point"}, None),
        ("vm.rollback", {"vm": "web", "snapshot": "point"}, "running"),
        ("vm.stop", {"vm": "web"}, "stopped"),
        ("vm.wait", {"vm": "web"}, "stopped"),
        ("vm.start", {"vm": "web"}, "running"),
        ("vm.remove", {"vm": "web", "force": True}, None),
        ("vm.remove", {"vm": "kid", "force": True}, None),
        ("snapshot.remove", {"name": "point"}, None),
    ]
    lines = "".join(
        json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"
        for number, (method, params, _) in enumerate(calls)
    )
    assert path == str(store.socket)
    with store.unchanged():
        output = run("socat", "-t", 100, "-", f"UNIX-CONNECT:{path}", stdin=lines.encode()).out
        replies = [json.loads(line) for line in output.split("\n")]
        assert [reply.get("error") for reply in replies] == [None] * len(calls)
    assert [reply["id"] for reply in replies] == list(range(len(calls)))
    assert [reply["result"].get("state") for reply in replies] == [state for *_, state in calls]


@pytest.mark.parametrize("id", [0, 2**53, "text"])
def test_a_reply_carries_its_requests_id(connection, id):
    connection.send("version", id=id)
    reply = connection.receive()
    assert (reply["jsonrpc"], reply["id"], reply["result"]["api"]) == ("2.0", id, 1)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (b'{"jsonrpc": "2.0", "id": 1, "method"', -32700),
        (b"hello", -32700),
        (b'"\xff\xfe"', -32700),
        (b"{\0}", -32700),
        (b"[" * 100_000, -32700),
        (b"{}", -32600),
        (b'[{"jsonrpc": "2.0", "id": 1, "method": "version"}]', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": 7}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "vm.frok"}', -32601),
    ],
    ids=lambda value: ascii(value[:50]) if isinstance(value, bytes) else None,
)
def test_a_malformed_request_gets_one_error_and_the_next_is_served(connection, line, code):
    connection.socket.sendall(line + b"\n")
    error = connection.receive()["error"]
    assert error["code"] == code
    assert error["message"]
    assert connection.call("version")["api"] == 1


def test_a_request_may_arrive_in_pieces_after_blank_lines_and_end_in_crlf(store, connection):
    connection.socket.sendall(b'\r\n\n{"jsonrpc": "2.0", "id": 1, ')
    assert store.call("version")["api"] == 1
    connection.socket.sendall(b'"method": "version"}\r\n')
    assert connection.receive()["result"]["api"] == 1


def test_a_request_past_the_limit_is_refused_without_waiting_for_its_end(store, connection):
    with contextlib.suppress(ConnectionError):
        connection.socket.sendall(b"x" * (5 * MIB))
    assert "4 MiB" in connection.receive()["error"]["message"]
    assert store.call("version")["api"] == 1


@pytest.mark.parametrize(
    "params",
    [
        {"colour": "green"},
        {"memory": "64M"},
        {"memory": -1},
        {"memory": 2**62},
        {"cpus": 1.5},
        {"cpus": 2**32 + 1},
        {"name": 7},
        {"kernel": "relative/path"},
        {"env": "A=1"},
        {"env": [1]},
        {"labels": {"tier": 1}},
        {"ram": "rented"},
        {"idempotency_key": "k" * 257},
    ],
    ids=lambda params: str(params)[:30],
)
def test_a_bad_parameter_is_named(store, connection, params):
    with store.unchanged():
        error = connection.error("vm.run", **probe_params(**params))
    assert error["code"] == -32602
    assert next(iter(params)) in error["message"]


def test_a_null_parameter_counts_as_absent(connection):
    assert connection.call("vm.run", **probe_params(cpus=None, name=None))["cpus"] == 1
    assert connection.error("vm.inspect", vm=None)["code"] == -32602


def test_error_codes_are_stable(probe, connection):
    assert connection.error("vm.inspect", vm="absent")["code"] == 1
    assert connection.error("snapshot.remove", name="absent")["code"] == 1
    assert connection.error("vm.run", **probe_params(name="first"))["code"] == 2
    assert connection.error("vm.remove", vm="first")["code"] == 3


@pytest.mark.parametrize(
    ("method", "params", "identity"),
    [
        ("vm.run", probe_params, "id"),
        ("vm.fork", lambda: {"vm": "first", "count": 2, "name": "web"}, "children"),
        ("vm.snapshot", lambda: {"vm": "first", "name": "point"}, "created"),
    ],
    ids=["run", "fork", "snapshot"],
)
def test_calls_with_one_key_make_one_thing_even_across_daemons(
    store, probe, method, params, identity
):
    def call(_=None):
        return store.call(method, **params(), idempotency_key="a key / any text")[identity]

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(call, range(3))
    assert others == [first, first]
    with store.unchanged():
        assert call() == first
        store.vmctl("daemon", "stop")
        store.vmctl("daemon", "start")
        assert call() == first


def test_a_key_is_free_after_a_failure_or_a_removal(connection):
    connection.error("vm.run", **probe_params(kernel="/no/such/kernel", idempotency_key="k"))
    first = connection.call("vm.run", **probe_params(idempotency_key="k"))["id"]
    assert connection.call("vm.run", **probe_params(idempotency_key="other"))["id"] != first
    connection.call("vm.remove", vm=first, force=True)
    assert connection.call("vm.run", **probe_params(idempotency_key="k"))["id"] != first


def test_a_client_that_hangs_up_during_a_fork_gets_its_child_on_retry(store, probe, connection):
    connection.send("vm.fork", vm=probe.id, idempotency_key="k")
    connection.close()
    (child,) = store.call("vm.fork", vm=probe.id, idempotency_key="k")["children"]
    assert [Probe(store, child).count(), probe.count()] == [1, 1]
    assert store.ids() == [probe.id, child]


def test_clients_that_wait_or_never_read_stall_no_one(store, probe, connection):
    connection.send("vm.wait", vm=probe.id)
    deaf = store.connect()
    deaf.socket.settimeout(2)
    with pytest.raises(TimeoutError):
        while True:
            deaf.send("vm.update", vm=probe.id)

    assert probe.fork().count() == 1
    probe.do("stop")
    assert connection.receive()["result"]["state"] == "stopped"
    # Sooner than the daemon would drop it.
    store.vmctl("daemon", "stop", deadline=20)


def test_nesting_has_a_limit_that_text_does_not_count_toward(connection):
    def nested(depth):
        return json.loads("[" * depth + json.dumps('\\"[' * 99) + "]" * depth)

    assert connection.error("vm.list", all=nested(30))["code"] == -32602
    assert "limit is 32" in connection.error("vm.list", all=nested(31))["message"]


def test_a_user_has_a_limit_of_connections(store, connection):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    wait_for(lambda: "connections 1\n" in connection.call("metrics")["text"], "vmctl's to close")
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(Connection(store.socket)) for _ in range(2047)]
        assert others[-1].call("version")
        assert store.connect().receive()["error"]["code"] == 14
        store.refuses("ps", saying=["limit is 2048"])
    wait_for(lambda: store.vmctl("ps", status=None).returncode == 0, "room for another")


def test_only_the_stores_owner_can_connect(store, connection):
    store.path.chmod(0o755)
    stranger = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    request = b'{"jsonrpc": "2.0", "id": 1, "method": "vm.list"}\n'
    result = run(
        *stranger, "socat", "-", f"UNIX-CONNECT:{store.socket}", stdin=request, status=None
    )
    assert "Permission denied" in result.err
    assert result.out == ""
