#!/usr/bin/env bash
# tests/cluster/install.sh PACKAGE...   install those of Debian's packages that are missing
set -euo pipefail

[[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>&1 | sort -u) != installed ]] || exit 0
apt=(apt-get --quiet=2 -o Acquire::Retries=5 -o DPkg::Lock::Timeout=120)
"${apt[@]}" update || true # a source that these packages do not come from may be down
DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --yes --no-install-recommends "$@" >/dev/null
