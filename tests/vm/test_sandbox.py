"""Sandboxes over HTTP: commands, sessions, files, forks, leases, tenants and quotas."""

import base64
import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import Stream
from harness import MIB, wait_for
from sandboxes import TOKENS, Sandbox, Tenant, api


@pytest.fixture
def service(shared_service):
    return shared_service


@pytest.fixture
def box(service):
    return service.create()


def begin(client, method, target, body, length=None):
    """Sends a request, or the start of one."""
    stream = Stream(client.fileno(), client.fileno())
    stream.send(f"{method} {target} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer secret-1\r\n")
    stream.send(f"Content-Length: {length or len(body)}\r\n\r\n{body}")
    return stream


@pytest.mark.weight(4)
def test_every_operation_gives_the_reply_that_is_described(service, busybox):
    service.called.clear()
    for target in ("/healthz", "/openapi.json", "/metrics", "/v1/templates", "/v1/templates/box"):
        service.call("GET", target)
    service.build("twin", busybox, workdir="/work", env={"FROM_TEMPLATE": "yes"})
    service.call("PATCH", "/v1/templates/twin", {"pool": 0})
    box = service.create("twin", labels={"for": "a test"})
    service.call("DELETE", "/v1/templates/twin")

    assert service.ids() == [box.id]
    assert box.get() == box.made
    assert (box.made["labels"], box.made["memory"]) == ({"for": "a test"}, 128 * MIB)
    box.exec("true")
    box.post("sessions", name="s", command=["cat"])
    box.post("sessions/s")
    service.call("DELETE", f"{box.path}/sessions/s")
    service.call("PUT", box.file("a"), b"")
    service.call("GET", box.file("a"))
    box.post("previews", port=80)
    for route in ("renew", "fork", "snapshot", "hibernate", "wake"):
        box.post(route)
    box.destroy()

    paths = api()["paths"].values()
    operations = {
        each["operationId"] for path in paths for each in path.values() if "responses" in each
    }
    assert service.called == operations


@pytest.mark.weight(2)
def test_a_command_has_its_input_environment_and_ending(service):
    box = service.create(env={"OF_LEASE": "1", "BOTH": "lease"})
    text = "é \"'$(false)\n\t"
    assert box.exec(["printf", "%s", text])["stdout"] == text
    output = box.exec("cat; echo err >&2; exit 3", stdin=text)
    assert (output["stdout"], output["stderr"], output["exit_code"]) == (text, "err\n", 3)
    assert box.sh("cat; echo ended") == "ended"
    script = "echo $FROM_TEMPLATE $OF_LEASE $BOTH $PWD $(id -un)"
    assert box.sh(script) == "yes 1 lease /work root"
    assert box.sh(script, env={"BOTH": "own"}, workdir="../tmp", user="app") == "yes 1 own /tmp app"

    missing = box.exec(["absent"])
    assert missing["exit_code"] == 127 and "absent" in missing["stderr"]
    assert box.exec("kill -9 $$")["exit_code"] == 137
    slow = box.exec("echo begun; sleep 1000", timeout_ms=3000)
    assert (slow["timed_out"], slow["stdout"]) == (True, "begun\n")
    wrong = {"command": "true", "user": "nobody-here"}
    service.refuses("POST", f"{box.path}/exec", wrong, status="422 refused", saying="nobody-here")


@pytest.mark.weight(3)
def test_output_is_exact_in_base64_and_bounded(box):
    data = base64.b64encode(random.Random(1).randbytes(MIB)).decode()
    assert box.exec(["cat"], stdin=data, encoding="base64")["stdout"] == data
    assert box.exec(r"printf 'a\377\0b'")["stdout"] == "a\ufffd\0b"
    flood = box.exec("dd if=/dev/zero bs=1M count=9", encoding="base64")
    assert (len(base64.b64decode(flood["stdout"])), flood["truncated"]) == (8 * MIB, True)


@pytest.mark.weight(2)
def test_output_streams_and_a_client_that_hangs_up_kills_its_command(service, box):
    lines = box.exec(r"printf '\303'; sleep 0.3; printf '\251'; echo e >&2; exit 4", stream=True)
    assert "".join(line.get("stdout", "") for line in lines) == "é"
    assert {"stderr": "e\n"} in lines and lines[-1]["exit_code"] == 4

    for stream in (True, False):
        body = json.dumps({"command": "echo early; exec sleep 1000", "stream": stream})
        with service.connect() as client:
            reply = begin(client, "POST", f"{box.path}/exec", body)
            if stream:
                reply.expect("early")
            box.sh("until pidof sleep; do usleep 100000; done")
        box.sh("while pidof sleep; do usleep 100000; done", timeout_ms=60_000)

    with service.connect() as client:
        reply = begin(client, "POST", f"{box.path}/exec", body)
        box.sh("until pidof sleep; do usleep 100000; done")
        box.destroy()
        reply.expect(r'(?s)^HTTP/1.1 409 .*"ended"')


@pytest.mark.weight(2)
def test_a_session_goes_on_apart_in_a_fork(service, box):
    box.post("sessions", name="sh", command=["sh"])
    again = {"name": "sh", "command": "cat"}
    service.refuses("POST", f"{box.path}/sessions", again, status="422 refused", saying="sh")
    box.post("sessions/sh", stdin="n=41\n")
    child = box.fork()
    assert child.get()["parent"] == box.id
    assert child.post("sessions/sh", stdin="n=$((n + 1)); echo $n\n")["stdout"] == "42\n"
    answer = box.post("sessions/sh", stdin="echo $n\n")
    assert (answer["stdout"], answer["exit_code"]) == ("41\n", None)

    assert box.post("sessions/sh", stdin="sleep 1000\n", timeout_ms=500)["timed_out"]
    service.call("DELETE", f"{box.path}/sessions/sh")
    assert child.post("sessions/sh", stdin="false\n", eof=True)["exit_code"] == 1
    for ended in (box, child):
        service.refuses("POST", f"{ended.path}/sessions/sh", status="404 not_found", saying="sh")


@pytest.mark.weight(3)
def test_files_arrive_whole_or_not_at_all(service, box):
    data, name = random.Random(2).randbytes(2 * MIB + 1), "new/dir/a b&c+é%41?"
    service.call("PUT", box.file(name), iter([data[:5], data[5:]]))
    assert service.call("GET", box.file(f"/work/{name}")) == data
    assert box.sh("stat -c '%a %s %n' new/dir/*") == f"644 {len(data)} {name}"
    service.call("PUT", box.file("script") + "&mode=755", b"#!/bin/sh\necho ran")
    assert box.sh("ln -s script link; ./script") == "ran"

    with service.connect() as client:
        begin(client, "PUT", box.file("script"), "half", length=100)
    assert service.call("GET", box.file("link")).endswith(b"ran")
    wait_for(lambda: box.sh("ls -A").split() == ["link", "new", "script"], "no leftovers")

    service.refuses("GET", box.file("absent"), status="404 not_found", saying="absent")
    service.refuses("GET", box.file("new"), status="400 invalid", saying="directory")
    service.refuses("PUT", box.file("new"), b"x", status="400 invalid", saying="directory")
    service.refuses("PUT", box.file("script/below"), b"x", status="400 invalid")
    service.refuses("PUT", box.file("a") + "&mode=9", b"x", status="400 invalid", saying="octal")
    service.refuses("GET", box.file("a\0b"), status="400 invalid", saying="NUL")
    box.sh("mount -t tmpfs -o size=64k tmpfs /mnt")
    service.refuses("PUT", box.file("/mnt/large"), data, status="507 store_full", saying="space")


@pytest.mark.weight(3)
def test_a_snapshot_is_a_template_and_hibernation_loses_nothing(service, box):
    box.sh("echo ram >/run/note; echo disk >note")
    assert box.post("snapshot", name="saved")["sandbox"] == box.id
    service.refuses("POST", f"{box.path}/snapshot", {"name": "box"}, status="409 conflict")
    assert box.post("hibernate")["state"] == "hibernated"
    assert box.sh("cat /run/note note; rm note") == "ram\ndisk"
    box.destroy()
    assert service.create("saved").sh("cat /run/note note; echo $FROM_TEMPLATE") == "ram\ndisk\nyes"

    idle = service.create(idle_timeout_ms=1000)
    wait_for(lambda: idle.get()["state"] == "hibernated", "it to hibernate")
    assert idle.sh("echo awake") == "awake"


@pytest.mark.weight(2)
def test_a_lease_ends_unless_it_is_renewed(service, box):
    brief = service.create()
    assert box.post("renew", ttl_ms=3_600_000)["expires"] > box.made["expires"]
    brief.post("renew", ttl_ms=1000)
    wait_for(lambda: service.store.ids() == [box.id], "its VM to go")
    service.refuses("POST", f"{brief.path}/renew", status="404 not_found", saying="lease")
    assert service.ids() == [box.id]
    wait_for(lambda: service.metric("expired_total", template="box") == 1, "it to be counted")


@pytest.mark.weight(2)
def test_a_repeated_key_makes_nothing_more(service):
    def post(target, body):
        return service.call("POST", target, body, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor() as threads:
        (id,) = set(threads.map(lambda _: post("/v1/sandboxes", {"template": "box"})["id"], "abc"))
    first, again = (post(f"/v1/sandboxes/{id}/fork", {"count": 2})["children"] for _ in "ab")
    assert first == again
    assert service.ids() == [id, *first]


def test_another_tenant_sees_nothing_of_it(service, box):
    other = service.second
    assert other.ids() == other.call("GET", "/v1/templates")["templates"] == []
    for name in ("box", service.template("box")["id"]):
        other.refuses("POST", "/v1/sandboxes", {"template": name}, status="404 not_found")

    bodies = {
        "exec": {"command": "true"},
        "start_session": {"name": "a", "command": "cat"},
        "create_preview": {"port": 80},
        "update_template": {"pool": 1},
    }
    for pattern, path in api()["paths"].items():
        for method in (key for key in path if key != "parameters" and "{" in pattern):
            target = pattern.format(id=box.id, name="box") + "?path=/etc/passwd"
            body = bodies.get(path[method]["operationId"])
            other.refuses(method.upper(), target, body, status="404 not_found", saying="no such")
    assert box.get() == box.made


@pytest.mark.weight(3)
def test_quotas_hold_against_requests_at_once_and_come_back(service):
    limits = "sandboxes=2 templates=1 pool=1 ttl=1h", "memory=200MiB"
    extra = "".join(f"few-{i} name=first {limit}\n" for i, limit in enumerate(limits))
    service.token_file.write_text(TOKENS + extra)
    service.process.send_signal(signal.SIGHUP)
    few, small = Tenant(service, "few-0"), Tenant(service, "few-1")
    wait_for(lambda: few.request("GET", "/v1/sandboxes").status == 200, "the new tokens")

    create = ("POST", "/v1/sandboxes", {"template": "box"})
    with ThreadPoolExecutor(5) as threads:
        replies = list(threads.map(lambda _: few.request(*create), range(5)))
    assert sorted(reply.status for reply in replies) == [201, 201, 429, 429, 429]
    few.refuses(*create, status="429 quota", saying="quota is 2")

    box, other = (Sandbox(few, id) for id in few.ids())
    other.destroy()
    small.refuses(*create, status="429 quota", saying="memory")
    for method, target, body in [
        ("POST", f"{box.path}/fork", {"count": 2}),
        ("POST", f"{box.path}/snapshot", {}),
        ("POST", f"{box.path}/renew", {"ttl_ms": 3_600_001}),
        ("PATCH", "/v1/templates/box", {"pool": 2}),
    ]:
        few.refuses(method, target, body, status="429 quota")
    assert few.ids() == service.store.ids() == [box.id]
    assert box.fork().sh("echo fits") == "fits"
