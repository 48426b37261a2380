"""Starting a cached image, small and large. There is no peer: the large is held to the small."""

import hashlib
import io
import json
import os
import shutil
import sys
import tarfile
import time
from contextlib import ExitStack
from pathlib import Path

import agent
from linux import COMMAND, MEMORY_MIB, OUTPUT, build_root
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import Vmm

NAME = "image"
TITLE = "a cached image is started, and runs one command"

FILE_SIZE = 250_000
OCI = "application/vnd.oci.image"


def add_blob(path: Path, kind: str) -> dict[str, object]:
    with path.open("rb") as file:
        name = hashlib.file_digest(file, "sha256").hexdigest()
    size = path.rename(path.with_name(name)).stat().st_size
    return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{name}", "size": size}


def write_layout(directory: Path, megabytes: int) -> None:
    """Busybox, and files of noise."""
    blob = directory / "blobs/sha256/new"
    blob.parent.mkdir(parents=True)
    noise = os.urandom(FILE_SIZE)
    with tarfile.open(blob, "w", format=tarfile.USTAR_FORMAT) as tar:
        tar.copybufsize = FILE_SIZE  # type: ignore[attr-defined]
        tar.add(build_root().with_name("rootfs"), ".")
        for number in range(megabytes * 10**6 // FILE_SIZE):
            header = tarfile.TarInfo(f"opt/{number // 100}/{number}")
            header.size = FILE_SIZE
            tar.addfile(header, io.BytesIO(noise))
    layer = add_blob(blob, "layer.v1.tar")

    blob.write_text(json.dumps({"rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}))
    config = add_blob(blob, "config.v1+json")
    blob.write_text(json.dumps({"schemaVersion": 2, "config": config, "layers": [layer]}))
    index = {"schemaVersion": 2, "manifests": [add_blob(blob, "manifest.v1+json")]}
    (directory / "index.json").write_text(json.dumps(index))


def start(vmfork: Vmfork, image: str) -> Sample:
    os.sync()
    began = time.perf_counter()
    vm = vmfork.call(
        "vm.run", image=image, command=COMMAND, attach=True, memory=MEMORY_MIB << 20, network="none"
    )
    with ExitStack() as stack:
        vmfork.remove_later([vm["id"]], stack)
        agent.await_output(stack.enter_context(vmfork.take_stream()), OUTPUT)
        return Sample({"first_output_ms": (time.perf_counter() - began) * 1000})


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    print(f"{NAME}: {plan.samples + 1} rounds, after the conversions", file=sys.stderr)
    samples: dict[str, list[Sample]] = {}
    with ExitStack() as stack:
        for name, megabytes in ("small", plan.small_image_mb), ("large", plan.large_image_mb):
            write_layout(work / name, megabytes)
            vmfork.call("image.pull", image=f"oci:{work / name}", tag=name)
            vmfork.call_later(stack, "image.remove", image=name)
            shutil.rmtree(work / name)
            samples[name] = []

        for _round in range(plan.samples + 1):
            for name, taken in samples.items():
                taken.append(start(vmfork, name))
    return {name: Series(rest, first) for name, (first, *rest) in samples.items()}
