"""Picks the verb, and imports only its module: every SSH session starts here."""

import importlib
import os
import sys

VERBS = {
    "boot": "container",
    "configure": "container",
    "inspect": "container",
    "sweep": "container",
    "unlink": "launch_files",
    "session": "wrapper",
    "execute": "wrapper",
    "shell": "wrapper",
    "attend": "agent",
    "supervise": "supervisor",
    "serve": "desk",
    "verify": "mesh",
    "echo": "mesh",
}


def main() -> None:
    verb, arguments = sys.argv[1], sys.argv[2:]
    if verb == "session":
        asked = os.environ.get("SSH_ORIGINAL_COMMAND")
        verb = {"glmctl-node attend": "attend", "glmctl-node echo": "echo"}.get(asked or "", verb)
    module = importlib.import_module("." + VERBS[verb], __package__)
    try:
        sys.exit(getattr(module, verb)(*arguments))
    except BrokenPipeError:
        os._exit(1)  # the caller has gone, so nobody is left to tell
    except OSError as error:
        sys.exit("glmctl: {}".format(error))
