"""Pods on two nodes, under a real control plane."""

import contextlib
import os
import shutil
import time
from pathlib import Path

import pytest
from clients import Client
from cluster import CONTROL, PATIENCE, Cluster, Node
from conftest import image_directory, scratch_directory
from containers import IMAGE
from harness import run, wait_for
from images import Layout, registry
from test_containerd import COUNT, SERVICE

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600), pytest.mark.weight(60)]


@pytest.fixture(scope="module")
def cluster(busybox_layer):
    with scratch_directory() as name, contextlib.ExitStack() as stack:
        path = Path(name)
        programs = shutil.copytree(image_directory("kubernetes") / "bin", path / "bin")
        Layout(path / "layout").add([busybox_layer], tag="1", config={"Cmd": ["sleep", "inf"]})
        run("tar", "-C", path / "layout", "-cf", path / "image.tar", ".")
        cluster = Cluster(path, programs, stack)
        cluster.registry = stack.enter_context(registry(path, address=CONTROL))
        nodes = [Node(cluster, each, path / "image.tar", cluster.registry) for each in (1, 2)]
        cluster.nodes = {node.name: node for node in nodes}
        wait_for(lambda: len(cluster.call("GET", "/api/v1/nodes")["items"]) == 2, "nodes", PATIENCE)
        cluster.call("POST", "secrets", {"metadata": {"name": "s"}, "stringData": {"token": "one"}})
        cluster.traces = [node.traces() for node in nodes]
        yield cluster


@pytest.fixture(autouse=True)
def explain_failure(cluster, request):
    yield
    if hasattr(request.node, "has_failed"):
        for name in cluster.pods():
            print(name, cluster.events(name), sep="\n")
        for log in cluster.path.glob("node*.log"):
            print(log, log.read_text()[-6000:], sep="\n")


def template(name, node=None, container=None, spec=None, **annotations):
    app = {
        "name": "app",
        "image": IMAGE,
        "command": ["sh", "-ec", SERVICE.replace("$", "$$")],
        "resources": {"limits": {"memory": "128Mi"}},
        "readinessProbe": {"tcpSocket": {"port": 80}, "timeoutSeconds": 30},
        "volumeMounts": [{"name": "secret", "mountPath": "/secret"}],
    }
    ours = {f"vmfork.io/{key.strip('_').replace('_', '-')}": it for key, it in annotations.items()}
    return {
        "metadata": {"name": name, "labels": {"app": name}, "annotations": ours},
        "spec": {
            "runtimeClassName": "vmfork",
            "nodeName": node,
            "containers": [app | (container or {})],
            "volumes": [{"name": "secret", "secret": {"secretName": "s"}}],
        }
        | (spec or {}),
    }


def start(cluster, name, *arguments, **options):
    cluster.call("POST", "pods", template(name, *arguments, **options))
    return cluster.await_ready(name)[0]


def get(pod, path=COUNT):
    return run("curl", "-sS", f"http://{pod['status']['podIP']}{path}").out


def delete(cluster, *names):
    for name in names:
        cluster.call("DELETE", f"pods/{name}")
    wait_for(lambda: not set(names) & set(cluster.pods()), "the pods to go", PATIENCE)


def push(cluster, node, pod, tag):
    node = cluster.nodes[node]
    node.store.vmctl("snapshot", node.vm_of(pod)["name"], tag)
    pushed = node.store.json("push", tag, f"{cluster.registry}/counter:{tag}", deadline=PATIENCE)
    node.store.vmctl("rmsnapshot", tag)
    return pushed


def test_a_pod_is_a_vm_with_init_containers_logs_exec_and_live_secrets(cluster):
    work = {"name": "work", "mountPath": "/work"}
    first = {"name": "init", "image": IMAGE, "command": ["sh", "-c", "echo made | tee /work/file"]}
    pod = template("origin", "node1", forkable="true")
    pod["spec"]["volumes"].append({"name": "work", "emptyDir": {}})
    pod["spec"]["initContainers"] = [
        first | {"volumeMounts": [work], "resources": {"limits": {"memory": "128Mi"}}}
    ]
    pod["spec"]["containers"][0]["volumeMounts"].append(work)
    cluster.call("POST", "pods", pod)
    (origin,) = cluster.await_ready("origin")
    assert [get(origin), get(origin)] == ["1", "2"]
    assert cluster.call("GET", "pods/origin/log?container=init") == "made\n"

    script = "cat /work/file -; hostname; grep nameserver /etc/resolv.conf; exit 3"
    executed = run(
        *cluster.kubectl("exec", "-i", "origin", "--", "sh", "-c", script), stdin=b"in\n", status=3
    )
    assert executed.out.split() == ["made", "in", "origin", "nameserver", "10.96.0.10"]
    with Client(cluster.kubectl("port-forward", "origin", "8081:81"), os.environ) as forwarder:
        forwarder.expect("Forwarding from")
        assert run("curl", "-sS", "127.0.0.1:8081/healthy").out == "ok"

    node = cluster.nodes["node1"]
    vm = node.vm_of("origin")
    assert f"/pod{origin['metadata']['uid']}/" in Path(f"/proc/{vm['pid']}/cgroup").read_text()
    cluster.call("PATCH", "secrets/s", {"stringData": {"token": "two"}})
    node.store.vmctl(
        "exec",
        vm["id"],
        "sh",
        "-c",
        "until grep -q two /secret/token; do sleep 2; done",
        deadline=PATIENCE,
    )

    pod["metadata"] = template("branch", fork_of="origin")["metadata"]
    del pod["spec"]["initContainers"]
    cluster.call("POST", "pods", pod)
    (branch,) = cluster.await_ready("branch")
    assert [get(branch), get(branch), get(origin), get(branch, "/hook")] == [
        "3",
        "4",
        "3",
        "branch two",
    ]
    token = "cat /var/run/secrets/kubernetes.io/serviceaccount/token"
    tokens = {
        node.store.vmctl("exec", node.vm_of(name)["id"], "sh", "-c", token).out
        for name in ("origin", "branch")
    }
    assert len(tokens) == 2

    push(cluster, "node1", "origin", "warm")
    delete(cluster, "origin", "branch")


def test_a_deployment_starts_warm_on_both_nodes_behind_its_service(cluster):
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
    }
    selector = {"matchLabels": {"app": "web"}}
    constraints = {"topologySpreadConstraints": [spread | {"labelSelector": selector}]}
    pod = template("web", spec=constraints, from_=f"{cluster.registry}/counter:warm")
    spec = {"replicas": 3, "selector": selector, "template": pod}
    deployments = "/apis/apps/v1/namespaces/default/deployments"
    cluster.call("POST", deployments, {"metadata": {"name": "web"}, "spec": spec})
    service = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    address = cluster.call("POST", "services", {"metadata": {"name": "web"}, "spec": service})[
        "spec"
    ]["clusterIP"]

    pods = cluster.await_ready("web", 3)
    assert {pod["spec"]["nodeName"] for pod in pods} == {"node1", "node2"}
    assert [get(pod) for pod in pods] == ["4"] * 3

    # From a guest, so that its own way out is the pod's too.
    node, names = cluster.nodes[pods[0]["spec"]["nodeName"]], set()
    vm = node.vm_of(pods[0]["metadata"]["name"])["id"]

    def all_have_answered():
        answer = node.store.vmctl("exec", vm, "wget", "-qO-", f"{address}/hook", status=None)
        names.update(answer.out.split()[:1])
        return names == {pod["metadata"]["name"] for pod in pods}

    wait_for(all_have_answered, "every replica to answer for the Service", PATIENCE)
    cluster.call("PATCH", f"{deployments}/web", {"spec": {"replicas": 0}})
    wait_for(lambda: not cluster.pods(), "the pods to go", PATIENCE)


def test_an_idle_pod_sleeps_through_its_probes_wakes_and_moves(cluster):
    strict = {"periodSeconds": 10, "timeoutSeconds": 30, "failureThreshold": 1}
    probes = {
        "readinessProbe": strict | {"httpGet": {"port": 80, "path": "/healthy"}},
        "livenessProbe": strict | {"exec": {"command": ["true"]}},
    }
    source = f"{cluster.registry}/counter"
    pod = start(cluster, "idle", "node2", probes, from_=f"{source}:warm", idle_timeout="6s")
    assert get(pod) == "4"
    node = cluster.nodes["node2"]
    # A probe wakes it until the shim knows the answer, and a port's first one bypasses the shim.
    wait_for(
        lambda: get(pod, "/healthy") and node.probes_passed("idle") >= 2,
        "each probe to pass twice",
        PATIENCE,
    )
    wait_for(lambda: node.vm_of("idle")["state"] == "hibernated", "it to sleep", PATIENCE)
    cursor = node.store.call("events")["cursor"]
    time.sleep(35)
    assert node.store.call("events", cursor=cursor)["events"] == []
    (status,) = cluster.pods()["idle"]["status"]["containerStatuses"]
    assert (status["ready"], status["restartCount"]) == (True, 0)
    assert "probe failed" not in cluster.events("idle")
    assert get(pod) == "5"

    pushed = push(cluster, "node2", "idle", "moved")
    assert pushed["new_bytes"] < pushed["bytes"] / 2
    moved = start(cluster, "moved", "node1", from_=f"{source}:moved")
    delete(cluster, "idle")
    assert get(moved) == "6"

    # The kubelet makes a new sandbox, with a new address.
    cluster.nodes["node1"].kill_shims()
    wait_for(
        lambda: cluster.pods()["moved"]["status"]["containerStatuses"][0]["restartCount"],
        "a restart",
        PATIENCE,
    )
    assert get(cluster.await_ready("moved")[0]) == "7"
    delete(cluster, "moved")


def test_a_pod_that_cannot_run_gets_an_event_that_says_why(cluster):
    causes = {
        "hostNetwork": template("host", "node1", spec={"hostNetwork": True}),
        "devices": template("root", "node1", {"securityContext": {"privileged": True}}),
        "no such pod": template("orphan", "node2", fork_of="origin"),
        "connection refused": template("lost", "node2", from_=f"{CONTROL}:1/counter"),
    }
    for pod in causes.values():
        cluster.call("POST", "pods", pod)
    for cause, pod in causes.items():
        name = pod["metadata"]["name"]
        wait_for(lambda cause=cause, name=name: cause in cluster.events(name), cause, PATIENCE)
    delete(cluster, *cluster.pods())


def test_deleting_everything_leaves_both_nodes_as_they_began(cluster):
    assert not cluster.pods()
    for node, before in zip(cluster.nodes.values(), cluster.traces, strict=True):
        node.store.vmctl("prune", "-a")
        with contextlib.suppress(AssertionError):
            wait_for(lambda node=node, before=before: node.traces() == before, "the kubelet")
        assert node.traces() == before
