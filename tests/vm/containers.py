"""A containerd of the tests' own, and pods made on it the way that its CRI plugin makes them."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from clients import Client, Terminal
from harness import MIB, Vm, kill, read_proc, run, wait_for

RUNTIME = ("--runtime", "io.containerd.vmfork.v2")
IMAGE = "localhost/box:1"
CRI = "io.kubernetes.cri."
NODE_ADDRESS = "10.88.0.1"


class Containerd:
    def __init__(self, store, path, cri=""):
        """Its CRI plugin is off unless `cri` has settings for it."""
        self.store, self.path = store, path
        self.address = path / "containerd.sock"
        self.log = store.path / "containerd.log"
        self.env = store.env | {"CONTAINERD_ADDRESS": str(self.address)}
        self.pods = 0
        disabled = ["io.containerd.internal.v1.opt"] + (
            [] if cri else ["io.containerd.grpc.v1.cri"]
        )
        (path / "config.toml").write_text(
            f"""version = 2
            root = "{path}/root"
            state = "{path}/state"
            disabled_plugins = {json.dumps(disabled)}
            grpc.address = "{self.address}"
            {cri}
            """
        )

    def start(self, beside=()):
        with self.log.open("a") as log:
            since = log.tell()
            command = [*beside, "containerd", "--config", self.path / "config.toml"]
            self.process = subprocess.Popen(command, env=self.env, stderr=log)
        wait_for(lambda: b"successfully booted" in self.log.read_bytes()[since:], "containerd")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def shims(self):
        """Maps each container's id to its shim's pid."""
        lines = {
            int(process.name): read_proc(process / "cmdline").split("\0")
            for process in Path("/proc").glob("[0-9]*")
        }
        return {
            words[words.index("-id") + 1]: pid
            for pid, words in lines.items()
            if str(self.address) in words and "-id" in words
        }

    def ctr(self, *arguments, **options):
        return run("ctr", *arguments, env=self.env, **options)

    def spawn(self, *arguments, on_terminal=False):
        kind = Terminal if on_terminal else Client
        return self.store.clients.enter_context(kind(["ctr", *map(str, arguments)], self.env))

    def sh(self, container, script, *before, **options):
        command = ("task", "exec", "--exec-id", os.urandom(4).hex(), container, "sh", "-ec", script)
        return self.ctr(*before, *command, **options).out

    def remove(self, container):
        self.ctr("task", "rm", "-f", container)
        self.ctr("container", "rm", container)

    def vms(self, **labels):
        listed = self.store.call("vm.list", all=True)["vms"]
        return [Vm(self.store, vm["id"]) for vm in listed if labels.items() <= vm["labels"].items()]


@contextlib.contextmanager
def containerd(store, path, cri=""):
    store.vmctl("daemon", "start")
    server = Containerd(store, path, cri)
    server.start()
    try:
        yield server
    finally:
        server.kill()
        for pid in server.shims().values():
            kill(pid)


class Pod:
    """A network namespace with an address, and a sandbox in it."""

    def __init__(self, server, name, namespace="team", **annotations):
        server.pods += 1
        self.server, self.name = server, name
        self.id = f"{name}-{server.pods}"
        self.address = f"10.88.0.{server.pods + 1}"
        self.directory = server.path / self.id
        self.directory.mkdir()
        (self.directory / "etc-hosts").write_text(f"{self.address} {name}\n")
        identity = {"id": self.id, "uid": self.id, "name": name, "namespace": namespace}
        self.annotations = {f"{CRI}sandbox-{key}": value for key, value in identity.items()} | {
            f"vmfork.io/{key.replace('_', '-')}": value for key, value in annotations.items()
        }
        inside = f"link set lo up\naddr add {self.address} peer {NODE_ADDRESS} dev eth0"
        run(
            *("sh", "-ec"),
            f"""ip netns add {self.id}
            ip link add pod{server.pods} up type veth peer eth0 netns {self.id}
            ip addr add {NODE_ADDRESS} peer {self.address} dev pod{server.pods}
            echo '{inside}\nlink set eth0 up\nroute add default via {NODE_ADDRESS}' |
                ip -n {self.id} -batch -""",
        )
        self.containers = []
        self._run(self.id, "sandbox", ["pause"], [])

    def _run(self, id, kind, command, mounts, name="", detach=True, **options):
        network = {"type": "network", "path": f"/run/netns/{self.id}"}
        spec = {
            "ociVersion": "1.0.2",
            "hostname": self.name if kind == "sandbox" else "",
            "root": {"path": str(self.server.rootfs)},
            "process": {"args": command, "cwd": "/", "user": {"uid": 0, "gid": 0}},
            "mounts": mounts,
            "annotations": self.annotations
            | {f"{CRI}container-type": kind, f"{CRI}container-name": name},
            "linux": {
                "namespaces": [network, {"type": "pid"}, {"type": "ipc"}],
                "cgroupsPath": f"/pods/{id}",
                "resources": {"memory": {"limit": 128 * MIB}},
            },
        }
        (self.directory / "spec").write_text(json.dumps(spec))
        how = ("-d", "--null-io") if detach else ("--rm",)
        result = self.server.ctr(
            "run", *how, *RUNTIME, "--config", self.directory / "spec", id, **options
        )
        if detach:
            self.containers.append(id)
        return result

    def volume(self, kind, name, **files):
        directory = self.directory / f"kubernetes.io~{kind}" / name
        directory.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (directory / file).write_text(text)
        return directory

    def run(self, script, volumes=None, name="app", **options):
        """`volumes` maps paths in the guest to folders. Secrets are read-only."""
        volumes = {"/etc/hosts": self.directory / "etc-hosts"} | (volumes or {})
        mounts = [
            {"type": "bind", "destination": path, "source": str(source)}
            | {"options": ["rbind", "ro" if "~secret" in str(source) else "rw"]}
            for path, source in volumes.items()
        ]
        id = f"{self.id}-{name}"
        return self._run(id, "container", ["sh", "-ec", script], mounts, name, **options)

    def refuses(self, volumes=None, name="app"):
        with self.server.store.unchanged():
            return self.run("sleep inf", volumes, name, detach=False, status=1).err

    @property
    def vm(self):
        (only,) = self.server.vms(**{"io.kubernetes.pod.uid": self.id})
        return only

    def get(self, path="/", *options, **more):
        return run("curl", "-sS", *options, f"http://{self.address}{path}", **more).out

    def remove(self):
        while self.containers:
            self.server.remove(self.containers.pop())
        run("ip", "netns", "del", self.id)
