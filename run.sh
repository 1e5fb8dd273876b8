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
new_enough='import sys; sys.exit(sys.version_info < (3, 14))'

fail() {
    echo "run.sh: $*" >&2
    exit 1
}

make_venv() {
    local version interpreter
    version=$(<"$root/.python-version")
    interpreter=${PYTHON:-python$version}
    [[ $interpreter != */* ]] || interpreter=$(realpath --no-symlinks -- "$interpreter")
    # In the checkout, pyenv and uv follow .python-version.
    (cd "$root" && "$interpreter" -c "$new_enough") 2>/dev/null ||
        fail "$interpreter is missing or too old: install Python $version, or name it with PYTHON=/path/to/python"
    (cd "$root" && "$interpreter" -m venv "$venv") ||
        fail "$interpreter could not make $venv (on Debian and Ubuntu, install python$version-venv)"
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
    [[ ! -x $python ]] || "$python" -c "$new_enough" || fail "$venv has too old a Python: remove it"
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
