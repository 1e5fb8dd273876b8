#!/usr/bin/env bash
# Chains of the exact likelihood of test skies.
#SBATCH --job-name=exact --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=2:00:00
#SBATCH --requeue --signal=B:USR1@180
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

on_mpi exact
