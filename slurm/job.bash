# shellcheck shell=bash
# What every job script sources: it starts stages with srun, and requeues a job that is stopped.
set -euo pipefail

# shellcheck source=slurm/site.bash
source "$(dirname "${BASH_SOURCE[0]}")/site.bash"
[[ -n ${SLURM_JOB_ID:-} ]] || fail "submit this script with sbatch, or with slurm/submit.sh"
options=("$@")
read_site "$@"
export SLURM_EXPORT_ENV=ALL

# The last task of an array has the id of the whole array.
job=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}
restarts=${SLURM_RESTART_COUNT:-0}
ending= # or `time` near the time limit, or `slurm` once Slurm itself cancels or requeues the job
SECONDS_TO_SAVE=100

requeue() {
    ((restarts < MAX_REQUEUES)) ||
        fail "stopped after $restarts requeues: raise --time or MAX_REQUEUES, and submit it again"
    echo "Requeueing job $job" >&2
    scontrol requeue "$job"
    exit 75
}

on_time_limit() {
    ending='time'
    scancel --signal=TERM "$job" || true # reaches the steps, and not this script
    { sleep "$SECONDS_TO_SAVE" && requeue; } & # in case the stage does not answer
}
trap on_time_limit USR1
trap ending=slurm TERM

was_preempted() {
    [[ $(squeue --noheader --jobs="$job" --Format=PreemptTime) == [0-9]* ]]
}

# Run `srun "$@"` to its end, which a signal to this script must not cut short.
step() {
    local pid code=75
    if [[ -z $ending ]]; then
        srun --kill-on-bad-exit=1 "$@" &
        pid=$!
        while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
        wait "$pid" && return || code=$?
    fi
    if [[ $ending == time ]] || { [[ -z $ending ]] && was_preempted; }; then requeue; fi
    exit "$code"
}

alone() {
    choose_python
    step --nodes=1 --ntasks=1 --whole --cpu-bind=none \
        env "OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SLURM_CPUS_ON_NODE}" \
        "${python[@]}" -m cmbhpc "$@" "${options[@]}" --out="$out"
}

on_mpi() {
    local nodes=$SLURM_JOB_NUM_NODES tasks=()
    # A training job asks for cores, and has no tasks.
    [[ -n ${SLURM_NTASKS:-} ]] ||
        tasks=(--nodes="$nodes" --ntasks=$((nodes * SLURM_CPUS_ON_NODE / ${SLURM_CPUS_PER_TASK:-1})))
    choose_python --sharens # without it, a node's ranks cannot read each other's memory
    step --mpi="$MPI_PLUGIN" "${tasks[@]}" \
        env "OMP_NUM_THREADS=${OMP_NUM_THREADS:-${SLURM_CPUS_PER_TASK:-1}}" \
        "${python[@]}" -m cmbhpc "$@" "${options[@]}" --out="$out"
}

# As a task of a job array, this computes its part of the shards.
generate() {
    local part=() first=${SLURM_ARRAY_TASK_MIN:-0} count=${SLURM_ARRAY_TASK_COUNT:-1}
    if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
        ((SLURM_ARRAY_TASK_MAX - first + 1 == count)) ||
            fail "--array needs consecutive numbers; any count of them resumes a dataset"
        part=("--part=$((SLURM_ARRAY_TASK_ID - first))/$count")
    fi
    on_mpi generate "$1" "${part[@]}"
}

on_torchrun() {
    local ranks=${SLURM_GPUS_ON_NODE:-0} cores=$SLURM_CPUS_ON_NODE nodes=$SLURM_JOB_NUM_NODES leader
    if ((ranks > 0)); then
        choose_python --nv
    else
        choose_python
        ranks=$((TRAINING_RANKS_PER_NODE < cores ? TRAINING_RANKS_PER_NODE : cores))
    fi
    # This script runs on the first node, whose name need not resolve.
    leader=$(sinfo --all --noheader --Node --nodes="$SLURMD_NODENAME" --Format=NodeAddr:255)
    leader=${leader:-$SLURMD_NODENAME}
    unset SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK # a node's one task needs all its GPUs
    # shellcheck disable=SC2016 # each node's shell fills in its own number
    step --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --whole --cpu-bind=none \
        bash -c 'PET_NODE_RANK=$SLURM_NODEID exec "$@"' bash \
        env "OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((cores > ranks ? cores / ranks : 1))}" \
        "${python[@]}" -m torch.distributed.run --nnodes="$nodes" --nproc-per-node="$ranks" \
        --master-addr="${leader%%[[:space:]]*}" --master-port=$((20000 + SLURM_JOB_ID % 10000)) \
        -m cmbhpc "$@" "${options[@]}" --out="$out"
}

# sbatch reads no site file, so a plain `sbatch slurm/train_cvae.sh` gets no GPUs.
hand_over_to_gpus() {
    local nodes=$SLURM_JOB_NUM_NODES name
    [[ -z ${CMBHPC_SUBMITTED:-} ]] || fail "this job has no GPUs, though GPUS_PER_NODE asks for them"
    echo "This job has no GPUs, so it submits one that has:" >&2
    [[ -z ${SLURM_JOB_ACCOUNT:-} ]] || export SBATCH_ACCOUNT=$SLURM_JOB_ACCOUNT
    for name in "${!SLURM_@}"; do [[ $name == SLURM_CONF ]] || unset "$name"; done
    exec "$root/slurm/submit.sh" --only "$1" --nodes "$nodes" "${options[@]}"
}

# Make what the network lacks, and train it.
train() {
    local missing group what
    if wants_gpus "train_$1" && [[ -z ${SLURM_GPUS_ON_NODE:-} ]]; then hand_over_to_gpus "train_$1"; fi
    missing=$(cmbhpc_here plan --inputs-of "$1" "${options[@]}")
    while read -r -u 3 group what; do
        case $group in
        generate) on_mpi generate "$what" ;;
        train) alone train "$what" ;;
        esac
    done 3<<<"$missing"
    on_torchrun train "$1"
}

# Any command may rewrite the folder's settings, so later starts read a copy of the first one's.
keep_settings() {
    local copy=$out/logs/settings-job-${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}.toml
    local word previous='' words=()
    for word in "${options[@]}"; do
        [[ $word == --theory* || $previous == --theory ]] || words+=("$word")
        previous=$word
    done
    if [[ ! -f $copy || ($restarts == 0 && -z ${SLURM_ARRAY_JOB_ID:-}) ]]; then
        cmbhpc_here plan --no-stages "--save=$copy" "${words[@]}"
    fi
    options+=("--config=$copy")
}

echo "Job $job, start $((restarts + 1)), on $SLURM_JOB_NODELIST, in $out" >&2
[[ -n ${CMBHPC_SUBMITTED:-}${reads_only:-} ]] || keep_settings
