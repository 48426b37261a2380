"""Container images made entry by entry, a registry on loopback, and listings to compare."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import socket
import stat
import subprocess
import tarfile
import tempfile
import zlib
from collections import namedtuple
from dataclasses import dataclass, field

from harness import PLATFORM, run, wait_for

MTIME = 1_700_000_000
OCI = "application/vnd.oci.image"
TAR_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFCHR: tarfile.CHRTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
    0: tarfile.LNKTYPE,
}

# A line of tests/guest/list-tree.
Listed = namedtuple("Listed", "mode uid gid links mtime content xattrs")


@dataclass
class Entry:
    path: str
    mode: int
    data: bytes = b""
    target: str = ""
    device: tuple = (0, 0)
    uid: int = 0
    gid: int = 0
    mtime: int = MTIME
    xattrs: dict = field(default_factory=dict)

    def header(self):
        info = tarfile.TarInfo(self.path)
        info.type, info.mode = TAR_TYPES[stat.S_IFMT(self.mode)], stat.S_IMODE(self.mode)
        info.size, info.linkname = len(self.data), self.target
        info.uid, info.gid, info.mtime = self.uid, self.gid, self.mtime
        info.devmajor, info.devminor = self.device
        for name, value in self.xattrs.items():
            info.pax_headers[f"SCHILY.xattr.{name}"] = value.decode(errors="surrogateescape")
        return info

    def listed(self, links=1):
        content = {
            stat.S_IFREG: f"{len(self.data)}:{zlib.crc32(self.data):08x}",
            stat.S_IFCHR: "{}:{}".format(*self.device),
        }.get(stat.S_IFMT(self.mode), self.target)
        xattrs = sorted(f"{name}={value.hex()}" for name, value in self.xattrs.items())
        return Listed(self.mode, self.uid, self.gid, links, self.mtime, content, xattrs)


def file(path, data=b"", mode=0o644, **more):
    return Entry(path, stat.S_IFREG | mode, data, **more)


def directory(path, mode=0o755, **more):
    return Entry(path, stat.S_IFDIR | mode, **more)


def symlink(path, target, **more):
    return Entry(path, stat.S_IFLNK | 0o777, target=str(target), **more)


def hardlink(path, target):
    return Entry(path, 0o644, target=str(target))


def layer(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for entry in entries:
            tar.addfile(entry.header(), io.BytesIO(entry.data))
    return output.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


COMPRESSORS = {
    "tar": bytes,
    "tar+gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "tar+zstd": lambda data: run("zstd", stdin=data).stdout,
}


class Layout:
    """An OCI layout."""

    def __init__(self, path):
        self.path, self.tagged = path, {}
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def file_of(self, descriptor):
        return self.path / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        descriptor = {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}
        self.file_of(descriptor).write_bytes(data)
        return descriptor

    def image(self, layers, config=None, form="tar", architecture=PLATFORM, diff_ids=None):
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": diff_ids or [digest(each) for each in layers]}
        self.config = self.blob("config.v1+json", {**platform, "config": config, "rootfs": rootfs})
        self.layers = [self.blob(f"layer.v1.{form}", COMPRESSORS[form](each)) for each in layers]
        manifest = {"schemaVersion": 2, "config": self.config, "layers": self.layers}
        return self.blob("manifest.v1+json", manifest) | {"platform": platform}

    def index(self, *images):
        return self.blob("index.v1+json", {"schemaVersion": 2, "manifests": images})

    def tag(self, descriptor, tag="latest"):
        """Returns the image's reference."""
        self.tagged[tag] = descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        index = {"schemaVersion": 2, "manifests": list(self.tagged.values())}
        (self.path / "index.json").write_text(json.dumps(index))
        return f"oci:{self.path}:{tag}"

    def add(self, layers, tag="latest", **options):
        return self.tag(self.image(layers, **options), tag)


def skopeo_copy(source, target, *options):
    insecure = ("--src-tls-verify=false", "--dest-tls-verify=false")
    command = ("skopeo", "--tmpdir", tempfile.gettempdir(), "copy", "--quiet", *insecure)
    run(*command, *options, source, target, deadline=1200)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port, address="127.0.0.1"):
    with socket.socket() as client:
        return client.connect_ex((address, port)) == 0


@contextlib.contextmanager
def registry(path, login=False, address="127.0.0.1"):
    """Yields its HOST:PORT. The login is user:word."""
    port = free_port()
    settings = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(path / "data")}},
        "http": {"addr": f"{address}:{port}"},
    }
    if login:
        (path / "users").write_text(
            "user:$2b$04$abcdefghijklmnopqrstuuB/GrfUOm5dtrEiT8lcouu5XB5ftbWLi\n"
        )
        settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(path / "users")}}
    (path / "registry.json").write_text(json.dumps(settings))
    command = ["docker-registry", "serve", path / "registry.json"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: is_listening(port, address), "the registry")
            yield f"{address}:{port}"
        finally:
            server.kill()


FORMS = (*COMPRESSORS, "docker-v2", "oci-archive", "docker-archive")


def publish(source, form, host, scratch):
    """Returns a reference to an image with uncompressed layers in one of FORMS."""
    if form.endswith("archive"):
        skopeo_copy(source, f"{form}:{scratch}/{form}.tar")
        return f"{form}:{scratch}/{form}.tar"

    # By way of a directory, as skopeo would reuse the layers that the registry has in another form.
    name = f"{host}/{form.replace('+', '-')}:1"
    if form != "tar":
        compression = ("--dest-compress-format", "zstd" if form == "tar+zstd" else "gzip")
        manifest = ("--format", "v2s2" if form == "docker-v2" else "oci")
        skopeo_copy(source, f"dir:{scratch}/copy", "--dest-compress", *compression, *manifest)
        source = f"dir:{scratch}/copy"
    skopeo_copy(source, f"docker://{name}", "--preserve-digests")

    manifest = run("skopeo", "inspect", "--raw", "--tls-verify=false", f"docker://{name}").out
    for each in json.loads(manifest)["layers"]:
        assert each["mediaType"].endswith("tar.gzip" if form == "docker-v2" else form)
    return name


def parse_listing(output):
    listing = {}
    for line in output.split(b"\n")[:-1]:
        path, mode, *rest = os.fsdecode(line).split("\t")
        listing[path] = Listed(int(mode, 8), *map(int, rest[:4]), rest[4], sorted(rest[5:]))
    listing.pop("lost+found", None)
    return listing


@contextlib.contextmanager
def mounted(disk, mount_point):
    run("e2fsck", "-fn", disk)
    mount_point.mkdir(exist_ok=True)
    run("mount", "-o", "loop,ro", disk, mount_point)
    try:
        yield mount_point
    finally:
        run("umount", mount_point)


def buildah_environment(scratch):
    """Keeps buildah's images with the test, and keeps it from looking anywhere else for one."""
    (scratch / "storage.conf").write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{scratch}/graph"\nrunroot = "{scratch}/run"\n'
    )
    return {"CONTAINERS_STORAGE_CONF": str(scratch / "storage.conf"), "TMPDIR": str(scratch)}
