#!/usr/bin/env bash
# CAMB spectra for the emulator. It may be a job array.
#SBATCH --job-name=generate_spectra --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=1:00:00
#SBATCH --requeue --signal=B:USR1@180
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

generate spectra
