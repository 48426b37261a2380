"""Templates: their steps, their identity, Dockerfiles, and builds that fail."""

import pytest
from harness import run, wait_for

pytestmark = pytest.mark.weight(4)

DOCKERFILE = """\ufeffARG BASE\r
FROM $BASE\r
ARG WHO=nobody\r
ENV GREETING="hello $WHO" \\\r
    PATH=/opt/bin:$PATH\r
WORKDIR /srv\r
COPY tool /opt/bin/\r
COPY --chown=app data data\r
RUN echo $WHO $OF_IMAGE >made; hostname >built-on\r
USER app\r
CMD ["false"]\r
"""


def test_its_steps_are_taken_once_and_the_same_again_costs_nothing(service, busybox_directory):
    spec = {
        "name": "app",
        "rootfs": str(busybox_directory),
        "memory": "128m",
        "user": "app",
        "workdir": "/home/app",
        "env": {"A": "1", "B": "2"},
        "files": [{"path": "/etc/given", "content": "Z2l2ZW4K", "encoding": "base64"}],
        "setup": ["cp /etc/given /etc/made", ["sh", "-c", "echo $A$B $(id -un) >>/etc/made"]],
        "start": "sleep 1; id -un >served",
        "sessions": [{"name": "sh", "command": ["sh"], "stdin": "n=warm\n"}],
        "ready": "test -s served",
    }
    built = service.start().request("POST", "/v1/templates", spec)
    assert built.status == 201
    box = service.create(built["id"])
    assert box.sh("cat /etc/made served").split() == ["given", "12", "root", "app"]
    assert box.post("sessions/sh", stdin="echo $n\n")["stdout"] == "warm\n"
    service.call("PUT", box.file("in/upload"), b"")
    assert box.sh("stat -c %U in in/upload").split() == ["app", "app"]

    service.stop()
    service.start()
    reworded = {"memory": 128 << 20, "cpus": 1, "env": {"B": "2", "A": "1"}, "disk_size": None}
    for name in ("app", "alias"):
        again = service.request("POST", "/v1/templates", spec | reworded | {"name": name})
        assert (again.status, again["id"]) == (200, built["id"])
    assert service.metric("builds_total") == 0
    assert len(service.store.snapshots()) == 1

    (busybox_directory / "etc/new").write_text("newer")
    changed = service.request("POST", "/v1/templates", spec)
    assert changed.status == 201 and changed["id"] != built["id"]
    assert service.create("app").sh("cat /etc/new") == "newer"
    assert service.create("alias").exec("cat /etc/new")["exit_code"] == 1

    for name in ("app", "alias"):
        service.call("DELETE", f"/v1/templates/{name}")
    assert service.store.snapshots() == []
    assert box.sh("cat served") == "app"


def test_a_dockerfile_runs_inside_the_vm(service, layout, busybox_layer):
    config = {"Env": ["OF_IMAGE=base"], "Entrypoint": ["poweroff", "-f"]}
    spec = {
        "dockerfile": DOCKERFILE,
        "build_args": {"BASE": layout.add([busybox_layer], config=config), "WHO": "you"},
        "context": [
            {"path": "tool", "content": "#!/bin/sh\necho $GREETING $WHO", "executable": True},
            {"path": "data/deep/file", "content": "copied"},
        ],
        "memory": "128M",
    }
    box = service.start().create(service.call("POST", "/v1/templates", spec)["name"])
    script = "tool; cat made; id -un; stat -c %U data/deep/file; cat /srv/data/deep/file"
    assert box.sh(script).split("\n") == ["hello you", "you base", "app", "app", "copied"]
    assert box.sh("cat built-on") != run("hostname").out


def test_a_failed_build_says_why_and_leaves_nothing(service, busybox):
    service.start()
    for fields, saying in [
        ({"setup": ["true", "echo the cause >&2; exit 7"]}, "setup[1]: it exited with status 7"),
        ({"ready": "echo not yet; false", "timeout_ms": 5000}, "not yet"),
    ]:
        spec = {"rootfs": str(busybox), "memory": "128M"} | fields
        service.refuses("POST", "/v1/templates", spec, status="422 refused", saying=saying)
    assert service.call("GET", "/v1/templates")["templates"] == []
    wait_for(lambda: not service.store.contents(), "an empty store")
