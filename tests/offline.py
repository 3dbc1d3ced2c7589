"""Runs a command in a network namespace that has only loopback: python offline.py COMMAND ..."""

import fcntl
import os
import socket
import struct
import sys

if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        os.execvp(
            "unshare", ["unshare", "--map-root-user", "--net", sys.executable, __file__, "--inside", *sys.argv[1:]]
        )
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running
    os.execvp(sys.argv[2], sys.argv[2:])
