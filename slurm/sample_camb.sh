#!/usr/bin/env bash
# A chain with CAMB itself.
#SBATCH --job-name=sample_camb --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=4:00:00
#SBATCH --requeue --signal=B:USR1@180
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

on_mpi sample --theory camb
