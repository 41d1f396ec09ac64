import sys
from types import SimpleNamespace

import pytest

from provision.cli import main


@pytest.fixture
def here(tmp_path, monkeypatch, capsys):
    """glmctl in this process, in an empty folder that is also its home."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("GLMCTL_INVENTORY", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)

    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["glmctl", *words])
        with pytest.raises(SystemExit) as leaving:
            main()
        out, err = capsys.readouterr()
        assert leaving.value.code == code, err
        return SimpleNamespace(out=out, err=err)

    return run
