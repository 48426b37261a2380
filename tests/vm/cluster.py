"""Kubernetes in the lab: a control plane, and nodes that are namespaces with a store each."""

import contextlib
import http.client
import json
import os
import re
import shlex
import ssl
import subprocess
from pathlib import Path

import yaml
from containers import IMAGE
from harness import ROOT, Store, kill, run, wait_for

CONTROL = "10.99.0.1"
TOKEN = "secret"
PATIENCE = 600
CONTROLLERS = "deployment,replicaset,endpointslice,serviceaccount,root-ca-cert-publisher"


class Cluster:
    def __init__(self, path, programs, stack):
        self.path, self.programs, self.stack = path, programs, stack
        self.processes = {}
        self.config, certificate, key = path / "kubeconfig", path / "tls.crt", path / "tls.key"
        run(
            *("sh", "-ec"),
            f"""ip link add cluster up address 02:00:00:00:00:01 type bridge
            ip addr add {CONTROL}/24 dev cluster
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \\
                -subj /CN=api -addext subjectAltName=IP:{CONTROL} \\
                -keyout {key} -out {certificate}""",
        )
        stack.callback(run, "ip", "link", "del", "cluster")
        self.tls = ssl.create_default_context(cafile=certificate)
        (path / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
        server = {"server": f"https://{CONTROL}:6443", "certificate-authority": str(certificate)}
        parts = {"cluster": server, "user": {"token": TOKEN}}
        parts["context"] = {"cluster": "lab", "user": "lab"}
        lists = {f"{kind}s": [{"name": "lab", kind: value}] for kind, value in parts.items()}
        self.config.write_text(json.dumps(lists | {"current-context": "lab"}))

        self.start("etcd", f"etcd --data-dir {path}/etcd --unsafe-no-fsync")
        self.start(
            "apiserver",
            f"""{programs}/kube-apiserver --etcd-servers http://127.0.0.1:2379
            --advertise-address {CONTROL} --service-cluster-ip-range 10.96.0.0/24
            --tls-cert-file {certificate} --tls-private-key-file {key}
            --token-auth-file {path}/tokens
            --service-account-issuer https://api --service-account-key-file {certificate}
            --service-account-signing-key-file {key} --enable-priority-and-fairness=false
            --disable-admission-plugins TaintNodesByCondition
            --kubelet-preferred-address-types InternalIP --allow-privileged""",
        )
        wait_for(self.is_ready, "the API server", PATIENCE)
        common = f"--kubeconfig {self.config} --leader-elect=false --secure-port 0"
        self.start("scheduler", f"{programs}/kube-scheduler {common}")
        self.start(
            "controllers",
            f"""{programs}/kube-controller-manager {common} --controllers {CONTROLLERS}
            --root-ca-file {certificate}""",
        )
        runtime_class = yaml.safe_load((ROOT / "dist/runtime-class.yaml").read_text())
        self.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime_class)

    def start(self, name, command, prefix=(), env=None):
        with (self.path / f"{name}.log").open("w") as log:
            process = subprocess.Popen([*prefix, *shlex.split(command)], stderr=log, env=env)
        self.processes[name] = process
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def request(self, method, path, body=None):
        for name, process in self.processes.items():
            assert process.poll() is None, (self.path / f"{name}.log").read_text()[-3000:]
        connection = http.client.HTTPSConnection(CONTROL, 6443, timeout=120, context=self.tls)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": kind}
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.request("GET", "/readyz")[0] == 200

    def call(self, method, path, body=None):
        """A relative path is that of a core object in the default namespace."""
        path = path if path.startswith("/") else f"/api/v1/namespaces/default/{path}"
        status, text = self.request(method, path, body)
        assert status < 300, text
        return json.loads(text) if text.startswith("{") else text

    def kubectl(self, *arguments):
        return [self.programs / "kubectl", "--kubeconfig", self.config, *arguments]

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.call("GET", "pods")["items"]}

    def events(self, name):
        events = self.call("GET", f"events?fieldSelector=involvedObject.name={name}")["items"]
        return "\n".join(event["message"] for event in events)

    def await_ready(self, prefix, count=1):
        def ready():
            found = [
                pod
                for name, pod in self.pods().items()
                if name.startswith(prefix)
                and any(each["ready"] for each in pod["status"].get("containerStatuses", []))
            ]
            return found if len(found) == count else None

        return wait_for(ready, f"{prefix} to be ready", PATIENCE)


class Node:
    def __init__(self, cluster, number, image, registry):
        self.cluster, self.name = cluster, f"node{number}"
        self.path = path = cluster.path / self.name
        self.cgroup = Path("/sys/fs/cgroup", self.name)
        self.socket = path / "containerd.sock"
        address, pods = f"10.99.0.1{number}", f"10.244.{number}.0/24"
        for directory in "lib", "log", "cni", "containers":
            (path / directory).mkdir(parents=True)
        self.write_settings(pods, registry)

        holder = cluster.start(self.name, "unshare --net --mount --uts sleep inf")
        wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", "namespaces")
        self.enter = ("nsenter", "--net", "--mount", "--uts", "--target", str(holder.pid))
        run(
            *("sh", "-ec"),
            f"""ip link add {self.name} up master cluster type veth peer eth0 netns {holder.pid}
            ip route add {pods} via {address}; echo 1 >/proc/sys/net/ipv4/ip_forward
            for each in $(cat /sys/fs/cgroup/cgroup.controllers); do
                echo +$each >/sys/fs/cgroup/cgroup.subtree_control
            done
            mkdir -p {self.cgroup}; modprobe br_netfilter""",
        )
        self.sh(
            f"""hostname {self.name}; ip link set lo up; ip link set eth0 up
            ip addr add {address}/24 dev eth0; ip route add default via {CONTROL}
            echo 1 >/proc/sys/net/ipv4/ip_forward
            mount --bind {path}/lib /var/lib; mount --bind {path}/log /var/log
            mount --bind {path}/containers /etc/containers
            mkdir -p /run/containerd /run/netns
            mount -t tmpfs run /run/containerd; mount -t tmpfs run /run/netns"""
        )
        self.store = cluster.stack.enter_context(Store(path / "store"))
        cluster.stack.callback(self.kill_shims)
        run(*self.enter, "vmforkd", "--store", self.store.path, "--detach")
        self.start("containerd", f"containerd --config {path}/containerd.toml")
        wait_for(self.socket.exists, "containerd")
        name = IMAGE.partition(":")[0]
        self.sh(f"ctr -a {self.socket} -n k8s.io image import --base-name {name} {image}")

        identity = f"--kubeconfig {cluster.config} --hostname-override {self.name}"
        self.start(
            "kubelet",
            f"""{cluster.programs}/kubelet {identity} --config {path}/kubelet.json
            --node-ip {address} --node-labels vmfork.io/runtime=true --housekeeping-interval 30s""",
        )
        self.start(
            "proxy",
            f"""{cluster.programs}/kube-proxy {identity} --proxy-mode nftables
            --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0""",
        )

    def write_settings(self, pods, registry):
        path = self.path
        (path / "containerd.toml").write_text(
            f"""version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            grpc.address = "{self.socket}"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{IMAGE}"
            disable_apparmor = true
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{path}/cni" }}
            containerd.default_runtime_name = "vmfork"
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.vmfork]
            runtime_type = "io.containerd.vmfork.v2"
            pod_annotations = ["vmfork.io/*"]
            """
        )
        addresses = {"type": "host-local", "subnet": pods, "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        (path / "cni/pods.conflist").write_text(json.dumps(network))
        (path / "containers/policy.json").write_text(
            '{"default": [{"type": "insecureAcceptAnything"}]}'
        )
        (path / "containers/registries.conf").write_text(
            f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n'
        )
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self.socket}",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupRoot": f"/{self.name}",
            "clusterDNS": ["10.96.0.10"],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "syncFrequency": "20s",
            "makeIPTablesUtilChains": False,
            "localStorageCapacityIsolation": False,
            "volumePluginDir": "/var/lib/plugins",
            "evictionHard": {"memory.available": "1Mi"},
        }
        (path / "kubelet.json").write_text(json.dumps(kubelet))

    def start(self, name, command):
        return self.cluster.start(f"{self.name}-{name}", command, self.enter, self.store.env)

    def sh(self, script):
        return run(*self.enter, "sh", "-ec", script, deadline=PATIENCE).out

    def shims(self):
        return run("pgrep", "-f", f"shim-vmfork.*{self.socket}", status=None).out.split()

    def kill_shims(self):
        for pid in self.shims():
            kill(int(pid))

    def vm_of(self, pod):
        vms = self.store.call("vm.list", all=True)["vms"]
        (found,) = [vm for vm in vms if vm["labels"]["io.kubernetes.pod.name"] == pod]
        return found

    def probes_passed(self, pod):
        """The lesser of the counts for its readiness and its liveness."""
        metrics = self.sh("curl -sSk https://127.0.0.1:10250/metrics/probes")
        counts = re.findall(f'^prober_probe_total.*pod="{pod}".*successful.* (.*)', metrics, re.M)
        return min(map(int, counts)) if len(counts) == 2 else 0

    def traces(self):
        """All that a pod could leave on the node."""
        return {
            "store": self.store.contents(),
            "images": self.store.call("image.list")["images"],
            "shims": self.shims(),
            "cgroups": [str(each) for each in self.cgroup.glob("**/pod*") if each.is_dir()],
            "pods": os.listdir(self.path / "lib/kubelet/pods"),
            "network": self.sh("ls /run/netns; ip -o link | grep -c veth || true"),
        }
