#!/bin/bash
# Removes the node that up.sh made in OUT/up.
set -euo pipefail

out=${1:?usage: hack/down.sh OUT}

if [[ ! -e $out/up ]]; then
	echo "There is no node in $out/up."
	exit
fi
"$out/bin/osctl" cluster destroy --yes "$out/up"
rm -f "$out"/up.{flags,image}
