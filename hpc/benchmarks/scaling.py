"""The real commands on one rank and on two, at ten times the data, and with larger batches.

python hpc/benchmarks/scaling.py ranks|size|batch RUN [CASE]...

RUN is a finished quick run. It is left as it is: each case works in a copy beside it.
"""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cmbhpc.runtime.launch import LAUNCHER_ENVIRONMENT, mpirun, torchrun

INPUTS = {
    "spectra": (),
    "binned": ("models/emulator",),
    "cvae": ("data/binned", "data/sky"),
    "maps": ("models/templates",),
    "bands": ("data/maps",),
    "sphere": ("data/maps", "data/bands", "models/templates"),
}
# The output, the settings, and the batch that one rank takes.
RANK_CASES = {
    "spectra": ("spectra", ("spectra.rows=240",), 0),
    "maps": ("maps", ("maps.cosmologies=4000",), 0),
    "cvae": ("cvae", ("cvae.epochs=2",), 1024),
    "cvae-cluster": ("cvae", ("cvae.epochs=2", "cvae.width=128"), 4096),
    "cvae-large": ("cvae", ("cvae.epochs=3", "cvae.width=128"), 16384),
    "cvae-paper": ("cvae", ("cvae.epochs=2", "cvae.recipe=paper"), 32768),
    "harmonic": ("sphere", ("sphere.epochs=1",), 512),
    "harmonic-cluster": ("sphere", ("sphere.epochs=2",), 2048),
    "harmonic-large": ("sphere", ("sphere.epochs=3",), 16384),
    "sphere-paper": ("sphere", ("sphere.epochs=1", "sphere.recipe=paper"), 32),
}


def copy_with_inputs(run, out, product):
    """Hard links: no command writes into a file that exists."""
    shutil.copy(run / "config.toml", out)
    for folder in INPUTS[product]:
        if (run / folder).exists():
            shutil.copytree(run / folder, out / folder, copy_function=os.link)


def measure(out, product, settings, ranks):
    """The stage's own seconds, the command's, and the most that a rank holds and reads."""
    trains = product in ("cvae", "sphere")
    launcher = torchrun(ranks) if trains else mpirun("mpirun", ranks)
    command = [*(launcher if ranks > 1 else [sys.executable]), __file__, "rank"]
    command += ["train" if trains else "generate", product, f"--out={out}"]
    command += [f"--set={setting}" for setting in settings]
    environment = LAUNCHER_ENVIRONMENT | dict(os.environ) | {"OMP_NUM_THREADS": "1"}
    started = time.monotonic()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    found = {"wall": time.monotonic() - started}
    if done.returncode:
        sys.exit(done.stderr)
    used = [json.loads(line) for line in re.findall(r"\{.*?\}", done.stdout)]
    found |= {key: max(rank[key] for rank in used) for key in used[0]}
    if trains:
        history = json.loads((out / "models" / product / "history.json").read_text())
        return found | {"seconds": history["seconds"], "loss": min(history["losses"])}
    return found | {"seconds": float(re.findall(r"([\d.]+) s on \d+ rank", done.stderr)[-1])}


def fresh(run, product, settings, ranks):
    with tempfile.TemporaryDirectory(dir=run.parent) as out:
        copy_with_inputs(run, Path(out), product)
        return measure(Path(out), product, settings, ranks)


def ranks(run, cases):
    for case in cases or RANK_CASES:
        product, settings, batch = RANK_CASES[case]
        sizes = [(f"{product}.batch={n * batch}",) if batch else () for n in (1, 2)]
        one, two = (fresh(run, product, (*settings, *sizes[0]), n) for n in (1, 2))
        line = f"{case}: {one['seconds']:.1f} s and {two['seconds']:.1f} s, efficiency"
        own, whole = (one[clock] / two[clock] / 2 for clock in ("seconds", "wall"))
        line += f" {own:.0%} ({whole:.0%} with start-up)"
        if case in ("cvae", "harmonic"):
            twice = fresh(run, product, (*settings, *sizes[1]), 2)["seconds"]
            line += f"; with twice the batch {twice:.1f} s, {one['seconds'] / twice / 2:.0%}"
        print(line, flush=True)


def size(run, cases):
    for times, case in ((t, c) for c in cases or ("spectra", "maps") for t in (1, 10)):
        settings = [f"binned.rows={times * 10**6}", f"sphere.recoloured={times * 400_000}"]
        settings += [f"maps.cosmologies={times * 2000}", f"maps.external={times * 700}"]
        products = {"spectra": ("binned", "cvae"), "maps": ("maps", "bands", "sphere")}[case]
        with tempfile.TemporaryDirectory(dir=run.parent) as out:
            copy_with_inputs(run, Path(out), products[0])
            for product in products:
                got = measure(
                    Path(out), product, (*settings, "cvae.epochs=1", "sphere.epochs=1"), 2
                )
                print(
                    f"{product} x {times}: {got['wall']:.1f} s; a rank holds {got['held']:.2f} GB"
                    f" and reads {got['read']:.2f} GB",
                    flush=True,
                )


def batch(run, cases):
    """What N GPUs would learn in as many epochs, since a step does not depend on the ranks."""
    for product in cases or ("cvae", "sphere"):
        base, rate = {"cvae": (1024, 6e-3), "sphere": (512, 3e-3)}[product]
        for times, power in ((1, 0), (4, 0), (4, 0.5), (4, 1)):
            settings = [f"batch={times * base}", f"learning_rate={rate * times**power}", "epochs=3"]
            loss = fresh(run, product, [f"{product}.{each}" for each in settings], 2)["loss"]
            print(f"{product}: {', '.join(settings)}: validation loss {loss:.4g}", flush=True)


def one_rank(arguments):
    from cmbhpc.cli import main

    code = main(arguments)
    read = int(Path("/proc/self/io").read_text().split()[1]) / 1e9
    held = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps({"held": held, "read": read}))
    return code


if __name__ == "__main__":
    if sys.argv[1] == "rank":
        sys.exit(one_rank(sys.argv[2:]))
    {"ranks": ranks, "size": size, "batch": batch}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3:])
