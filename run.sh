#!/usr/bin/env bash
# ./run.sh [options of `cmbhpc run`]   set up .venv, then run the quick pipeline into runs/quick
# ./run.sh test [options of pytest]    set up .venv, then run the tests
# ./run.sh setup                       set up .venv, and stop
#
# PYTHON names the interpreter. CMBHPC_MPI=mpich takes the mpich wheel even if you have an MPI.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv
python=$venv/bin/python

fail() {
    echo "run.sh: $*" >&2
    exit 1
}

make_venv() {
    local candidate candidates=(python3 python3.13 python3.12 python3.11 python)
    [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
    for candidate in "${candidates[@]}"; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$candidate" -m venv "$venv" ||
                fail "$candidate could not make $venv (on Debian and Ubuntu, install python3-venv)"
            return
        fi
    done
    fail "none of ${candidates[*]} is Python 3.11 or newer; name one with PYTHON=/path/to/python"
}

install() {
    "$python" -m pip install --quiet --disable-pip-version-check \
        --constraint "$root/constraints.txt" "$@"
}

# Only the library is loaded: login nodes often forbid starting ranks.
has_own_mpi() {
    [[ ${CMBHPC_MPI:-} != mpich ]] && { command -v mpirun || command -v srun; } >/dev/null &&
        MPI4PY_RC_INITIALIZE=0 "$python" -c 'from mpi4py import MPI' 2>/dev/null
}

set_up() {
    local extras=$1 stamp=$venv/installed${1//[][]/-} wanted
    wanted="$root ${CMBHPC_MPI:-} $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
    [[ -x $python && -f $stamp && $(<"$stamp") == "$wanted" ]] && return
    "$python" -m pip --version >/dev/null 2>&1 || make_venv
    echo "Installing into $venv; the first time takes a few minutes" >&2
    install --editable "$root$extras"
    has_own_mpi || install mpich
    echo "$wanted" >"$stamp"
}

export PATH=$venv/bin:$PATH
case ${1:-} in
test)
    set_up "[dev]"
    cd "$root"
    exec "$python" -m pytest "${@:2}"
    ;;
setup)
    set_up ""
    ;;
*)
    set_up ""
    exec "$python" -m cmbhpc run "$@"
    ;;
esac
