"""Sandboxes over HTTP: commands, sessions, files, forks, leases, tenants and quotas."""

import base64
import io
import json
import random
import signal
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
from clients import Stream
from harness import MIB, wait_for
from networks import HOST, Neighbour, listen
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


# In place of the interpreter, which busybox lacks.
ANSWER = r"""
case $(head -n 1) in
*execute*) printf 'HTTP/1.0 200 OK\r\nContent-Type: ndjson\r\n\r\n{"type": "end"}\n' ;;
*) printf 'HTTP/1.0 200 OK\r\n\r\n{"was_running": false}\n' ;;
esac
"""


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
    for method, route in (("GET", "stat"), ("POST", "move"), ("GET", "list")):
        service.call(method, f"{box.path}/files/{route}?path=/mnt&to=/mnt")
    service.call("DELETE", box.file("a"))
    service.call(
        "PUT", f"{box.path}/tree?path=a", service.call("GET", f"{box.path}/tree?path=/etc")
    )
    box.post("processes", command='(nc -ll -p 49999 -e sh -c "$ANSWER" &)', env={"ANSWER": ANSWER})
    box.sh("until netstat -ltn | grep -q 49999; do usleep 100000; done")
    assert box.post("python", code="") == [{"type": "end"}]
    box.post("python/interrupt")
    with service.connect() as client:
        reply = begin(client, "POST", f"{box.path}/processes", '{"command": "sleep 1000"}')
        pid = int(reply.expect(r'"pid": *(\d+)')[1])
    with ThreadPoolExecutor() as threads:
        followed = threads.submit(box.post, f"processes/{pid}/follow")
        is_followed = f"grep -q ' 03 .*@vmfork-process-{pid}$' /proc/net/unix"
        box.sh(f"until {is_followed}; do usleep 100000; done")
        service.call("GET", f"{box.path}/processes")
        box.post(f"processes/{pid}", signal=9)
    assert followed.result()[-1]["exit_code"] == 137
    service.call("PUT", f"{box.path}/network", {})
    box.post("previews", port=80)
    for route in ("renew", "fork", "snapshot", "hibernate", "pause", "wake"):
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


@pytest.mark.weight(2)
def test_a_write_is_as_open_would_make_it_and_has_the_users_rights(service, box):
    box.sh("echo old >script; chmod 755 script; ln script twin; ln -s script link; touch /root/a")
    box.sh("chmod 600 /root/a; chmod 755 /root")
    service.call("PUT", box.file("link"), b"new")
    assert box.sh("stat -c %a script; readlink link; cat twin").split() == ["755", "script", "new"]

    for method, path in (("PUT", "/etc/group"), ("GET", "/root/a"), ("DELETE", "/etc/group")):
        service.refuses(method, box.file(path) + "&user=app", b"", status="403 forbidden")
    service.call("PUT", box.file("/home/app/dir/mine") + "&user=app", b"")
    assert box.sh("stat -c %U /etc/group /home/app/dir /home/app/dir/mine") == "root\napp\napp"


@pytest.mark.weight(2)
def test_directories_are_listed_changed_and_copied(service, box):
    def archive(name):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w:gz") as tar:
            tar.add(__file__, name)
        return data.getvalue()

    files, tree = f"{box.path}/files", f"{box.path}/tree?path=top"
    service.call("PUT", tree, archive("sub/é"))
    service.refuses("PUT", tree, archive("../out"), status="400 invalid", saying="leads out")
    service.refuses("PUT", tree, b"no tar" * 200, status="400 invalid", saying="not tar")
    moved = service.call("POST", f"{files}/move?path=top/sub&to=top/new/dir")
    assert moved == service.call("GET", f"{files}/stat?path=/work/top/new/dir")
    listed = service.call("GET", f"{files}/list?path=top&depth=0")["entries"]
    assert [each["name"] for each in listed] == ["new", "dir", "é"]
    with tarfile.open(fileobj=io.BytesIO(service.call("GET", tree))) as tar:
        assert tar.extractfile("new/dir/é").read() == Path(__file__).read_bytes()
    service.call("DELETE", box.file("top"))
    service.refuses("GET", tree, status="404 not_found")


@pytest.mark.weight(3)
def test_a_process_outlives_its_client_and_goes_on_in_a_fork(service, box):
    with service.connect() as client:
        body = json.dumps({"command": "read word; echo $word; exit 3", "stdin": True})
        pid = int(begin(client, "POST", f"{box.path}/processes", body).expect(r'"pid": *(\d+)')[1])
    child = box.fork()
    for each in (box, child):
        (listed,) = service.call("GET", f"{each.path}/processes")["processes"]
        assert listed["pid"] == pid
    with service.connect() as client:
        reply = begin(client, "POST", f"{child.path}/processes/{pid}/follow", "{}")
        reply.expect('"pid"')
        child.post(f"processes/{pid}", stdin="typed\n")
        reply.expect(r'(?s)typed.*"exit_code": *3')
    assert box.post("processes", command="sleep 1000", timeout_ms=200)[-1]["timed_out"]
    box.post(f"processes/{pid}", signal=9)
    wait_for(lambda: not service.call("GET", f"{box.path}/processes")["processes"], "its end")
    service.refuses(
        "POST", f"{box.path}/python", {"code": ""}, status="422 refused", saying="python3"
    )
    assert box.post("python/interrupt") == {"was_running": False}


@pytest.mark.weight(3)
def test_a_pause_stops_the_leases_clock_for_as_long_as_the_quota_allows(service):
    box = service.create(labels={"job": "a b"}, at_end="pause")
    service.create(labels={"job": "other"}).destroy()
    box.sh("echo ram >/run/note")
    box.post("renew", ttl_ms=1)
    wait_for(lambda: box.get()["state"] == "hibernated", "its lease's end to pause it")
    assert box.post("renew", ttl_ms=500)["paused_ttl_ms"] == 500
    time.sleep(2)
    assert box.post("renew", ttl_ms=600_000)["paused_ttl_ms"] == 600_000
    assert (box.sh("cat /run/note"), box.get()["paused_ttl_ms"]) == ("ram", None)
    for job, found in (("a b", 1), ("a", 0)):
        query = quote(json.dumps({"job": job}))
        assert len(service.call("GET", f"/v1/sandboxes?labels={query}")["sandboxes"]) == found

    service.token_file.write_text(TOKENS.replace("name=first", "name=first pause=1s") + "new\n")
    service.process.send_signal(signal.SIGHUP)
    wait_for(lambda: Tenant(service, "new").request("GET", "/metrics").status == 200, "the quota")
    service.request("POST", f"{box.path}/pause")
    wait_for(lambda: not service.ids(), "the pause to run out")


@pytest.mark.weight(3)
def test_a_tenants_list_opens_nothing_but_public_addresses(service):
    with (
        Neighbour("public", "198.51.100") as public,
        Neighbour("private", "192.168.77") as private,
        listen("0.0.0.0") as (_, port),
    ):
        places = [public.listen(), private.listen(), (public.gateway, port), (HOST, port)]

        def reached(box):
            return [box.exec(["nc", host, str(port)])["exit_code"] == 0 for host, port in places]

        box = service.create(allow=["0.0.0.0/0", "example.org"])
        assert reached(box) == [True, False, False, False]
        service.call("PUT", f"{box.path}/network", {"allow": []})
        box.post("snapshot", name="closed")
        assert reached(service.create("closed")) == [False] * 4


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
    brief, expired = service.create(), service.metric("expired_total", template="box")
    assert box.post("renew", ttl_ms=3_600_000)["expires"] > box.made["expires"]
    brief.post("renew", ttl_ms=1000)
    wait_for(lambda: service.store.ids() == [box.id], "its VM to go")
    service.refuses("POST", f"{brief.path}/renew", status="404 not_found", saying="lease")
    assert service.ids() == [box.id]
    wait_for(lambda: service.metric("expired_total", template="box") == expired + 1, "the count")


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
            target = pattern.format(id=box.id, name="box", pid=1) + "?path=/etc/passwd&to=/a"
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
