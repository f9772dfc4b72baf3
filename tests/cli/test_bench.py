import argparse
import json

import pytest

import gpuact as ga
from gpuact._cli import bench


def run(*arguments):
    parser = argparse.ArgumentParser()
    bench.register(parser.add_subparsers())
    args = parser.parse_args(["bench", *arguments])
    return args.run(args)


def test_the_report_names_the_adapter_and_each_activation(capsys):
    assert run("ReLU", "--size", "1024", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["adapter"] == str(ga.default_device())
    assert [row["name"] for row in report["activations"]] == ["copy", "ReLU"]
    assert set(report["overtakes_numpy"]) == {"on_device", "with_transfers"}


def test_all_that_a_whole_run_measures_can_be_chosen(capsys):
    assert run("threshold", "chain", "--size", "1024", "--json") == 0
    names = [row["name"] for row in json.loads(capsys.readouterr().out)["activations"]]
    assert names == ["copy", "threshold", "chain of eight"]


@pytest.mark.no_adapter
@pytest.mark.parametrize("arguments", [["--size", "3"], ["relux"]])
def test_bad_arguments_are_refused_before_any_output(arguments, capsys):
    with pytest.raises(ga.GpuactError):
        run(*arguments)
    assert capsys.readouterr().out == ""
