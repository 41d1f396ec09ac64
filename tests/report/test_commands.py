"""`report` and `compare` on files."""

import csv
import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.report.logs import BOTH, GPU, MLU, glm_log


@pytest.mark.parametrize(
    ("side", "ms", "samples", "tokens", "tflops", "efficiency", "mfu"),
    [
        (GPU, 49006, "1.714", 877.6, 4.397, "3.93%", "2.96%"),
        (MLU, 11384.81, "7.378", 3777.7, 18.925, "19.71%", "14.86%"),
    ],
)
def test_the_benchmarks_figures(glmctl, side, ms, samples, tokens, tflops, efficiency, mfu):
    found = glmctl(f"report {side} --json").json
    assert found["step_ms"] == pytest.approx(ms)
    assert found["tokens_per_s"] == pytest.approx(tokens, abs=0.05)
    assert found["tflops_per_card"] == pytest.approx(tflops, abs=0.0005)
    assert (f"{found['efficiency']:.2%}", f"{found['mfu']:.2%}") == (efficiency, mfu)
    assert [line["step"] for line in found["steps"]] == [50, 100, 150, 200]
    assert {samples, efficiency, mfu} <= set(glmctl(f"report {side}").out.split())


def test_the_benchmarks_ratios(glmctl):
    found = glmctl(f"compare {BOTH} --json").json
    assert found["speedup"] == pytest.approx(4.3045, abs=1e-4)
    assert found["efficiency_ratio"] == pytest.approx(5.022, abs=1e-3)
    assert found["loss_mean_relative_error"] == pytest.approx(0.0174, abs=1e-4)
    assert (found["loss_aligned"], found["warnings"]) == (True, [])
    assert "speed-up 4.30x, efficiency ratio 5.02x" in glmctl(f"compare {BOTH}").out


@pytest.mark.parametrize("indent", ["as saved", None, 2])
def test_a_saved_report_stands_alone(glmctl, indent):
    saved = glmctl(f"report {GPU} --window 100:200 --json")
    text = saved.out if indent == "as saved" else json.dumps(saved.json, indent=indent)
    Path("saved.json").write_text(text)
    assert glmctl("report saved.json --json").json == saved.json
    assert glmctl("compare saved.json saved.json --json").json["efficiency_ratio"] == 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_saved_report_may_be_gzipped_or_utf_16(glmctl, pack, encoding, is_sorted):
    text = glmctl(f"report {GPU} --json").out.replace("gpu.log", "一号.log")
    saved = json.loads(text)
    text = json.dumps(saved, sort_keys=True) if is_sorted else text.replace("\n", "\r\n")
    Path("saved").write_bytes(pack(text.encode(encoding)))
    assert saved["origin"]["name"] == "一号.log"
    assert glmctl("report saved --json").json == saved
    assert glmctl("compare saved saved --json").json["efficiency_ratio"] == 1


def test_a_saved_report_whose_gzip_is_cut_short_is_refused(glmctl):
    Path("saved.gz").write_bytes(gzip.compress(glmctl(f"report {GPU} --json").out.encode())[:-9])
    assert "the saved report is damaged" in glmctl("report saved.gz", code=2).err


@pytest.mark.parametrize(
    "layout", [{"indent": 2}, {"separators": (",", ":")}, {"indent": "\t", "sort_keys": True}]
)
def test_a_saved_report_in_a_pipe_is_not_taken_for_a_log(glmctl, layout):
    argv = [sys.executable, "-m", "provision", "report", "-"]
    saved = json.dumps(glmctl(f"report {GPU} --json").json, **layout) + "\n"
    result = subprocess.run(argv, input=saved, capture_output=True, text=True)
    assert result.returncode == 2 and "not from a pipe" in result.stderr


@pytest.mark.parametrize("name", ["log.json", "log"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "first",
    [
        "",
        '{"attempts": 1, "seed": 3}\n',
        '{"steps": 10}\n',
        '{"steps": [1, 2]}\n',
        '{"kind": "report", "seed": 3}\n',
        '{\n  "version": 1\n}\n',
    ],
)
def test_json_lines_are_a_log(glmctl, name, count, first):
    wanted = [(10 * n, 1 / n) for n in range(1, count + 1)]
    lines = (json.dumps({"step": step, "loss": loss}) + "\n" for step, loss in wanted)
    Path(name).write_text(first + "".join(lines))
    steps = glmctl(f"report {name} --json").json["steps"]
    assert [(line["step"], line["loss"]) for line in steps] == wanted


@pytest.mark.parametrize(("name", "told"), [("a.json", "not a saved report"), ("a", "no log")])
def test_another_tools_document_is_neither_a_report_nor_a_log(glmctl, name, told):
    history = [{"loss": 0.5, "step": 10}, {"loss": 0.4, "step": 20}]
    Path(name).write_text(json.dumps({"global_step": 20, "log_history": history}) + "\n")
    assert told in glmctl(f"report {name}", code=2).err


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_long_compact_report_is_known_by_its_start(glmctl, is_sorted):
    Path("log").write_text("".join(f"step {n} loss 0.5\n" for n in range(9000)))
    saved = glmctl("report log --json").json
    Path("saved").write_text(json.dumps(saved, sort_keys=is_sorted))
    assert glmctl("report saved --json").json == saved


@pytest.mark.parametrize(
    ("damage", "told"),
    [
        (lambda text: text[:-30], "damaged"),
        (lambda text: text[: text.rindex("]")], "damaged"),
        (lambda text: text[:200], "damaged"),
        (lambda text: text.replace('"cards": 16', '"cards": -1'), "hardware.cards"),
        (lambda text: text.replace('"span": 50', '"span": 0'), "span"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade glmctl"),
        (lambda text: "[]", "not a saved report"),
    ],
)
def test_a_damaged_or_newer_report_is_refused(glmctl, damage, told):
    Path("saved.json").write_text(damage(glmctl(f"report {GPU} --json").out))
    assert told in glmctl("report saved.json", code=2).err


@pytest.mark.parametrize(
    ("flags", "known", "lacking", "flag"),
    [
        ("", "step_ms", "samples_per_s", "--batch"),
        ("--job xxlarge-perf", "step_ms", "samples_per_s", "--cards"),
        ("--batch 84", "samples_per_s", "tokens_per_s", "--job"),
        ("--job xxlarge-perf --cards 16", "tflops_per_card", "efficiency", "--card"),
        ("--job base-perf --cards 16", "step_ms", "samples_per_s", "--card"),
    ],
)
def test_no_figure_comes_from_a_guess(glmctl, flags, known, lacking, flag):
    found = glmctl(f"report gpu.log {flags} --json").json
    assert found[known] > 0 and found[lacking] is None
    assert flag in re.findall(r"--[a-z]+", found["missing"][lacking])


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("report empty.log", "no training steps"),
        ("report absent.log", "absent.log"),
        ("report gpu.log --card V100-PCIX", "V100-PCIE"),
        ("report gpu.log --job xxlarge", "xxlarge-perf"),
        ("report gpu.log --cards 0", "above 0"),
        ("report gpu.log --cards many", "whole number"),
        ("report gpu.log --peak-tflops nan", "above 0"),
        ("report gpu.log --set batch=2", "--job"),
        ("report gpu.log --window 9", "50:150"),
        ("report gpu.log --window 100:900", "steps 1 to 200"),
        ("report gpu.log --window 60:70", "whole line"),
        ("report gpu.log --json --csv", "Choose one"),
        ("report gpu.log --html gpu.log/page.html", "cannot be written"),
        ("compare gpu.log mlu.log --labels same", "two different names"),
        ("compare gpu.log mlu.log --cards 1,2,3", "A,B"),
    ],
)
def test_bad_input_names_its_fix(glmctl, line, told):
    Path("empty.log").write_text("loading the data set\n")
    refused = glmctl(line, code=2)
    assert told in refused.err and not refused.out


def test_a_short_log_says_which_steps_are_timed(glmctl):
    Path("short.log").write_text(glm_log([900, 100, 200], interval=10))
    assert "so the time is that of steps 11 to 30" in glmctl("report short.log").out


def test_csv_has_the_window_and_every_step(glmctl):
    rows = list(csv.DictReader(glmctl(f"compare {BOTH} --csv").out.splitlines()))
    assert [row["row"] for row in rows] == ["window"] * 2 + ["step"] * 8
    assert float(rows[1]["samples_per_s"]) == pytest.approx(7.378, abs=1e-3)


def test_the_page_needs_nothing_else(glmctl):
    glmctl(f"compare {BOTH} --html out/page.html")
    page = Path("out/page.html").read_text()
    assert page.count("<svg") == 2 and "4.30x" in page
    assert not [word for word in ("<script", "http:", "https:", "src=", "url(") if word in page]


def test_a_file_needs_neither_ssh_nor_docker(glmctl):
    argv = [sys.executable, "-X", "importtime", "-m", "provision", "report", *GPU.split()]
    imports = subprocess.run(argv, capture_output=True, text=True, check=True).stderr.split()
    assert not {"paramiko", "docker", "pygal"} & set(imports)
