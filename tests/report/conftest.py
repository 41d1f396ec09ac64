import json
import sys
from types import SimpleNamespace

import pytest

from provision.cli import main
from tests.report.logs import glm_log


@pytest.fixture
def glmctl(tmp_path, monkeypatch, capsys):
    """In a folder with the benchmark's two logs, and no inventory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLMCTL_INVENTORY", raising=False)
    (tmp_path / "gpu.log").write_text(glm_log([90000, 49000, 49012, 70000], loss=5.808))
    (tmp_path / "mlu.log").write_text(glm_log([30000, 11384.81, 11384.81, 9000], loss=5.707))

    def run(line, *words, code=0):
        monkeypatch.setattr(sys, "argv", ["glmctl", *line.split(), *words])
        with pytest.raises(SystemExit) as leaving:
            main()
        out, err = capsys.readouterr()
        assert leaving.value.code == code, err
        assert "\x1b" not in out
        is_json = "--json" in line and not code
        document = json.loads(out, parse_constant=pytest.fail) if is_json else None
        return SimpleNamespace(out=out, err=err, json=document)

    return run
