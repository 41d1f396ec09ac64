import pytest
from hypothesis import given
from hypothesis import strategies as st

from provision.formats.topology import read_topology
from tests.support.topologies import matrix, paired, switched

TEXT = matrix(paired)
WHOLE = read_topology(TEXT)


def test_a_matrix_with_a_legend():
    assert (WHOLE.gpus, WHOLE.nics) == (["GPU0", "GPU1", "GPU2", "GPU3"], ["mlx5_0", "mlx5_bond_1"])
    assert list(WHOLE.links["GPU2"].values()) == ["SYS", "SYS", "X", "NV4", "SYS", "PXB"]
    assert (WHOLE.cpu_affinity["GPU3"], WHOLE.numa_node["GPU3"]) == ("12-23,36-47", 1)


@given(
    gap=st.sampled_from(["\t", " ", "    ", "\u00a0 "]),
    prefix=st.sampled_from(["", "gpu01: ", "> ", "[rank3]: ", "INFO 12:00:01 "]),
    end=st.sampled_from(["\n", "\r\n", "\n\n"]),
    code=st.sampled_from(["", "\x1b[4m", "[4m"]),
)
def test_however_it_is_pasted(gap, prefix, end, code):
    lines = TEXT.replace("GPU0", code + "GPU0", 1).replace("\t", gap).splitlines()
    assert read_topology(end.join(prefix + line for line in lines)) == WHOLE


@pytest.mark.parametrize("titles", [3, 1])
def test_a_cut_anywhere_loses_values_and_changes_none(titles):
    text = matrix(switched, nics=())
    if titles == 1:
        text = "\n".join("\t".join(line.split("\t")[:6]) for line in text.split("\n"))
    whole = read_topology(text)
    for cut in filter(None, (read_topology(text[:end]) for end in range(len(text)))):
        for gpu in cut.gpus:
            assert cut.links[gpu].items() <= whole.links[gpu].items()
            assert cut.cpu_affinity[gpu] in (None, whole.cpu_affinity[gpu])
            assert cut.numa_node[gpu] in (None, whole.numa_node[gpu])


def test_a_link_that_its_mirror_contradicts_is_unknown():
    assert read_topology(TEXT.replace("NV4", "NV8", 1)).link("GPU1", "GPU0") is None


def test_a_blank_cell_does_not_shift_the_next():
    read = read_topology("\tGPU0\tCPU Affinity\tNUMA Affinity\nGPU0\t X \t\t1\n")
    assert (read.cpu_affinity, read.numa_node) == ({"GPU0": None}, {"GPU0": None})


def test_npu_smi():
    read = read_topology("  NPU0  NPU1  CPU Affinity\nNPU0  X  HCCS  0-7\nNPU1  HCCS  X  8-15\n")
    assert (read.link("NPU0", "NPU1"), read.cpu_affinity["NPU1"]) == ("HCCS", "8-15")


@given(st.text())
def test_other_text_is_no_matrix(text):
    assert read_topology(f"{text}\n\tGPU0\tGPU1\nGPU0\tX\tOK\nGPU1\tOK\tX\n") is None
