#!/usr/bin/env bash
# slurm/submit.sh [--dry-run] [--only SCRIPT] [--nodes N] [options of cmbhpc]
#
# Submit a whole campaign, with the site's options and each job after those that it needs.
#   --dry-run      check the settings and print the sbatch commands; write and submit nothing
#   --only SCRIPT  just this one, such as train_cvae
#   --nodes N      for every job whose OPTIONS name none
# Further words, such as --config FILE and --out DIR, go to cmbhpc.
set -euo pipefail

# shellcheck source=slurm/site.bash
source "$(dirname "${BASH_SOURCE[0]}")/site.bash"

dry_run='' only='' nodes=() options=() theory=()
while (($#)); do
    case $1 in
    -h | --help) exec sed -n '2,/^set /s/^# \{0,1\}//p' "${BASH_SOURCE[0]}" ;;
    --dry-run) dry_run=yes ;;
    --only) only=$(basename "${2:?--only needs the name of a script}" .sh) && shift ;;
    --nodes) nodes=("--nodes=${2:?--nodes needs a number}") && shift ;;
    --theory) theory=(--theory "${2:?--theory needs a name}") && shift ;;
    *) options+=("$1") ;;
    esac
    shift
done
read_site "${options[@]}"
[[ -z $only || ($only != submit && -f $root/slurm/$only.sh) ]] || fail "no job script slurm/$only.sh"
[[ ${#theory[@]} == 0 || $only == sample_surrogate ]] || fail "--theory needs --only sample_surrogate"
[[ $out != *\\* ]] || fail "Slurm cannot write logs to a path with a backslash: choose another --out"

# Jobs wait in the queue for hours, so they read a copy of the settings that nothing will rewrite.
settings=$out/logs/settings-$(date +%Y%m%dT%H%M%S)-$$.toml
[[ -z $only ]] || options+=(--no-stages)
[[ -n $dry_run ]] || options+=("--save=$settings")
[[ -n $dry_run || $only == doctor ]] || options+=(--start)
stages=$(cmbhpc_here plan "${options[@]}")
export CMBHPC_ROOT=$root CMBHPC_SUBMITTED=yes
declare -A ids=()

withdraw() {
    ((${#ids[@]} == 0)) || scancel "${ids[@]}"
    fail "sbatch refused $1, so no job is left in the queue: check the site file"
}

# The jobs among NAME... that were submitted, as in afterok:12:13. Nothing if there are none.
after() {
    local name list=
    for name in "${@:2}"; do list+=${ids[$name]:+:${ids[$name]}}; done
    echo "${list:+$1$list}"
}

# submit NAME SCRIPT DEPENDENCY [WORD]...
submit() {
    local name=$1 script=$2 dependency=$3 id
    choose_request "$script" "$name"
    local command=(sbatch --parsable "--job-name=$name" "--output=${out//%/%%}/logs/%x-%j.out")
    command+=("${nodes[@]}" "${request[@]}")
    [[ -z $dependency ]] || command+=("--dependency=$dependency" --kill-on-invalid-dep=yes)
    command+=("$root/slurm/$script.sh" "${@:4}" "--out=$out" "--config=$settings")
    if [[ -n $dry_run ]]; then
        ids[$name]=$name
        printf '%q ' "${command[@]}"
        echo
    else
        id=$("${command[@]}") || withdraw "$name"
        ids[$name]=${id%%;*}
        printf '%-8s %s\n' "${ids[$name]}" "$name"
    fi
}

# stage COMMAND NEEDED...: submit its script, if the settings call for it.
stage() {
    local name=${1/ --theory / } script words=()
    grep -qxF "$1" <<<"$stages" || return 0
    name=${name// /_}
    script=$name
    if [[ $name == sample_emulator || $name == sample_cvae ]]; then
        script=sample_surrogate words=(--theory "${name#sample_}")
    fi
    submit "$name" "$script" "$(after afterok "${@:2}")" "${words[@]}"
}

if [[ -n $only ]]; then
    submit "$only" "$only" "" "${theory[@]}"
    if [[ $only == doctor ]] && wants_gpus doctor_gpus; then submit doctor_gpus doctor ""; fi
    exit
fi
stage "generate spectra"
stage "sample --theory camb"
stage "train emulator" generate_spectra
stage "sample --theory emulator" train_emulator
stage "generate binned" train_emulator
stage "train cvae" generate_binned
stage "sample --theory cvae" train_cvae
stage "generate surveys"
stage "analyse" train_cvae generate_surveys
stage "generate maps"
stage "generate bands" generate_maps
stage "train sphere" generate_bands
stage "calibrate" train_sphere
stage "exact" generate_maps
# A chain without a result, or any failure, still leaves something to report.
submit report report \
    "$(after afterany sample_camb sample_emulator sample_cvae calibrate exact train_cvae analyse)"
