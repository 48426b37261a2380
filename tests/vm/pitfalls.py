"""Layers that hold what converters get wrong, and the tree that the OCI specification makes."""

import stat
import struct

from images import Entry, directory, file, hardlink, layer, symlink

# CAP_NET_RAW, permitted and effective.
CAPABILITY = {"security.capability": struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0)}

KEPT = [
    directory("t"),
    directory("t/private", 0o2750, uid=70000, gid=70001, xattrs={"user.on": b"a directory"}),
    directory("t/sticky", 0o1777),
    file("t/ping", b"ping", 0o755, xattrs=CAPABILITY),
    file("t/setuid", b"su", 0o4755, uid=1000, gid=50),
    file("t/unreadable", b"secret", 0),
    file("t/noted", xattrs={"user.long": bytes(range(256)) * 4, "trusted.x": b"y"}),
    file("t/future", b"2100", mtime=4_102_444_800),
    file("t/café 雪", b"named in UTF-8"),
    file("t/latin-\udce9", b"named in Latin-1"),
    file("t/" + "n" * 255, b"long name"),
    file("t/holes", b"start" + bytes(300_000) + b"end" + bytes(9000)),
    symlink("t/short", "ping", uid=7),
    symlink("t/long", "/far" * 100),
    Entry("t/null", stat.S_IFCHR | 0o666, device=(1, 3)),
    Entry("t/high", stat.S_IFCHR | 0o600, device=(300, 70000)),
    Entry("t/fifo", stat.S_IFIFO | 0o640),
    directory("t/many"),
    *(file(f"t/many/{number:040}", b"%d" % number) for number in range(300)),
]

# Each row is the entries of the lower layer, those of the upper, and what is then there.
ROWS = {
    "a whiteout": ([file("gone")], [file(".wh.gone")], []),
    "a whiteout of a tree": ([directory("tree"), file("tree/f")], [file(".wh.tree")], []),
    "a whiteout of nothing": ([], [file(".wh.nothing")], []),
    "hard-linked whiteouts": (
        [file("a"), file("b")],
        [file(".wh.a"), hardlink(".wh.b", "{}/.wh.a")],
        [],
    ),
    "a whiteout spares its own layer": (
        [file("f", b"old")],
        [file("f", b"new"), file(".wh.f")],
        [file("f", b"new")],
    ),
    "an opaque directory, marked late": (
        [directory("d"), file("d/old"), directory("d/sub"), file("d/sub/old")],
        [directory("d"), directory("d/sub"), file("d/sub/new"), file("d/.wh..wh..opq")],
        [directory("d"), directory("d/sub"), file("d/sub/new")],
    ),
    "directories merge": (
        [directory("d", xattrs={"user.old": b"1"}), file("d/old")],
        [directory("d", 0o700, uid=5), file("d/new")],
        [directory("d", 0o700, uid=5), file("d/old"), file("d/new")],
    ),
    "a file becomes a directory": (
        [file("x", b"file")],
        [directory("x"), file("x/f")],
        [directory("x"), file("x/f")],
    ),
    "a directory becomes a link": (
        [directory("x"), file("x/f")],
        [symlink("x", "y")],
        [symlink("x", "y")],
    ),
    "a link becomes a directory": (
        [directory("y"), symlink("x", "y")],
        [directory("x"), file("x/f")],
        [directory("y"), directory("x"), file("x/f")],
    ),
    "a link becomes a file": (
        [file("y", b"kept"), symlink("x", "y")],
        [file("x", b"new")],
        [file("y", b"kept"), file("x", b"new")],
    ),
    "a path leads through a link": (
        [directory("usr"), symlink("lib", "usr")],
        [file("lib/f")],
        [directory("usr"), symlink("lib", "usr"), file("usr/f")],
    ),
    "one of two hard links is replaced": (
        [file("a", b"old"), hardlink("b", "{}/a")],
        [file("a", b"new")],
        [file("a", b"new"), file("b", b"old")],
    ),
    "the first of two hard links is removed": (
        [file("a", b"data"), hardlink("b", "{}/a")],
        [file(".wh.a")],
        [file("b", b"data")],
    ),
    "a hard link into a lower layer": (
        [file("a", b"data", xattrs=CAPABILITY)],
        [hardlink("b", "{}/a")],
        [file(name, b"data", xattrs=CAPABILITY) for name in "ab"],
    ),
    "a capability is dropped": ([file("a", xattrs=CAPABILITY)], [file("a")], [file("a")]),
}


def column(index):
    for row, columns in ROWS.items():
        if index != 1:
            yield directory(f"t/{row}")
        for entry in columns[index]:
            placed = {"path": f"t/{row}/{entry.path}", "target": entry.target.format(f"t/{row}")}
            yield Entry(**vars(entry) | placed)


LAYERS = [layer(*KEPT, *column(0)), layer(), layer(*column(1))]
EXPECTED = {
    entry.path: entry.listed(links=2 if "into a lower layer/" in entry.path else 1)
    for entry in [*KEPT, *column(2)]
}
