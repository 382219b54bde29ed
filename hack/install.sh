#!/bin/bash
# Copies osctl and the images from OUT to PREFIX. Old files are unlinked and not
# overwritten, so a cluster that runs from them is not disturbed.
set -euo pipefail

out=${1:?usage: hack/install.sh OUT PREFIX}
prefix=${2:?usage: hack/install.sh OUT PREFIX}
share=$prefix/share/keelson

if ! mkdir -p "$prefix/bin" "$share" || [[ ! -w $prefix/bin || ! -w $share ]]; then
	echo "Cannot write to $prefix. Choose another place: make install PREFIX=\$HOME/.local" >&2
	exit 1
fi
if [[ $out/share/keelson -ef $share ]]; then
	echo "$prefix is where the build puts its results. Choose another PREFIX." >&2
	exit 1
fi

install -m 755 "$out/bin/osctl" "$prefix/bin/osctl"
cp -R --preserve=mode --remove-destination "$out/share/keelson/." "$share"
install -m 644 "$(dirname "$0")"/../{LICENSE,NOTICE} "$share"
# What only an earlier release had must not stay in the nodes' root.
(cd "$share" && find root -depth -print0) | while IFS= read -r -d '' file; do
	[[ -e $out/share/keelson/$file || -L $out/share/keelson/$file ]] || rm -d "$share/$file"
done
echo "Installed $prefix/bin/osctl and $share"
