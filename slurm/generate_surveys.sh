#!/usr/bin/env bash
# The CAMB spectra that the analyses read. It may be a job array.
#SBATCH --job-name=generate_surveys --output=slurm-%x-%j.out --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=2 --time=2:00:00
#SBATCH --requeue --signal=B:USR1@180
# shellcheck source=slurm/job.bash
source "${CMBHPC_ROOT:-.}/slurm/job.bash" || exit

generate surveys
