#!/usr/bin/env bash
# Fit the emulator to the CAMB spectra.
#SBATCH --job-name=train_emulator --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=0:30:00
#SBATCH --requeue
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

alone train emulator
