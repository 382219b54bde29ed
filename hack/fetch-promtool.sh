#!/bin/bash
# Takes promtool out of Debian's prometheus package, into FILE. Installing the
# package would also start a server.
set -euo pipefail

file=${1:?usage: hack/fetch-promtool.sh FILE}
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT

download() { (cd "$dir" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus); }

echo "Downloading Debian's prometheus package for its promtool" >&2
if ! download; then
	"$(dirname "$0")/install-packages.sh" --update
	download
fi
dpkg-deb --extract "$dir"/*.deb "$dir/root"
install -D "$dir/root/usr/bin/promtool" "$file"
