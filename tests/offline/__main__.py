"""Runs a command in a network namespace that has only loopback, where the system allows one."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_UNSHARE = ["unshare", "--map-root-user", "--net"]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1

command = sys.argv[1:]
if command[0] == "--inside":
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    command = command[1:]
elif shutil.which("unshare") and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0:
    command = [*_UNSHARE, sys.executable, "-m", __package__, "--inside", *command]
else:
    print("This system gives no network namespace. The tests' other guards still hold.", file=sys.stderr)
os.execvp(command[0], command)
