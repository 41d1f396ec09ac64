"""The oldest DeepSpeed that glmctl serves, and the installed one."""

import hashlib
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

OLDEST = "0.3.13"
OLDEST_SHA256 = "c3ec76c0290da4554f2917327037dfc33123e82a91dac0abc1aae94de5166950"


def download_oldest(cache: Path) -> Path:
    archive = cache / f"deepspeed-{OLDEST}.tar.gz"
    if not archive.exists():
        # Its setup.py imports torch, so pip has to run it in this environment.
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-build-isolation"]
        subprocess.run([*pip, "--dest", str(cache), f"deepspeed=={OLDEST}"], check=True)
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == OLDEST_SHA256, f"delete {archive}"
    return archive


@pytest.fixture(scope="session")
def oldest_source(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("deepspeed")
    with tarfile.open(download_oldest(pytestconfig.rootpath / "build" / "releases")) as archive:
        archive.extractall(folder, filter="data")
    return folder / f"deepspeed-{OLDEST}" / "deepspeed"


@pytest.fixture(scope="module", params=[OLDEST, "installed"])
def launcher(request: pytest.FixtureRequest) -> list[str]:
    """The command that stands for `deepspeed`."""
    source = request.getfixturevalue("oldest_source") if request.param == OLDEST else ""
    return [sys.executable, str(Path(__file__).with_name("run_launcher.py")), str(source)]
