# shellcheck shell=bash
# The site's details, and what follows from them: how to call Python, and what to ask of sbatch.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
    echo "cmbhpc: error: $*" >&2
    exit 2
}

# Takes the options of cmbhpc. Sets `out`, the run folder, and reads the site's file.
read_site() {
    local file=${CMBHPC_SITE:-$root/hpc/sites/site.env} previous='' word
    # shellcheck source=hpc/sites/default.env
    source "$root/hpc/sites/default.env"
    [[ -f $file || -z ${CMBHPC_SITE:-} ]] || fail "CMBHPC_SITE names $file, which is not a file"
    set +u # module systems read variables that are unset
    # shellcheck source=/dev/null
    [[ ! -f $file ]] || source "$file"
    ((${#MODULES[@]} == 0)) || module load "${MODULES[@]}"
    set -u

    for word in "${!OPTIONS[@]}"; do
        [[ $word == all || -f $root/slurm/$word.sh ]] ||
            fail "OPTIONS[$word] in $file is neither \`all\` nor the name of a script in slurm/"
    done

    out=$SCRATCH_FOLDER/quick
    for word in "$@"; do
        [[ $previous != --out ]] || out=$word
        [[ $word != --out=* ]] || out=${word#--out=}
        previous=$word
    done
    [[ -n $out ]] || fail "--out needs a folder, but is empty"
    out=$(realpath --canonicalize-missing -- "$out")
    if [[ -n $IMAGE ]]; then
        [[ -e $IMAGE ]] || fail "IMAGE is $IMAGE, which is missing: run containers/build.sh"
    else
        [[ -x $root/.venv/bin/python ]] || fail "there is no .venv: run ./run.sh setup in $root"
    fi
}

# Sets `python` to the words that start it. Arguments are further options of Apptainer.
# shellcheck disable=SC2120
choose_python() {
    python=("$root/.venv/bin/python")
    [[ -n $IMAGE ]] || return 0
    local folder binds=() existing=$out
    until [[ -e $existing ]]; do existing=$(dirname "$existing"); done
    for folder in "$PWD" "$existing"; do
        folder=${folder//\"/\"\"} # --mount reads CSV
        [[ $folder == / ]] || binds+=(--mount "type=bind,\"src=$folder\",\"dst=$folder\"")
    done
    python=("$APPTAINER" exec --no-eval "${binds[@]}" "${APPTAINER_OPTIONS[@]}" "$@" "$IMAGE" python)
}

cmbhpc_here() {
    choose_python
    CMBHPC_RANKS=1 "${python[@]}" -m cmbhpc "$@" --out="$out"
}

wants_gpus() {
    [[ $1 == train_cvae || $1 == train_sphere || $1 == doctor_gpus ]] && ((GPUS_PER_NODE > 0))
}

# Sets `request` to the options of sbatch for the script $1, as the job $2.
choose_request() {
    local own cores=--ntasks-per-node
    # Slurm keeps a requeued job's number of tasks, and with it that of its nodes.
    [[ $1 != train_cvae && $1 != train_sphere ]] || cores=--mincpus
    request=(${SBATCH_ACCOUNT:+"--account=$SBATCH_ACCOUNT"} --export=ALL)
    if wants_gpus "$2"; then
        request+=("--gres=gpu:$GPUS_PER_NODE" "$cores=$GPU_CORES_PER_NODE")
        own=${GPU_PARTITION:-${SBATCH_PARTITION:-}}
    else
        request+=("$cores=$CORES_PER_NODE")
        own=${SBATCH_PARTITION:-}
    fi
    [[ -z $own ]] || request+=("--partition=$own")
    # Not `read`: a value may be quoted, as in --comment='two words'.
    mapfile -d '' -O "${#request[@]}" request < <(
        xargs --no-run-if-empty printf '%s\0' <<<"${OPTIONS[all]:-} ${OPTIONS[$1]:-}"
    )
    wait $! || fail "OPTIONS[all] or OPTIONS[$1] has an unmatched quote"
}
