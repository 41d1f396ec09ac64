import pytest
from hypothesis import given
from hypothesis import strategies as st

from provision.errors import BadInput
from provision.spec import load_inventory
from provision.transfer.sides import host_folders, read_ports, read_sides


@pytest.fixture(scope="module")
def inventory(tmp_path_factory):
    path = tmp_path_factory.mktemp("sides") / "glmctl.yaml"
    path.write_text("accelerator: cpu\nnodes: [gpu, 'gpu:2222', 'fd00::1']\n")
    return load_inventory(path)


@pytest.mark.parametrize(
    ("text", "hosts", "path"),
    [
        ("gpu:a:b", ["gpu"], "a:b"),
        ("gpu:2222:/x", ["gpu:2222"], "/x"),
        ("glm-gpu-2222:", ["gpu:2222"], ""),
        ("fd00::1:x", ["fd00::1"], "x"),
        ("[fd00::1]:x", ["fd00::1"], "x"),
        (":x", ["gpu", "gpu:2222", "fd00::1"], "x"),
    ],
)
def test_sides(inventory, text, hosts, path):
    remote, local = read_sides(inventory, text, "./gpu:12:00")
    assert ([node.name for node in remote.nodes], remote.path) == (hosts, path)
    assert (local.nodes, local.path) == ((), "./gpu:12:00")


@pytest.mark.parametrize(
    ("source", "target", "said"),
    [
        ("a", "b", "on this machine"),
        (":a", "gpu:b", "in containers"),
        ("gpo:/a", ".", "Did you mean `gpu`"),
        (":a", "", "empty"),
    ],
)
def test_bad_sides(inventory, source, target, said):
    with pytest.raises(BadInput, match=said):
        read_sides(inventory, source, target)


@given(st.lists(st.text("aA:_./", min_size=1, max_size=2), unique=True))
def test_each_host_has_its_own_plain_folder(names):
    folders = host_folders(names).values()
    assert len({folder.lower() for folder in folders}) == len(names)
    assert not any(folder.startswith(".") or {"/", ":"} & set(folder) for folder in folders)


def test_ports():
    assert [read_ports(text) for text in ("6006", "0:80")] == [(6006, 6006), (0, 80)]


@pytest.mark.parametrize("text", ["", "0", "65536", "70000:80", "web", "1:2:3", "٦"])
def test_bad_ports(text):
    with pytest.raises(BadInput, match="not a port"):
        read_ports(text)
