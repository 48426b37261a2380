"""The real Docker, ufw and firewalld, run from an image of their own on the lab's network."""

import contextlib
import os
import re
from pathlib import Path

from clients import Client
from harness import run, wait_for
from networks import ruleset

PATIENCE = 300


class Firewall(contextlib.ExitStack):
    def __init__(self, image, scratch):
        super().__init__()
        self.image, self.scratch, self.root = image, scratch, scratch / "root"

    def install(self):
        """Returns a PATH with its tools."""
        for name in ("lower", "upper", "work", "root", "bin"):
            (self.scratch / name).mkdir()
        layers = ",".join(f"{name}dir={self.scratch / name}" for name in ("lower", "upper", "work"))
        self.mount(self.scratch / "lower", "-o", "loop,ro", self.image)
        self.mount(self.root, "-t", "overlay", "-o", layers, "overlay")
        for name in ("proc", "sys", "sys/fs/cgroup", "dev"):
            self.mount(self.root / name, "--bind", f"/{name}")
        for name in ("iptables-nft", "iptables-legacy", "firewall-cmd"):
            tool = self.scratch / "bin" / name
            tool.write_text(
                f'#!/bin/sh\nPATH=/usr/sbin:/usr/bin exec chroot {self.root} {name} "$@"\n'
            )
            tool.chmod(0o755)
        return f"{self.scratch / 'bin'}:{os.environ['PATH']}"

    def mount(self, target, *words):
        run("mount", *words, target)
        self.callback(run, "umount", "--lazy", target)

    def command(self, script):
        return ["chroot", self.root, "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script]

    def sh(self, script):
        run(*self.command(script), deadline=PATIENCE)

    def serve(self, script):
        """Whatever it starts ends with it."""
        command = ["unshare", "--pid", "--kill-child", f"--mount-proc={self.root}/proc"]
        self.enter_context(
            Client([*command, *self.command(f"exec >/log 2>&1; {script}")], os.environ)
        )

    def cure(self, warning):
        """Runs the command that a warning gives."""
        self.sh(re.search("`(.*?)`", warning)[1])


class Ufw(Firewall):
    name = "iptables chain FORWARD"

    def start(self):
        self.sh("sed -i 's/^IPV6=.*/IPV6=no/' /etc/default/ufw; ufw enable")

    def reload(self):
        self.sh("/lib/ufw/ufw-init flush-all; /lib/ufw/ufw-init start")


class Firewalld(Firewall):
    name = "firewalld"

    def start(self):
        self.serve(
            "mkdir -p /run/dbus; dbus-daemon --system --nopidfile; firewalld --nofork --nopid"
        )
        wait_for(
            lambda: "filter_FORWARD_public" in ruleset() or "filter_FWD_public" in ruleset(),
            "firewalld",
            PATIENCE,
        )

    def reload(self):
        self.sh("firewall-cmd --reload")


class Docker(Firewall):
    name = "iptables chain FORWARD"

    def start(self):
        # Docker drops forwarding only if it is the one to turn that on.
        Path("/proc/sys/net/ipv4/ip_forward").write_text("0")
        self.serve("dockerd --storage-driver vfs")
        wait_for(lambda: "API listen" in self.log(), "Docker", PATIENCE)

    def log(self):
        log = self.root / "log"
        return log.read_text() if log.exists() else ""

    def reload(self):
        self.sh("iptables --flush FORWARD")


class LegacyUfw(Ufw):
    def start(self):
        run("modprobe", "-a", "ip_tables", "iptable_filter")  # It cannot, from its own root.
        self.sh("update-alternatives --set iptables /usr/sbin/iptables-legacy")
        super().start()
