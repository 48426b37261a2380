"""cri-tools' critest, with images of ours in place of its own. docs/kubernetes.md explains it."""

import json
import re
import shutil
import subprocess

import pytest
from conftest import image_directory
from containers import containerd
from harness import run
from images import Layout, file, layer, registry, skopeo_copy

pytestmark = [pytest.mark.long, pytest.mark.timeout(7200), pytest.mark.weight(100)]

EXPECTED_TO_FAIL = (
    "Multiple Containers|stats for three created|adding capability",
    "portforward in host network|HostPID|(HostIpc|HostNetwork) is true",
    "Privileged is true|when privileged|Mount Propagation",
    "Privileged is false|dropping|(Masked|Readonly)Paths|escalation when true",
    "seccomp (localhost profile|default) on|blocks setting hostname with",
    "ContainerPID",
    "non-recursive readonly",
    "OOMKilled",
    "Stop(PodSandbox|Container) should not return an error if not found",
    "public image with digest",
)

SERVER = b"""#!/bin/sh
echo httpd; echo ok >/tmp/index.html; mkdir -p /var/run; echo $$ >/var/run/nginx.pid
httpd -f -h /tmp -p ${1:-80}
"""
EFFECTIVE_USER = """#include <stdio.h>
#include <unistd.h>
int main(void) { printf("Effective uid: %d\\n", geteuid()); }"""
ACCOUNTS = (
    file(
        "etc/passwd",
        b"root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/:/bin/sh\n"
        b"nobody:x:65534:65534::/:/bin/sh\n",
    ),
    file("etc/group", b"root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n"),
)
GROUPED = (
    file("etc/passwd", b"root:x:0:0::/root:/bin/sh\ndefault-user:x:1000:1000::/:/bin/sh\n"),
    file("etc/group", b"default-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n"),
)


def stand_ins(scratch):
    """Maps each image's names to its configuration and its own files."""
    run("gcc", "-static", "-xc", "-o", scratch / "nnp", "-", stdin=EFFECTIVE_USER.encode())
    server = [file("bin/nginx", SERVER, 0o755)]
    applets = [
        file("bin/ipcs", b"#!/bin/sh\ncat /proc/sysvipc/shm\n", 0o755),
        file("bin/pgrep", b"#!/bin/sh\npidof $1\n", 0o755),
    ]
    setuid = [file("bin/nnp", (scratch / "nnp").read_bytes(), 0o4755)]
    common, own = "e2e-test-images/", "k8s-staging-cri-tools/test-image-"
    users = {"uid": "1002", "username": "www-data"}
    users |= {"uid-group": "1003:1004", "username-group": "www-data:1004"}
    plain = ("1", "2", "3", "latest", "tag:test", "tag:all")
    return {
        (f"{common}busybox:1.29-2",): ({"Cmd": ["sh"]}, applets),
        (f"{common}nginx:1.14-2", f"{common}httpd:2.4.39-4"): ({"Cmd": ["nginx"]}, server),
        (f"{common}nonewprivs:1.3",): ({"Cmd": ["nnp"]}, setuid),
        (f"{own}predefined-group",): ({"Cmd": ["sh"]}, GROUPED),
        tuple(f"{own}tags:{tag}" for tag in "123"): ({}, [file("tags")]),
        **{(f"{own}{name}",): ({}, [file(name)]) for name in plain},
        **{(f"{own}user-{name}",): ({"User": user}, []) for name, user in users.items()},
    }


def test_critest_fails_only_where_the_docs_say(store, scratch, busybox_layer):
    critest = shutil.copy(image_directory("cri-tools") / "critest", scratch)
    (scratch / "cni").mkdir()
    addresses = {"type": "host-local", "subnet": "10.88.0.0/24", "dataDir": str(scratch)}
    plugins = [
        {
            "type": "bridge",
            "isGateway": True,
            "ipam": addresses | {"routes": [{"dst": "0.0.0.0/0"}]},
        },
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ]
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": plugins}
    (scratch / "cni/pods.conflist").write_text(json.dumps(network))

    with registry(scratch) as host:
        layout = Layout(scratch / "layout")
        for names, (config, files) in stand_ins(scratch).items():
            source = layout.add([busybox_layer, layer(*ACCOUNTS, *files)], config=config)
            for name in names:
                skopeo_copy(source, f"docker://{host}/{name}", "--preserve-digests")
        settings = f"""[plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{host}/e2e-test-images/busybox:1.29-2"
            disable_apparmor = true
            registry.mirrors."*".endpoint = ["http://{host}"]
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{scratch}/cni" }}
            containerd.default_runtime_name = "vmfork"
            containerd.runtimes.vmfork.runtime_type = "io.containerd.vmfork.v2"
            """
        report = scratch / "report.json"
        # CNI keeps its results there.
        run("mount", "-t", "tmpfs", "cni", "/var/lib")
        try:
            with containerd(store, scratch, cri=settings) as server:
                options = (
                    "-ginkgo.no-color",
                    "-ginkgo.timeout=2h",
                    f"-ginkgo.json-report={report}",
                )
                endpoint = f"-runtime-endpoint=unix://{server.address}"
                subprocess.run([critest, endpoint, *options], check=False)
        finally:
            run("umount", "--lazy", "/var/lib")

    states = {
        " ".join([*spec["ContainerHierarchyTexts"], spec["LeafNodeText"]]): spec["State"]
        for spec in json.loads(report.read_text())[0]["SpecReports"]
        if spec["LeafNodeType"] == "It" and spec["State"] != "skipped"
    }
    assert len(states) > 80
    failed = {name for name, state in states.items() if state != "passed"}
    assert failed == {name for name in states if re.search("|".join(EXPECTED_TO_FAIL), name)}
