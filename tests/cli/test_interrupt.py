import subprocess
import sys

STUCK_TIDYING = """import signal, threading
from provision import cli

def command(**_):
    held = threading.Lock()
    held.acquire()
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        held.acquire()

cli.app, cli.TIDYING_SECONDS = command, 1
cli.main()
"""


def test_ctrl_c_ends_a_command_whose_tidying_is_stuck():
    assert subprocess.run([sys.executable, "-c", STUCK_TIDYING], timeout=60).returncode == 130
