#!/bin/bash
# Downloads the packages of images/debian-packages.txt and unpacks each into
# DIR/NAME, with its control fields in DIR/NAME.control. Installs nothing.
set -euo pipefail

dir=${1:?usage: hack/fetch-debian.sh DIR}
hack=$(cd "$(dirname "$0")" && pwd)
next=$dir.new

download() {
	local name names=()
	while read -r name; do
		if [[ $name == linux-image-* ]]; then
			name=$(apt-cache depends "$name" | awk '$1 == "Depends:" && !n++ { print $2 }')
			[[ -n $name ]] || return 1
		fi
		names+=("$name")
	done < <(grep -v -e '^#' -e '^$' "$hack/../images/debian-packages.txt")
	echo "Downloading ${#names[@]} Debian packages for the image" >&2
	(cd "$next" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${names[@]}")
}

rm -rf "$next"
mkdir -p "$next"
if ! download; then
	# Debian drops a package's file when it publishes an update.
	echo "The package lists seem to be out of date." >&2
	"$hack/install-packages.sh" --update
	rm -f "$next"/*.deb
	download || {
		echo "Cannot download the image's packages. Check that APT's sources have bookworm and bookworm-security." >&2
		exit 1
	}
fi

for deb in "$next"/*.deb; do
	name=$(dpkg-deb --field "$deb" Package)
	dpkg-deb --field "$deb" >"$next/$name.control"
	dpkg-deb --extract "$deb" "$next/$name"
	rm "$deb"
done
rm -rf "$dir"
mv "$next" "$dir"
