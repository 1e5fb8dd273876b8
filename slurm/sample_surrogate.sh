#!/usr/bin/env bash
# A chain with the emulator, or with the CVAE after --theory cvae.
#SBATCH --job-name=sample_surrogate --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=1:00:00
#SBATCH --requeue --signal=B:USR1@180
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

on_mpi sample
