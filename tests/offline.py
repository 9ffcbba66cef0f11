"""`python offline.py CODE` runs it in a process that Linux kills if it opens an IPv4 socket.

Native libraries and child processes are held to that too. IPv6 is refused, as urllib3 tries it
on import.
"""

import ctypes
import errno
import platform
import socket
import struct
import sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
KILL, FAIL, ALLOW = 0x80000000, 0x00050000 | errno.EAFNOSUPPORT, 0x7FFF0000
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2


def block_sockets():
    program = [
        (LOAD, 0, 0, 0),  # The call's number.
        (IF_EQUAL, 0, 5, SOCKET_CALL[platform.machine()]),
        (LOAD, 0, 0, 16),  # Its first argument.
        (IF_EQUAL, 0, 1, socket.AF_INET),
        (RETURN, 0, 0, KILL),
        (IF_EQUAL, 0, 1, socket.AF_INET6),
        (RETURN, 0, 0, FAIL),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    if prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) or prctl(SET_SECCOMP, FILTER, header, 0, 0):
        sys.exit("Sockets cannot be blocked here.")


if __name__ == "__main__":
    block_sockets()
    exec(sys.argv[1])
