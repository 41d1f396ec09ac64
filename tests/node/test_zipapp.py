import ast
import io
import subprocess
import sys
import zipfile
from pathlib import Path

from provision.cluster.node_program import program_files
from provision.node.main import PEER_VERBS, VERBS

PACKED = program_files()["node.pyz"]


def test_it_keeps_to_python_3_6(tmp_path: Path) -> None:
    zipfile.ZipFile(io.BytesIO(PACKED)).extractall(tmp_path)
    vermin = [sys.executable, "-c", "import vermin; vermin.main()"]
    options = ["-t=3.6-", "-p=1", "--violations", "--eval-annotations", "--no-tips", str(tmp_path)]
    result = subprocess.run([*vermin, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_it_imports_only_the_standard_library() -> None:
    archive, imported = zipfile.ZipFile(io.BytesIO(PACKED)), set()
    for name in archive.namelist():
        for item in ast.walk(ast.parse(archive.read(name), feature_version=(3, 6))):
            if isinstance(item, ast.Import):
                imported |= {alias.name for alias in item.names}
            elif isinstance(item, ast.ImportFrom) and item.module and not item.level:
                imported.add(item.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"node"}


def test_every_verb_loads_from_the_archive_alone(tmp_path: Path) -> None:
    (tmp_path / "node.pyz").write_bytes(PACKED)
    lines = ["import sys", "sys.path.insert(0, 'node.pyz')"]
    lines += [f"from node.{module} import {verb}" for verb, module in (VERBS | PEER_VERBS).items()]
    assert subprocess.call([sys.executable, "-IS", "-c", "\n".join(lines)], cwd=tmp_path) == 0
