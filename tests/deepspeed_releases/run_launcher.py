"""run_launcher.py SOURCE ARGS...: DeepSpeed's own launcher, from SOURCE or, if empty, installed."""

import importlib
import sys
from types import ModuleType
from unittest.mock import MagicMock

source, *arguments = sys.argv[1:]
if source:
    # The package's __init__ loads a training engine that needs a PyTorch of its day. The launcher
    # uses neither.
    package = sys.modules["deepspeed"] = ModuleType("deepspeed")
    package.__path__ = [source]
    for name in ("", ".cuda", ".distributed", ".utils", ".utils.data", ".utils.data.distributed"):
        sys.modules[f"torch{name}"] = MagicMock()

runner = importlib.import_module("deepspeed.launcher.runner")
sys.executable = "remote-python"  # the test's stand-in, found on PATH
runner.main(arguments)
