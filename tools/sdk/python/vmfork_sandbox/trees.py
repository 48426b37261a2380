"""A local directory, to and from tar. A sandbox's archive is not trusted."""

import os
import shutil
import tarfile
from pathlib import Path
from typing import IO

from .errors import SandboxError


def pack(directory: Path, file: IO[bytes]) -> None:
    if not directory.is_dir():
        raise NotADirectoryError(f"{directory} is not a directory")
    with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(directory.resolve(), ".")


def unpack(file: IO[bytes], directory: Path) -> None:
    """Writes nothing outside `directory`, and follows no link."""
    directory.mkdir(parents=True, exist_ok=True)
    top = directory.resolve()
    with tarfile.open(fileobj=file, mode="r|") as archive:
        for member in archive:
            path = top / member.name
            if path.name == ".." or path.parent.resolve() != path.parent or top not in path.parents:
                raise SandboxError(f"{member.name!r} leads out of {directory}", "bad_gateway")
            if path.is_symlink() or path.is_file():
                path.unlink()
            if member.isdir():
                path.mkdir(member.mode & 0o777 | 0o700, exist_ok=True)
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.isreg() and (content := archive.extractfile(member)):
                with path.open("xb") as copy:
                    shutil.copyfileobj(content, copy)
                path.chmod(member.mode & 0o777)
                os.utime(path, (member.mtime, member.mtime))
