import argparse
import json
from dataclasses import replace

import numpy as np
import pytest

import gpuact as ga
from gpuact._check import exhaustive
from gpuact._cli import check
from gpuact._ops.catalogue import CATALOGUE


@pytest.fixture
def gpuact_check(monkeypatch, capsys):
    monkeypatch.setattr(check, "SAMPLES", 1 << 10)
    monkeypatch.setattr(check, "FUNCTION_SAMPLES", 1 << 10)
    parser = argparse.ArgumentParser()
    check.register(parser.add_subparsers())

    def run(*arguments):
        args = parser.parse_args(["check", *arguments])
        return args.run(args), capsys.readouterr()

    return run


@pytest.fixture
def wrong_tanh(monkeypatch):
    wrong = replace(CATALOGUE["tanh"], twin=lambda x: np.where(x > 44, np.nan, np.tanh(x)))
    monkeypatch.setitem(CATALOGUE, "tanh", wrong)


def test_the_table_names_the_adapter_and_each_case(gpuact_check):
    status, printed = gpuact_check("gelu", "swish", "logaddexp")
    assert status == 0
    assert ga.default_device().name in printed.out
    assert ("software adapter" in printed.out) == ga.default_device().is_software
    assert "gelu(approximate='tanh')  " in printed.out
    assert "swish(alpha=1.702) *" in printed.out
    assert "logaddexp +" in printed.out
    assert "The guarantee holds" in printed.out


def test_a_failure_sets_the_exit_status_and_says_where(gpuact_check, wrong_tanh):
    status, printed = gpuact_check("relu", "tanh")
    assert status == 1
    assert "float32: off by inf at x = " in printed.out
    assert "fused: inf gives 1.0, not nan" in printed.out
    assert printed.out.endswith("FAILS on this adapter for: tanh.\n")


def test_json_stays_strict_when_an_error_is_infinite(gpuact_check, wrong_tanh):
    status, printed = gpuact_check("--json", "relu", "tanh")
    report = json.loads(printed.out, parse_constant=pytest.fail)
    assert (status, report["passed"]) == (1, False)
    assert [result["float32"]["error"] for result in report["results"]] == [0, "inf"]


def test_exhaustive_draws_its_progress_apart_from_the_json(gpuact_check, monkeypatch):
    monkeypatch.setattr(exhaustive, "BLOCKS", (250, 1023))
    status, printed = gpuact_check("--exhaustive", "elu", "--json")
    defaults, variant = json.loads(printed.out)["results"]
    assert status == 0
    assert defaults["inputs"] == 2 * exhaustive.BLOCK_SIZE > variant["inputs"]
    assert "100%" in printed.err


def test_exhaustive_takes_any_function_of_one_operand_and_samples_the_others(
    gpuact_check, monkeypatch
):
    monkeypatch.setattr(exhaustive, "BLOCKS", (250,))
    status, printed = gpuact_check("--exhaustive", "log2", "hypot", "--json")
    log2, hypot = json.loads(printed.out)["results"]
    assert status == 0
    assert log2["inputs"] == exhaustive.BLOCK_SIZE > hypot["inputs"]
    assert len(hypot["float32"]["at"]) == 2


@pytest.mark.no_adapter
def test_an_unknown_name_suggests_the_nearest(gpuact_check):
    with pytest.raises(ga.GpuactError, match="Did you mean 'sigmoid'"):
        gpuact_check("sigmod")
