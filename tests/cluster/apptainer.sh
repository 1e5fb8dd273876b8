#!/usr/bin/env bash
# TORCH=WHEEL tests/cluster/apptainer.sh FOLDER
#
# As root on Debian, with Apptainer on the PATH: build the CPU image in FOLDER from a bare Debian,
# with no image registry, and run apptainer_checks.py on it under the two-node Slurm.
set -euo pipefail
folder=$(realpath --canonicalize-missing -- "${1:?name a folder for the image}")
TORCH=$(realpath -e -- "${TORCH:?name a CPU wheel of torch, of the version in constraints.txt}")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export TORCH BASE=$folder/debian CMBHPC_TEST_IMAGE=$folder/cmbhpc-cpu.sif

if [[ ! -d $BASE ]]; then
    tests/cluster/install.sh debootstrap
    mkdir -p "$folder"
    debootstrap --variant=minbase bookworm "$BASE.partial" >/dev/null
    # A user namespace maps one owner, and may make no devices.
    find "$BASE.partial/dev" -mindepth 1 -delete
    chown -hR 0:0 "$BASE.partial"
    # pip in the image must trust what pip on this machine does.
    install -D /etc/ssl/certs/ca-certificates.crt "$BASE.partial/usr/local/share/host.pem"
    printf '[global]\ncert = /usr/local/share/host.pem\n' >"$BASE.partial/etc/pip.conf"
    mv "$BASE.partial" "$BASE"
fi
unshare --map-root-user containers/build.sh cpu "$CMBHPC_TEST_IMAGE" --force \
    --mksquashfs-args "-Xcompression-level 1"
tests/cluster/slurm.sh ./run.sh test -n 0 tests/cluster/apptainer_checks.py
