#!/usr/bin/env bash
# [TORCH=WHEEL] tests/cluster/apptainer.sh FOLDER
#
# As root on Debian, with Apptainer on the PATH: build an image in FOLDER from a bare Debian and
# .venv's Python, with no image registry, and run apptainer_checks.py on it under the two-node Slurm.
# It is the CUDA image, unless TORCH names a CPU wheel.
set -euo pipefail
folder=$(realpath --canonicalize-missing -- "${1:?name a folder for the image}")
flavour=cuda
[[ -z ${TORCH:-} ]] || { flavour=cpu && TORCH=$(realpath -e -- "$TORCH"); }
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export TORCH BASE=$folder/debian CMBHPC_TEST_IMAGE=$folder/cmbhpc-$flavour.sif

tests/cluster/install.sh debootstrap iproute2
if [[ ! -d $BASE ]]; then
    mkdir -p "$folder"
    debootstrap --variant=minbase bookworm "$BASE.partial" >/dev/null
    ./run.sh setup
    cp -a "$(.venv/bin/python -c 'import sys; print(sys.base_prefix)')/." "$BASE.partial/usr/local"
    # A user namespace maps one owner, and may make no devices.
    find "$BASE.partial/dev" -mindepth 1 -delete
    chown -hR 0:0 "$BASE.partial"
    # pip in the image must trust what pip on this machine does.
    install -D /etc/ssl/certs/ca-certificates.crt "$BASE.partial/usr/local/share/host.pem"
    printf '[global]\ncert = /usr/local/share/host.pem\n' >"$BASE.partial/etc/pip.conf"
    mv "$BASE.partial" "$BASE"
fi
unshare --map-root-user containers/build.sh "$flavour" "$CMBHPC_TEST_IMAGE" --force \
    --mksquashfs-args "-Xcompression-level 1"
tests/cluster/slurm.sh ./run.sh test -n 0 tests/cluster/apptainer_checks.py
