"""vmctl_manual.py FILE: prints the manual page vmctl(1), from what `vmctl help --json` printed."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

OPENING = r""".TH VMCTL 1 "" vmfork
.SH NAME
vmctl \- run, fork, snapshot and hibernate Linux virtual machines
.SH SYNOPSIS
.B vmctl
.I COMMAND
.RI [ OPTIONS "] [" ARGUMENTS ]
.SH DESCRIPTION
.B vmctl
works on the VMs of one store, whose daemon it starts when needed.
A
.I VM
is a name, an id or a unique prefix of an id.
A
.I SIZE
is like 512m or 1.5GiB, and a
.I DURATION
like 500ms or 1h30m."""

CLOSING = r""".SH EXIT STATUS
.BR run ", " exec " and " attach
exit as the guest's command does, or with 124 if it timed out, 125 if vmctl or the VM failed,
126 if it could not be run, and 127 if it was not found.
Other commands fail with 1.
.SH ENVIRONMENT
.TP
.B VMFORK_STORE
The store.
The default is /var/lib/vmfork for root, and ~/.local/share/vmfork for other users.
.SH SEE ALSO
.BR vmforkd (8),
.BR libvmfork (3),
and the pages in share/doc/vmfork."""


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("`", "'")


def describe(options: list[dict[str, str]], note: str = "") -> Iterator[str]:
    for option in options:
        letter = f"-{option['letter']}, " if option["letter"] else ""
        value = f" \\fI{roff(option['value'])}\\fR" if option["value"] else ""
        yield f".TP\n\\fB{roff(letter + '--' + option['name'])}\\fR{value}"
        yield roff(f"{option['help']}.{note}")


def main() -> None:
    everything = json.loads(Path(sys.argv[1]).read_bytes())
    print(OPENING, ".SH GLOBAL OPTIONS", *describe(everything["options"]), ".SH COMMANDS", sep="\n")
    described_groups = set()
    for command in everything["commands"]:
        print(f'.SS "{roff(command["usage"])}"', roff(command["summary"] + "."), sep="\n")
        lines = list(describe(command["options"]))
        if (group := command["name"].split()[0]) not in described_groups:
            lines += describe(
                command["group_options"], f" It goes before any subcommand of {group}."
            )
        described_groups.add(group)
        for line in lines:
            print(line)
    print(CLOSING)


if __name__ == "__main__":
    main()
