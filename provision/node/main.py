"""Picks the verb, and imports only its module: every SSH session starts here."""

import importlib
import os
import sys

VERBS = {
    "boot": "container",
    "configure": "container",
    "inspect": "container",
    "unlink": "launch_files",
    "session": "wrapper",
    "execute": "wrapper",
    "shell": "wrapper",
    "pdsh": "pdsh",
    "supervise": "supervisor",
    "serve": "desk",
    "verify": "mesh",
    "transfer": "transfer",
    "relay": "relay",
    "examine": "examination",
    "nettest": "nettest",
}
# What other containers may ask for, over SSH.
PEER_VERBS = {
    "attend": "agent",
    "echo": "mesh",
    "send_code": "code_store",
    "hand_over": "secrets",
    "sweep": "checkup",
    "check": "checkup",
    "forget": "secrets",
}


def main() -> None:
    verb, arguments = sys.argv[1], sys.argv[2:]
    asked = os.environ.get("SSH_ORIGINAL_COMMAND", "").split()
    if verb == "session" and asked[:1] == ["glmctl-node"]:
        verb, arguments = asked[1], asked[2:]
    module = importlib.import_module("." + dict(VERBS, **PEER_VERBS)[verb], __package__)
    try:
        sys.exit(getattr(module, verb)(*arguments))
    except BrokenPipeError:
        os._exit(1)  # the caller has gone, so nobody is left to tell
    except OSError as error:
        sys.exit("glmctl: {}".format(error))
