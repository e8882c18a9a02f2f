"""A run that release 0.1 stored. It is never made again: every later release must open it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hil


@pytest.fixture
def run(tmp_path):
    return hil.load(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "run"))


def test_it_lists_and_gives_its_tables(run):
    [line] = hil.list_runs(run.folder)
    assert (line["name"], line["status"], line["chip"]) == ("format 1", "finished", "realistic")
    assert run.steps["inferences"].iloc[-1] <= run.state.inferences == line["inferences"]
    assert run.state.setting.shape == (line["parameters"],)
    assert run.plot().axes


def test_it_predicts_what_its_chip_read(run):
    read = run.solution
    error = np.linalg.norm(read["u"] - read["u_reference"]) / np.linalg.norm(read["u_reference"])
    assert error == pytest.approx(run.summary["rel_l2_error"])
    assert run.predict(read)[:, 0] == pytest.approx(read["u"].to_numpy(), abs=0.01)
