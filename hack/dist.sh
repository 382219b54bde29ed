#!/bin/bash
# Packs what "make install" installs, as a tarball and as a Debian package, into OUT/dist.
set -euo pipefail
umask 022

out=${1:?usage: hack/dist.sh OUT VERSION}
version=${2:?usage: hack/dist.sh OUT VERSION}
name=keelson-$version-linux-amd64
# To dpkg, a tilde is what sorts a prerelease before its release.
debian_version=$(sed 's/^v//; s/-/~/g' <<<"$version")

work=$(mktemp -d "$out/dist.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/dist"
"$(dirname "$0")/install.sh" "$out" "$work/deb/usr" >/dev/null

echo "Packing $name.tar.gz and the Debian package" >&2
tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --mtime="@${SOURCE_DATE_EPOCH:?}" \
	--transform "s,^usr,$name,S" --directory "$work/deb" --file "$work/dist/$name.tar.gz" usr &
tarball=$!

mkdir "$work/deb/DEBIAN"
cat >"$work/deb/DEBIAN/control" <<EOF
Package: keelson
Version: $debian_version
Architecture: amd64
Maintainer: The Keelson Authors
Section: admin
Priority: optional
Installed-Size: $(du --summarize --apparent-size --block-size=1024 "$work/deb/usr" | cut -f1)
Recommends: ovmf, qemu-system-x86, qemu-utils
Suggests: ipxe, swtpm
Description: immutable Linux that is nothing but a Kubernetes node
 The osctl command, and the images from which it makes local clusters
 and boot media.
EOF
dpkg-deb --root-owner-group -Zgzip -z6 --build "$work/deb" "$work/dist/keelson_${debian_version}_amd64.deb" >/dev/null
wait "$tarball"

cp "$out/share/keelson/sbom.cdx.json" "$work/dist/keelson-$version.cdx.json"
(cd "$work/dist" && sha256sum keelson* >SHA256SUMS)
rm -rf "$out/dist"
mv "$work/dist" "$out/dist"
printf '%s\n' "$out"/dist/*
