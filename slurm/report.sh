#!/usr/bin/env bash
# Write the report, without analysing anything.
#SBATCH --job-name=report --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=0:30:00
#SBATCH --requeue
reads_only=yes
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

alone report
