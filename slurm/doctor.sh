#!/usr/bin/env bash
# Check the job's nodes under both launchers.
#SBATCH --job-name=doctor --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=1:00:00
#SBATCH --requeue
reads_only=yes
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

on_mpi doctor
on_torchrun doctor
