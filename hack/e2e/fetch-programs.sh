#!/bin/bash
# Writes DIR/debian.tar, with the programs that the conformance tests run in their
# pods and all that those depend on, and DIR/bash-static. Installs nothing.
set -euo pipefail

dir=$(realpath -m "${1:?usage: hack/e2e/fetch-programs.sh DIR}")
wanted=(bash bash-static bind9-dnsutils busybox-static curl hostname iproute2 libc-bin netcat-openbsd nginx socat)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

download() {
	local names
	# With an empty list of installed packages, APT names every dependency.
	mapfile -t names < <(apt-get install --simulate --no-install-recommends -o Dir::State::status=/dev/null "${wanted[@]}" |
		awk '$1 == "Inst" { print $2 }')
	((${#names[@]})) || return 1
	echo "Downloading ${#names[@]} Debian packages for the test images" >&2
	apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${names[@]}"
}

hack=$(cd "$(dirname "$0")/.." && pwd)
cd "$work"
if ! download; then
	"$hack/install-packages.sh" --update
	rm -f ./*.deb
	download
fi
for deb in *.deb; do
	dpkg-deb --extract "$deb" root
done

cd root
rm -rf usr/share/{doc,info,locale,man} usr/lib/*/gconv
# BusyBox's shell would prefer its own nc to OpenBSD's.
ln -s bash bin/sh
ln -s nc.openbsd bin/nc
for applet in $(bin/busybox --list); do
	[[ -e bin/$applet || -L bin/$applet ]] || ln -s busybox "bin/$applet"
done
mkdir -p "$dir"
mv bin/bash-static "$dir/"
tar --create --file "$dir/debian.tar" --owner 0 --group 0 --numeric-owner --sort name --mtime @0 .
