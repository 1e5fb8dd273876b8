#!/usr/bin/env bash
# Make the missing skies, and train the network that reads them with torchrun on every node.
#SBATCH --job-name=train_sphere --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --mincpus=2 --time=4:00:00
#SBATCH --requeue --signal=B:USR1@180
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

train sphere
