"""The shim, under a real containerd. test_kubernetes.py has it under a real kubelet."""

import base64
import json
import socket
import time
from pathlib import Path

import pytest
from conftest import image_directory, scratch_directory
from containers import IMAGE, NODE_ADDRESS, RUNTIME, Pod, containerd
from harness import LONG, MIB, kill, run, wait_for
from images import Layout, registry

pytestmark = pytest.mark.timeout(900)

SMALL = (*RUNTIME, "--memory-limit", 128 * MIB)
LOGINS = "/var/run/secrets/vmfork.io/registry"
# A count that is only in RAM, and a hook that notes what a clone has when its hooks run.
SERVICE = """
    mkdir -p /www/cgi-bin /etc/vmfork/on-fork.d; cd /www; echo 0 >/dev/shm/n; echo ok >healthy
    printf '%s\\n' '#!/bin/sh' 'read n </dev/shm/n; echo; echo $((n + 1)) | tee /dev/shm/n' \\
        >cgi-bin/count
    printf '%s\\n' '#!/bin/sh' 'echo $(hostname) $(cat /secret/token /more/file) >/www/hook' \\
        >/etc/vmfork/on-fork.d/note
    chmod +x cgi-bin/count /etc/vmfork/on-fork.d/note; cat /secret/token >hook || true
    httpd -p 127.0.0.1:81; exec httpd -f
"""
COUNT = "/cgi-bin/count"


@pytest.fixture(scope="module")
def server(module_store, busybox_layer):
    with scratch_directory() as path, containerd(module_store, Path(path)) as server:
        layout = Layout(server.path / "layout")
        layout.add([busybox_layer], tag="1")
        archive = run("tar", "-C", layout.path, "-c", ".").stdout
        server.ctr("image", "import", "--base-name", IMAGE.partition(":")[0], "-", stdin=archive)
        server.rootfs = image_directory("busybox") / "rootfs"
        yield server
        assert not server.shims()
        assert not server.vms()
        assert not [each for each in Path("/sys/fs/cgroup/pods").glob("*") if each.is_dir()]


@pytest.fixture
def pod(server):
    made = []
    yield lambda *arguments, **options: made.append(Pod(server, *arguments, **options)) or made[-1]
    for each in made:
        each.remove()


def serve(pod, volumes=None):
    pod.run(SERVICE, volumes)
    wait_for(lambda: pod.get("/healthy", status=None) == "ok", "the server")
    return pod


@pytest.mark.weight(10)
def test_a_container_has_its_streams_status_user_size_and_mounts(server, scratch):
    (scratch / "file").write_text("live")
    bind = f"type=bind,src={scratch},dst=/data,options=rbind:rw"
    script = "head -1; cat /data/file; echo $A $(nproc) $PWD >/data/out; echo oops >&2; exit 7"
    options = ("--rm", *SMALL, "--cpus", "1.5", "--env", "A=b", "--cwd", "/tmp", "--mount", bind)
    result = server.ctr("run", *options, IMAGE, "one", "sh", "-c", script, stdin=b"in\n", status=7)
    assert (result.out, result.err) == ("in\nlive", "oops")
    assert (scratch / "out").read_text() == "b 2 /tmp\n"

    (image,) = server.store.json("images")
    terminal = server.spawn("run", "--rm", "-t", *SMALL, IMAGE, "two", "sh", on_terminal=True)
    terminal.expect("# ")
    terminal.resize(31, 99)
    terminal.send('until [ "$(stty size)" = "31 99" ]; do sleep 0.1; done; exit 3\n')
    assert terminal.wait() == 3
    assert server.store.json("images") == [image]


@pytest.mark.weight(2)
def test_what_a_vm_cannot_have_is_refused_by_name(server):
    for options, cause in (
        (["--net-host"], "hostNetwork"),
        (["--device", "/dev/null"], "/dev/null"),
        (["--annotation", "vmfork.io/idle-timeout=soon"], "such as 5m"),
        (["--annotation", "vmfork.io/form=x"], "no annotation vmfork.io/form"),
    ):
        assert (
            cause in server.ctr("run", "--rm", *SMALL, *options, IMAGE, "no", "true", status=1).err
        )


@pytest.mark.weight(14)
def test_a_task_outlives_containerd_the_daemon_and_its_shim(server):
    script = "trap 'echo hup >>/dev/shm/signals' HUP; while :; do sleep 1 & wait; done"
    server.ctr("run", "-d", "--null-io", *SMALL, IMAGE, "task", "sh", "-c", script)
    (vm,) = server.vms()
    assert Path(f"/proc/{vm.pid}/cgroup").read_text() == "0::/default/task\n"
    metrics = json.loads(server.ctr("task", "metrics", "--format", "json", "task").out)
    assert metrics["memory"]["usage"] > 8 * MIB < 1000 * metrics["cpu"]["usage_usec"]
    assert server.sh("task", "echo $((6 * 7)); exit 5", status=5) == "42"

    server.kill()
    kill(server.store.daemon_pid())
    server.store.vmctl("daemon", "start")
    server.start()
    server.ctr("task", "kill", "-s", "HUP", "task")
    vm.wait_until("grep -q hup /dev/shm/signals")

    kill(server.shims()["task"])
    wait_for(lambda: not server.ctr("task", "ls", "-q").out, "containerd to notice")
    assert vm.state == "running"
    server.ctr("task", "start", "-d", "--null-io", "task")
    assert server.sh("task", "cat /dev/shm/signals") == "hup"

    server.ctr("task", "kill", "task")
    wait_for(lambda: "STOPPED" in server.ctr("task", "ls").out, "the task to end")
    assert "exit code 143" in server.ctr("task", "rm", "task").err
    server.ctr("container", "rm", "task")


@pytest.mark.weight(25)
def test_a_pod_is_at_its_address_and_forks_into_a_pod_with_its_own_secrets(pod):
    def volumes(each, token):
        secret = each.volume("secret", "s", token=token)
        return {"/secret": secret, "/work": each.volume("empty-dir", "w")}

    parent = pod("web", forkable="true")
    parent.run("echo ready >/work/init", volumes(parent, "one"), "init", detach=False)
    serve(parent, volumes(parent, "one"))
    assert [parent.get(COUNT), parent.get("/hook")] == ["1", "one"]
    assert "no sidecars" in parent.refuses(name="sidecar")
    with socket.create_server((NODE_ADDRESS, 0)) as listener:
        parent.vm.detach("nc", *map(str, listener.getsockname()))
        connection, (source, _) = listener.accept()
        connection.close()
        assert source == parent.address
    forwarded = run("ip", "netns", "exec", parent.id, "curl", "-sS", "127.0.0.1:81/healthy")
    assert forwarded.out == "ok"

    child = pod("try", fork_of="web")
    assert "has a volume on /work" in child.refuses()
    child.run(
        "ignored", volumes(child, "two") | {"/more": child.volume("secret", "m", file="-new")}
    )
    assert [child.get(COUNT), child.get(COUNT), parent.get(COUNT)] == ["2", "3", "2"]
    assert child.get("/hook") == "try two-new"
    assert child.vm.sh("cat /etc/hosts /work/init; rm /work/init") == f"{child.address} try\nready"
    assert (parent.volume("empty-dir", "w") / "init").exists()
    child.volume("secret", "s", token="rotated")
    child.vm.wait_until("grep -q rotated /secret/token")

    for stranger in pod("x", "other", fork_of="web"), pod("y", fork_of="try"):
        assert "no such pod" in stranger.refuses()


@pytest.mark.weight(25)
def test_a_pod_starts_from_a_registry_with_its_own_login_and_sleeps_through_probes(
    server, pod, busybox, scratch
):
    store = server.store
    origin = store.boot(busybox, "--", "sh", "-ec", SERVICE)
    origin.wait_until(f"wget -qO- 127.0.0.1{COUNT} 2>&1")
    origin.do("snapshot", "warm")
    origin.remove()
    with registry(scratch, login=True) as host:
        logins = json.dumps({"auths": {host: {"auth": base64.b64encode(b"user:word").decode()}}})
        (scratch / "auth.json").write_text(logins)
        env = [f"REGISTRY_AUTH_FILE={scratch}/auth.json"]
        store.call("snapshot.push", name="warm", reference=f"{host}/web", registry_env=env)

        web = pod("web", **{"from": f"{host}/web", "idle_timeout": "4s"})
        secret = web.volume("secret", "logins", **{".dockerconfigjson": logins})
        web.run("ignored", {LOGINS: secret, "/secret": web.volume("secret", "s", token="own")})
        assert LOGINS in pod("thief", "other", **{"from": f"{host}/web"}).refuses()
    assert [web.get(COUNT), web.get("/hook")] == ["2", "web own"]

    def probe():
        socket.create_connection((web.address, 80)).close()
        assert web.get("/healthy", "-A", "kube-probe/1.34", "-H", "Connection: close") == "ok"
        assert server.sh(f"{web.id}-app", "cat /www/healthy", "--timeout", "60s") == "ok"

    vm = web.vm
    probe()
    wait_for(lambda: vm.call("vm.inspect")["state"] == "hibernated", "it to sleep")
    if LONG:
        kill(store.daemon_pid())
        store.vmctl("daemon", "start")
    cursor = store.call("events")["cursor"]
    probe()
    time.sleep(1)
    assert store.call("events", cursor=cursor)["events"] == []
    assert web.get(COUNT) == "3"
    assert server.sh(f"{web.id}-app", f"ls {LOGINS} || echo hidden") == "hidden"
