"""Running a command in a network of its own, which has only loopback, so that nothing in it can reach another host."""

import os
import subprocess

_MARK = "ONLY_LOOPBACK"


def on_loopback(*command):
    """The command, in new namespaces. Whatever it leaves running is killed when it ends."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    # The shell stays as process 1, to reap orphans.
    return [*unshare, "sh", "-c", f'ip link set lo up && {_MARK}=1 "$@"; exit $?', "sh", *command]


def is_on_loopback():
    return _MARK in os.environ


def why_not_on_loopback():
    try:
        trial = subprocess.run(on_loopback("true"), capture_output=True, text=True)
    except FileNotFoundError:
        return "there is no unshare command"
    return trial.stderr.strip() if trial.returncode else None
