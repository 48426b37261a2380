"""What a probe guest should hold, worked out from guest/probe/README.md alone."""

import copy
import struct

from harness import MIB, run
from probe import start_probe

MASK = (1 << 64) - 1
GOLDEN = 0x9E3779B97F4A7C15
RAM_DATA = 16 * MIB
DISK_SIZE = 4 * MIB


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def term(position, word):
    return mix(word ^ mix(position)) if word else 0


class Words:
    """RAM or a disk: its words by position, zero where there is none, and the probe's `sum`."""

    def __init__(self, start, end):
        self.start, self.end = start, end
        self.words = {}
        self.sum = 0

    def copy(self):
        other = copy.copy(self)
        other.words = self.words.copy()
        return other

    def store(self, position, word):
        old = self.words.pop(position, 0)
        if word:
            self.words[position] = word
        self.sum = self.sum - term(position, old) + term(position, word) & MASK

    def take(self, position, size, source, source_position):
        for step in range(0, size, 8):
            self.store(position + step, source.words.get(source_position + step, 0))


class Model:
    """Each method that takes a VM does the same to the guest and to the model."""

    def __init__(self, ram, disk, count=0):
        self.ram, self.disk, self.count = ram, disk, count

    def copy(self):
        return Model(self.ram.copy(), self.disk.copy(), self.count)

    def scatter(self, vm, count, seed, offset=None, size=None):
        offset = offset or self.ram.start
        size = size or self.ram.end - offset
        vm.tell(f"scatter {offset} {size} {count} {seed}")
        for n in range(count):
            word = mix(seed + (n + 1) * GOLDEN & MASK)
            self.ram.store(offset + word % (size // 8) * 8, word)

    def write_disk(self, vm, position, size, offset):
        vm.tell(f"disk-write {position} {size} {offset}")
        self.disk.take(position, size, self.ram, offset)

    def read_disk(self, vm, position, size, offset):
        vm.tell(f"disk-read {position} {size} {offset}")
        self.ram.take(offset, size, self.disk, position)

    def check(self, vm):
        self.count += 1
        assert vm.count() == self.count, f"{vm} is from another instant"
        for command, part in (("sum", self.ram), ("disk-sum", self.disk)):
            found = vm.number(f"{command} {part.start} {part.end - part.start}")
            assert found == part.sum, f"the {command} of {vm} is not its model's"


def start_modelled(store, scratch, *arguments, memory=64 * MIB, start=RAM_DATA):
    """Returns a probe with a disk, and a model of that and of its RAM from `start` on."""
    image = scratch / "probe.ext4"
    run("mke2fs", "-qF", "-t", "ext4", "-O", "^has_journal", image, f"{DISK_SIZE // MIB}M")
    vm = start_probe(store, "--rootfs", image, *arguments, memory=f"{memory // MIB}M")

    disk = Words(0, DISK_SIZE)
    for index, (word,) in enumerate(struct.iter_unpack("<Q", image.read_bytes())):
        if word:
            disk.store(index * 8, word)
    return vm, Model(Words(start, memory), disk)
