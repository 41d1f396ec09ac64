import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from provision.health.outputs import explain_output
from tests.support import tool_outputs as outputs

HEALTHY = {
    "topology": outputs.TOPOLOGY,
    "nvlink": outputs.NVLINK_CAPABILITIES,
    "devices": outputs.PCIE_CSV,
    "rdma": outputs.DEVINFO,
    "collective": outputs.NCCL_TESTS,
    "p2p": outputs.P2P,
}
FAULTY = {
    "nvlink_inactive": (outputs.NVLINK_STATUS, "GPU 5: 11"),
    "rdma_port_down": (outputs.IBSTAT, "mlx5_2:2"),
    "pcie_narrowed": (outputs.PCIE_CSV.replace("16, 16", "4, 16"), "device 4 runs at x4 of x16"),
    "ecc_errors": ("name, ecc.errors.uncorrected.volatile.total\nTesla T4, 6\n", "count of 6"),
    "device_unhealthy": ("index, power.draw [W]\n2, [GPU requires reset]\n", "requires reset"),
    "collective_wrong_values": (outputs.NCCL_TESTS.replace("0 OK", "2 FAILED"), "values: 2"),
    "p2p_slow": (outputs.P2P.replace("48.23", "0.71"), "GPU1 to GPU0: 0.71"),
}


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_output_has_no_finding_however_it_is_pasted(kind):
    text = HEALTHY[kind]
    output = explain_output(text)
    assert (output.kind, output.findings) == (kind, [])
    for pasted in (
        text.expandtabs().replace(" ", "\u00a0"),
        text.replace("\n", "\r\n\r\n"),
        prefixed("> ", text),
        f"```\nops@n1:~$ tool\n{text}ops@n1:~$\n```",
    ):
        assert explain_output(pasted) == output


@pytest.mark.parametrize("cause", FAULTY)
def test_a_fault_is_named(cause):
    text, evidence = FAULTY[cause]
    [finding] = explain_output(text).findings
    assert finding.cause == cause and evidence in finding.evidence


def test_a_fault_is_pinned_to_its_host():
    healthy = outputs.NVLINK_STATUS.replace("<inactive>", "25 GB/s")
    output = explain_output(prefixed("n1: ", healthy) + prefixed("n2: ", outputs.NVLINK_STATUS))
    assert (output.facts["active_links"], output.facts["inactive_links"]) == (7, 1)
    assert [finding.host for finding in output.findings] == ["n2"]


def test_links_that_the_driver_does_not_list_are_not_counted():
    message = "NVML: Unable to retrieve NVLink information as all links are inActive"
    output = explain_output(f"{outputs.NVLINK_CAPABILITIES}GPU 1: NVIDIA A100\n{message}\n")
    assert output.facts["inactive_links"] is None
    assert "GPU 1: all" in output.findings[0].evidence


def test_two_outputs_in_one_file_are_both_read():
    output = explain_output(outputs.IBSTAT + outputs.TOPOLOGY)
    assert (output.kind, output.facts["links"]["GPU0"]["GPU1"]) == ("topology", "NV4")
    assert [finding.cause for finding in output.findings] == ["rdma_port_down"]


@pytest.mark.parametrize(
    "line", [" iteration 10/ 500 | lm loss 7.1", "RuntimeError: no", "n1:7:7 [0] NCCL INFO Using"]
)
def test_a_log_that_embeds_a_table_is_a_log(line):
    assert explain_output(f"{outputs.PCIE_CSV}{line}\n") is None


WORDS = sorted({word for text in HEALTHY.values() for word in text.split()} | {"\n", "9" * 5000})


@given(st.sampled_from(list(HEALTHY.values())), st.data())
def test_damage_gives_plain_json_or_nothing(text, data):
    words = text.split(" ")
    words[data.draw(st.integers(0, len(words) - 1))] = data.draw(st.sampled_from(WORDS) | st.text())
    if output := explain_output(" ".join(words)):
        json.dumps(output.facts, allow_nan=False)
        assert "\x1b" not in "".join(output.lines)
