"""Runs its arguments as a command for which io_uring_setup fails, as in many containers."""

import ctypes
import errno
import os
import struct
import sys

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
BPF_LOAD_WORD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 0x00050000, 0x7FFF0000
SYS_IO_URING_SETUP = 425

FILTER = [
    (BPF_LOAD_WORD, 0, 0, 0),  # The system call's number.
    (BPF_JUMP_IF_EQUAL, 0, 1, SYS_IO_URING_SETUP),
    (BPF_RETURN, 0, 0, SECCOMP_RET_ERRNO | errno.EPERM),
    (BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW),
]


def prctl(*arguments):
    words = [ctypes.c_ulong(word) for word in (*arguments, 0, 0, 0)[:5]]
    if ctypes.CDLL(None, use_errno=True).prctl(*words):
        sys.exit(f"prctl: {os.strerror(ctypes.get_errno())}")


code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in FILTER))
header = ctypes.create_string_buffer(struct.pack("HP", len(FILTER), ctypes.addressof(code)))
prctl(PR_SET_NO_NEW_PRIVS, 1)
prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(header))
os.execvp(sys.argv[1], sys.argv[1:])
