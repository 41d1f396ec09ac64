import gzip
import os
import subprocess

import pytest

from provision.cluster.checks import check_hosts
from provision.cluster.ipsec import kernel_script, lacking_modules
from provision.cluster.verify import _problem
from tests.cluster.imagined import bare, wanted, with_system

RELEASE = os.uname().release
ENCRYPTED = "network: {encrypted: true}"
CONFIG = """CONFIG_NET=y
CONFIG_XFRM_USER=y
CONFIG_INET_ESP=m
CONFIG_INET_ESP_OFFLOAD=m
CONFIG_CRYPTO_GCM=y
CONFIG_NETFILTER_XT_MATCH_POLICY=m
CONFIG_NETFILTER_XT_MATCH_BPF=m
"""
NO_ESP = CONFIG.replace("CONFIG_INET_ESP=m", "# CONFIG_INET_ESP is not set")
BOOT, LISTS = f"boot/config-{RELEASE}", f"lib/modules/{RELEASE}/modules"
MODULES = {
    f"{LISTS}.builtin": "kernel/crypto/gcm.ko\nkernel/net/xfrm/xfrm_user.ko\n",
    f"{LISTS}.dep": "kernel/net/ipv4/esp4.ko.zst: kernel/a.ko.zst\nkernel/net/xt_policy.ko.xz:\n",
}


@pytest.mark.parametrize(
    ("files", "lacking"),
    [
        ({}, ()),
        ({BOOT: CONFIG}, ()),
        ({BOOT: NO_ESP}, ("esp4",)),
        ({"proc/config.gz": NO_ESP, BOOT: CONFIG}, ("esp4",)),
        ({BOOT: CONFIG, **MODULES}, ("xt_u32 or xt_bpf",)),
    ],
    ids=["unknown", "unloaded", "not built", "running kernel first", "built but not installed"],
)
def test_what_a_kernel_lacks(tmp_path, files, lacking):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        data = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    said = subprocess.check_output(["sh", "-c", kernel_script(str(tmp_path))], text=True)
    assert lacking_modules(said) == lacking


def test_only_the_host_that_lacks_it_is_refused():
    facts = with_system(bare(2), "gpu2", lacks_for_ipsec=("esp4",))
    (problem,) = check_hosts(wanted(facts, ENCRYPTED), facts)
    assert problem.where == "gpu2" and "lacks esp4" in problem.cause


@pytest.mark.parametrize("kind", ["ssh", "stall"])
def test_a_failed_proof_names_esp(kind):
    assert "protocol 50" in _problem(wanted(bare(2), ENCRYPTED), "gpu2", kind, "timed out").fix
    assert "protocol 50" not in _problem(wanted(bare(2)), "gpu2", kind, "timed out").fix
