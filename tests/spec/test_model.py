"""What a good inventory reads as."""

from ipaddress import IPv4Network
from pathlib import Path

import pytest
from pydantic import ValidationError

from provision.assets import INVENTORIES
from provision.spec import Mount, SshSpec, check_env_name, load_inventory
from tests.spec.reading import read

GIB = 2**30


def test_two_keys_are_enough() -> None:
    inventory = read("")
    assert (inventory.version, inventory.name, inventory.storage) == (1, "glm", None)
    assert (inventory.network.name, inventory.network.mode) == ("glm_multi_node", "overlay")
    assert (inventory.container.shm, inventory.container.memlock) == (16 * GIB, -1)
    assert not inventory.container.privileged


def test_a_key_with_no_value_keeps_its_default() -> None:
    inventory = read("ssh:\nenv:\nmounts: ~\nimage: {base: null}\nnetwork: {subnet: }")
    assert (inventory.ssh, inventory.env, inventory.mounts) == (SshSpec(), {}, ())
    assert inventory.image.trainer


def test_values_are_frozen_and_nodes_can_be_keys() -> None:
    inventory = read("")
    assert len(set(inventory.nodes)) == 2
    with pytest.raises(ValidationError, match="frozen"):
        inventory.nodes[0].slots = 4


@pytest.mark.parametrize(
    "value", ["0755", "no", "1e5", "22:22", "1.10", "null", "~", "", "2022-03-01", "=mlx5", "a\tb"]
)
def test_env_values_stay_as_typed(value: str) -> None:
    assert read(f"env:\n  X: {value}").env == {"X": value}


@pytest.mark.parametrize("name", ["NODE_RANK", "GLMCTL_RUN", "1X", "A-B", "", "A\n"])
def test_env_names_are_checked_for_other_callers(name: str) -> None:
    with pytest.raises(ValueError, match=r"not a variable name|glmctl sets"):
        check_env_name(name)


@pytest.mark.parametrize("size", ["100gb", "100G", "100 GiB", "102400m", str(100 * GIB)])
def test_sizes_are_binary(size: str) -> None:
    assert read(f"container: {{shm: {size}}}").container.shm == 100 * GIB


@pytest.mark.parametrize(("text", "size"), [("unlimited", -1), ("-1", -1), ("1.5k", 1536)])
def test_memlock(text: str, size: int) -> None:
    assert read(f"container: {{memlock: {text}}}").container.memlock == size


@pytest.mark.parametrize(("word", "vendor"), [("NVIDIA", "nvidia"), ("mlu", "cambricon")])
def test_accelerator_spellings(word: str, vendor: str) -> None:
    assert read(f"accelerator: {word}").accelerator == vendor


@pytest.mark.parametrize(
    ("image", "is_built", "trainer"),
    [
        ("{}", True, True),
        ("{source: src, builder: gpu02}", True, True),
        ("{base: 'ubuntu:22.04', builder: 'unix:///run/lab.sock'}", True, False),
        ("{base: ubuntu, trainer: true}", True, True),
        ("registry.example:5000/team/glm:1.0", False, False),
        ("{archive: vendor.tar.gz, name: vendor/neuware}", False, False),
    ],
)
def test_image_origins(image: str, is_built: bool, trainer: bool) -> None:
    spec = read(f"image: {image}").image
    assert (spec.is_built, spec.trainer) == (is_built, trainer)


def test_local_paths_start_at_the_inventory_or_home(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", "/home/ops")
    ssh = read("ssh: {key: ~/id, known_hosts: keys/known}").ssh
    assert (ssh.key, ssh.known_hosts) == (Path("/home/ops/id"), Path("/site/keys/known"))


def test_mount_forms() -> None:
    assert read("mounts: [/a/, '/b:/c', '/d:/jobs:ro', '/e:ro']").mounts == (
        Mount(source="/a", target="/a"),
        Mount(source="/b", target="/c"),
        Mount(source="/d", target="/jobs", read_only=True),
        Mount(source="/e", target="/e", read_only=True),
    )


def test_a_node_overrides_ssh_key_by_key_and_keeps_only_its_own_env() -> None:
    plain, own, inline = read(
        "ssh: {user: ops, port: 2200, jump: 'me@gate:22,inner', timeout: 3}\n"
        "env: {A: 1}\n"
        "nodes: [a, {host: b, ssh: {user: root}, env: {B: 2}, devices: [1, /dev/fuse]}, me@c:23]"
    ).nodes
    assert plain.ssh == SshSpec(user="ops", port=2200, jump="me@gate:22,inner", timeout=3)
    assert own.ssh == plain.ssh.model_copy(update={"user": "root"})
    assert (own.env, own.devices) == ({"B": "2"}, (1, "/dev/fuse"))
    assert (inline.name, inline.ssh.user, inline.ssh.port) == ("c:23", "me", 23)


def test_anchors_and_merges() -> None:
    nodes = read("nodes:\n- &big {host: a, slots: 8}\n- {<<: *big, host: b, spare: yes}").nodes
    assert [(n.host, n.slots, n.spare) for n in nodes] == [("a", 8, False), ("b", 8, True)]


def test_jobs() -> None:
    jobs = read(
        "jobs:\n  a: bash a.sh\n  b:\n    command: |\n      x\n      y\n    run_on: all"
    ).jobs
    assert [(job.command, job.run_on) for job in jobs.values()] == [
        ("bash a.sh", "first"),
        ("x\ny\n", "all"),
    ]


def test_where_falls_back_to_the_nearest_parent() -> None:
    inventory = read("network:\n  subnet: 10.9.0.0/28\nnodes:\n  - a\n  - b")
    assert inventory.network.subnet == IPv4Network("10.9.0.0/28")
    assert inventory.where("network", "subnet") == "glmctl.yaml:2"
    assert inventory.where("network", "mtu") == "glmctl.yaml:1"
    assert inventory.where("storage") == "glmctl.yaml"
    assert inventory.where("nodes", 1) == inventory.nodes[1].where == "glmctl.yaml:5"


@pytest.mark.parametrize(("name", "slots"), [("v100-2x8", 8), ("mlu370-2x8", 16)])
def test_the_benchmark_clusters(name: str, slots: int) -> None:
    nodes = load_inventory(INVENTORIES / f"{name}.yaml").nodes
    assert [node.slots for node in nodes] == [slots, slots]
    assert all(node.host.endswith(".example") for node in nodes)
