"""Files that earlier versions wrote must open, and mean the same. Never rewrite an archive."""

import json
import tarfile
from pathlib import Path

import pytest
from stored_samples import readings

from cmbhpc.cli import main
from cmbhpc.store.files import read_json


@pytest.fixture(params=["format-1"])
def sample(request, tmp_path):
    with tarfile.open(Path(__file__).parent / "samples" / f"{request.param}.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    return tmp_path


def test_every_format_reads_as_it_did(sample):
    found = readings(sample)
    for name, expected in json.loads((sample / "readings.json").read_text()).items():
        assert found[name] == pytest.approx(expected, rel=1e-3), name


def test_the_settings_load_and_finished_stages_stay_finished(sample, capsys):
    assert main(["status", "--out", str(sample)]) == 0
    states = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    for record in map(read_json, sample.glob("[dm]*/*/stage.json")):
        assert record["name"] == "sky" or states[record["name"]] == record["summary"]
