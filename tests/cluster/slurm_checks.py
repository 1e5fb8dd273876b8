"""The job scripts on a real Slurm with two nodes. tests/cluster/slurm.sh runs these."""

import re
import shutil

import pytest
from helpers import TINY, cli, copy_of, execute, result
from scheduler import AWKWARD, Checkout, cancel_all, field, finish, log, wait_for_text
from small_runs import FEW_SKIES, checksum, losses, sets, weight_difference
from test_analyse import SMALL as FEW_ANALYSES

CAMPAIGN = (*TINY, *FEW_SKIES, *FEW_ANALYSES, "binned.shard_rows=1000")
ARRAYS = """declare -gA OPTIONS=(
    [generate_spectra]="--nodes=1 --array=1-3" [generate_maps]="--nodes=1 --array=0-1"
    [all]="--comment='two words'"
)"""


@pytest.fixture
def checkout(tmp_path):
    yield Checkout(tmp_path / "a checkout")
    cancel_all()


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    folder = tmp_path_factory.mktemp("campaign")
    out, checkout = folder / AWKWARD, Checkout(folder / "a checkout", ARRAYS)
    jobs = checkout.submit("--nodes", "2", "--out", out, *sets(*CAMPAIGN))
    (out / "config.toml").write_text("seed = 99")  # as another command might, while the jobs wait
    return out, jobs, {name: finish(job) for name, job in jobs.items()}


@pytest.fixture
def out(campaign, tmp_path):
    return copy_of(campaign[0], tmp_path / "run")


def test_a_whole_campaign(campaign):
    out, jobs, logs = campaign
    status = cli("status", out)
    assert not re.search("missing|cut off|running|other settings", status), status
    assert len(status.splitlines()) >= 29
    for theory in ("emulator", "cvae"):
        found = result(out, theory)
        assert found["pool"] == {"name": "mpi", "workers": 1}
        assert abs(found["parameters"]["H0"]["mean"] - found["truth"]["H0"]) < 1
    assert result(out, "camb")["time_boxed"]
    assert result(out, "sphere")["sets"]["unseen"]["cosmologies"] == 40
    assert (out / "results/power.json").is_file()
    assert (out / "report.html").is_file()
    for name in ("train_cvae", "train_sphere"):
        assert field(jobs[name], "NodeList") == ["n[1-2]"]
        assert "on 2 x cpu" in logs[name]
    assert "on 2 ranks" in logs["generate_bands"]


def test_an_array_writes_what_one_process_does(campaign, tmp_path):
    out, _, logs = campaign
    assert logs["generate_spectra"].count("this task made 10 shards") == 3
    assert logs["generate_maps"].count("this task made 21 shards") == 2
    cli("generate spectra", tmp_path, *CAMPAIGN)
    assert checksum(tmp_path / "data/spectra") == checksum(out / "data/spectra")


def test_a_dry_run_shows_the_dependencies_and_does_nothing(checkout):
    shown = checkout.run("slurm/submit.sh", "--dry-run", *sets(*CAMPAIGN))
    lines = {
        re.search(r"--job-name=(\w+)", line)[1]: line
        for line in shown.splitlines()
        if "sbatch" in line
    }
    assert "--dependency" not in lines["sample_camb"]
    assert "--dependency=afterok:train_emulator " in lines["sample_emulator"]
    assert "--dependency=afterok:generate_binned " in lines["train_cvae"]
    assert "afterany:sample_camb:sample_emulator:sample_cvae:calibrate:exact" in shown
    assert "--dependency=afterok:train_cvae:generate_surveys " in lines["analyse"]
    checkout.set_site("GPUS_PER_NODE=2")
    assert "--gres=gpu:2" in checkout.run("slurm/submit.sh", "--dry-run", "--only", "doctor")
    checkout.set_site("OPTIONS[trian_cvae]=--hold")
    assert "OPTIONS[trian_cvae]" in checkout.run("slurm/submit.sh", "--dry-run", code=2)
    assert not (checkout.path / "runs").exists()
    assert not execute(["squeue", "--noheader"])


def test_a_refused_campaign_leaves_nothing_in_the_queue(checkout):
    assert "cvae.epochs" in checkout.run("slurm/submit.sh", "--set", "cvae.epoch=1", code=2)
    checkout.set_site('OPTIONS[all]="--hold"; OPTIONS[train_cvae]="--partition=absent"')
    assert "sbatch refused train_cvae" in checkout.run("slurm/submit.sh", *sets(*TINY), code=2)
    assert not execute(["squeue", "--noheader"])


def test_plain_sbatch_makes_the_missing_inputs(checkout, campaign):
    (checkout.path / "runs/quick").mkdir(parents=True)
    shutil.copy(campaign[0] / "config.toml", checkout.path / "runs/quick")
    early = finish(checkout.sbatch("slurm/sample_surrogate.sh"), "FAILED")
    assert "run `cmbhpc train emulator`" in early
    text = finish(checkout.sbatch("slurm/train_cvae.sh"))
    assert re.search(r"^spectra: .*^emulator: .*^binned: .*^cvae: 12 epochs", text, re.S | re.M)


def test_plain_sbatch_hands_training_to_the_sites_gpu_nodes(checkout, out):
    checkout.set_site("GPUS_PER_NODE=2 GPU_PARTITION=gpu GPU_CORES_PER_NODE=2")
    first = finish(checkout.sbatch("slurm/train_cvae.sh", "--out", out, *sets("cvae.epochs=1")))
    job = re.search(r"^(\d+) +train_cvae", first, re.MULTILINE)[1]
    assert "1 epochs in" in (text := finish(job))
    assert "torch sees none of this job's GPUs" in text
    assert "on 2 x c" in text  # a rank for each of Slurm's stand-in GPUs
    assert field(job, "Partition") == ["gpu"]


def test_a_preempted_training_goes_on_with_fewer_nodes(checkout, out, tmp_path):
    # No checkpoint falls due, so the only one is that which the signal causes.
    settings = ("cvae.epochs=80", "cvae.checkpoint_seconds=1e6", "cvae.learning_rate=1e-3")
    undisturbed = copy_of(out, tmp_path / "undisturbed")
    words = ("--nodes=1-2", "slurm/train_cvae.sh", "--out", out)
    job = checkout.sbatch(*words, *sets(*settings))
    wait_for_text("cvae: training on 2", job)
    checkout.sbatch("--partition=urgent", "--nodelist=n2", "--exclusive", "--wrap=sleep 600")
    wait_for_text("stopped and saved", job)
    cli("train cvae", undisturbed, *settings, env={"OMP_NUM_THREADS": "1"})
    text = finish(job)
    assert "cvae: resuming " + re.search("stopped and saved (.*?);", text)[1] in text
    assert re.search("cvae: 80 epochs in .* on 1 x cpu", text)
    assert field(job, "Restarts") == ["1"]
    resumed, reference = out / "models/cvae", undisturbed / "models/cvae"
    print(abs(losses(resumed) / losses(reference) - 1).max(), weight_difference(resumed, reference))
    assert losses(resumed)[-1] == pytest.approx(losses(reference)[-1], rel=0.01)


def test_a_chain_outlives_its_time_limit_but_not_scancel(checkout, out):
    endless = ("sample.camb.max_seconds=inf", "sample.checkpoint_seconds=1e6")
    job = checkout.sbatch("slurm/sample_camb.sh", "--out", out, *sets(*endless))
    wait_for_text("camb chain: resuming", job)
    execute(["scontrol", "update", f"JobId={job}", "TimeLimit=3"])  # the warning is now due
    (out / "config.toml").write_text("seed = 99")  # which the second start must not follow
    wait_for_text("stopped and saved", job)
    execute(["scontrol", "update", f"JobId={job}", "TimeLimit=60"])
    wait_for_text("camb chain: resuming", job, count=2)
    before, saved, resumed = map(int, re.findall(r"after step (\d+)", log(job)))
    assert before < saved == resumed
    execute(["scancel", job])
    assert finish(job, "CANCELLED").count("Requeueing") == 1


def test_doctor_under_both_launchers(checkout, out):
    text = finish(checkout.submit("--only", "doctor", "--nodes", "2", "--out", out)["doctor"])
    assert "MPI joined a world of 2 on 2 nodes" in text
    assert "torchrun joined a world of 2 on 2 nodes" in text
    assert text.count("every rank sees its files and locks") == 2
    checkout.set_site("MPI_PLUGIN=none")
    assert "srun --mpi=pmi2" in finish(checkout.sbatch("slurm/doctor.sh"), "FAILED")
