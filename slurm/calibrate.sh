#!/usr/bin/env bash
# Calibrate the network that reads maps, and judge it.
#SBATCH --job-name=calibrate --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=2:00:00
#SBATCH --requeue
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

on_mpi calibrate
