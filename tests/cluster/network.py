"""Running a command in a network of its own, which has only loopback, so that nothing in it can reach another host."""

import os
import socket
import subprocess


def on_loopback(*command):
    """The command, in new namespaces. Whatever it leaves running is killed when it ends."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    # The shell stays as process 1, to reap orphans.
    return [*unshare, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh", *command]


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def why_not_on_loopback():
    try:
        trial = subprocess.run(on_loopback("true"), capture_output=True, text=True)
    except FileNotFoundError:
        return "there is no unshare command"
    return trial.stderr.strip() if trial.returncode else None
