"""The process that stands above a command of a run, owns its tree and records its exit."""

import os
import re
import signal
import sys
import time
from typing import Dict, List, Optional

from . import processes
from .files import Json, write_json
from .share import Share

REFUSED = 255


class Kept:
    """A command under its keeper, which stays until the last descendant has gone."""

    def __init__(
        self, share: Share, record: Json, argv: List[str], env: Dict[str, str], cwd: str
    ) -> None:
        self._reports, report = os.pipe()
        if os.fork() == 0:
            try:
                _keep(share, record, argv, env, cwd, report)
            except OSError as error:
                print("glmctl: {}".format(error), file=sys.stderr, flush=True)
            finally:
                os._exit(0)
        os.close(report)
        self.is_recorded = bool(os.read(self._reports, 1))

    def wait(self) -> int:
        code = os.read(self._reports, 1)
        return code[0] if code else REFUSED


def _keep(
    share: Share, record: Json, argv: List[str], env: Dict[str, str], cwd: str, report: int
) -> None:
    processes.adopt_orphans()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # not SIG_IGN, which the command would inherit
    if record["role"] == "job":
        os.setsid()
        _redirect(share.output)

    me = processes.look_up(os.getpid())
    record = dict(record, pid=os.getpid(), started=me.started if me else None, exit=None)
    path = os.path.join(share.commands_folder, "{pid}-{started}".format(**record))
    write_json(path, record)
    os.write(report, b".")
    # Checked after recording, as `Share.end` closes before it looks: one of the two sees the other.
    if not share.is_live():
        return

    child = os.fork()
    if child == 0:
        become(argv, env, cwd)
    _redirect(None)  # sshd holds a session open for as long as anyone holds its pipes
    while True:
        pid, status = os.wait()
        if pid == child:
            break
    code = processes.exit_code(status)
    write_json(path, dict(record, exit=code))
    os.write(report, bytes([code]))
    _outlast_orphans(share, record, path)


def _outlast_orphans(share: Share, record: Json, path: str) -> None:
    """A launcher that the command left in the background can still fail the run."""
    launcher = re.compile(share.order()["launcher_pattern"])
    commands: Dict[int, str] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if not pid:  # noted while they live, since the dead have no command line
            for orphan in processes.family([os.getpid()]):
                commands[orphan] = processes.command_line(orphan) or commands.get(orphan, "")
            time.sleep(0.2)
        elif status and launcher.search(commands.get(pid, "")):
            code = processes.exit_code(status)
            death = dict(record, role="orphan", command=commands[pid], exit=code)
            write_json("{}-{}".format(path, pid), death)


def become(argv: List[str], env: Dict[str, str], cwd: str) -> None:
    """Replace this process with the command."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores them, and that is inherited
    try:
        os.chdir(cwd)
        os.execve(argv[0], argv, env)
    except OSError as error:
        print("glmctl: {}".format(error), file=sys.stderr, flush=True)
        os._exit(127)


def _redirect(output: Optional[str]) -> None:
    source = os.open(os.devnull, os.O_RDONLY)
    sink = os.open(output or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    for standard, opened in enumerate((source, sink, sink)):
        os.dup2(opened, standard)
    os.close(source)
    os.close(sink)
