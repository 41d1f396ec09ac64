"""The ways into a container: an SSH session from a peer, `glmctl exec` and `glmctl shell`."""

import os
import shlex
import subprocess
import sys
import threading

from . import processes
from .environment import SHELL, cluster_interface, environment, shell_argv, without_forwarded
from .files import HOST, read_json
from .keeper import REFUSED, Kept, become
from .share import MARK, Share


def session() -> int:
    """sshd's ForceCommand."""
    host = read_json(HOST)
    line = os.environ.get("SSH_ORIGINAL_COMMAND") or "exec " + SHELL
    if line.strip() == "hostname -I":
        # DeepSpeed takes the first word as the master address; a bridge's would hang the run.
        print(cluster_interface(host)[1])
        return 0
    if MARK not in os.environ:
        env = environment(host, host["env"])
        become(shell_argv(line, host), env, env.get("HOME", "/"))

    share = Share(os.environ[MARK])
    order = share.order()
    if not share.is_live():
        print("glmctl: this run has ended, or does not hold this host", file=sys.stderr)
        return REFUSED
    line = without_forwarded(line, order["forwarded"])
    env = environment(host, order["env"])
    record = {"role": "session", "command": line}
    return Kept(share, record, shell_argv(line, order), env, env.get("HOME", "/")).wait()


def execute(*words: str) -> int:
    """Run the words, and end them when standard input closes: the operator has gone."""
    host = read_json(HOST)
    processes.adopt_orphans()
    command = subprocess.Popen(
        shell_argv("exec " + " ".join(map(shlex.quote, words)), host),
        env=environment(host, host["env"]),
        cwd=host["workdir"],
        stdin=subprocess.DEVNULL,
    )
    abandoned = threading.Event()

    def end_when_abandoned() -> None:
        while os.read(0, 4096):
            pass
        abandoned.set()
        processes.end(lambda: processes.family([os.getpid()]))

    watcher = threading.Thread(target=end_when_abandoned, daemon=True)
    watcher.start()
    code = command.wait()
    if abandoned.is_set():
        watcher.join()
    return code if code >= 0 else 128 - code


def shell() -> None:
    host = read_json(HOST)
    become(shell_argv("exec " + SHELL, host), environment(host, host["env"]), host["workdir"])
