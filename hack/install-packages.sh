#!/bin/bash
# Installs the Debian packages that Keelson needs and this machine lacks, after
# saying which. It asks for root only if there is something to install.
#
#   install-packages.sh [build] [run] [test]   the packages of these groups
#   install-packages.sh --update               only refresh the package lists
set -euo pipefail

build=(binutils ca-certificates cryptsetup-bin dosfstools erofs-utils fdisk gcc kmod
	libc6-dev libseccomp-dev make mtools openssl osslsigncode pkg-config qemu-utils xorriso xz-utils)
run=(ipxe ovmf qemu-system-x86)
test=(curl e2fsprogs genisoimage git graphviz iproute2 nftables procps rsyslog rsyslog-gnutls shellcheck sudo swtpm tcpdump)

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		fail "This needs root, and sudo is missing. Run as root: $*"
	fi
}

check_host() {
	if ! grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release || [[ $(uname -m) != x86_64 ]]; then
		fail "The image is made from the packages of Debian 12 on amd64, and this machine is something else." \
			"Build it in a container: docker build --output _out ."
	fi
}

# Go 1.21 and later fetch the toolchain that go.mod names. Debian 12 has 1.19.
check_go() {
	local want minor
	want=$(awk '$1 == "go" { print $2 }' "$(dirname "$0")/../go.mod")
	minor=$(GOTOOLCHAIN=local go env GOVERSION 2>/dev/null | sed -E 's/^[^.]*\.([0-9]+).*/\1/') || true
	if ((${minor:-0} < 21)); then
		fail "Keelson is built with Go $want, and there is no Go 1.21 or later in PATH that could fetch it." \
			"Install Go as https://go.dev/doc/install describes, then run this again."
	fi
}

check_host
if [[ ${1:-} == --update ]]; then
	echo "Running apt-get update" >&2
	as_root apt-get update -qq
	exit
fi
check_go

wanted=()
for group; do
	case $group in
	build) wanted+=("${build[@]}") ;;
	run) wanted+=("${run[@]}") ;;
	test) wanted+=("${test[@]}") ;;
	*) fail "Unknown group \"$group\": choose from build, run and test." ;;
	esac
done

installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n')
missing=()
for name in "${wanted[@]}"; do
	grep -qxF "installed $name" <<<"$installed" || missing+=("$name")
done
((${#missing[@]})) || exit 0

echo "Installing these Debian packages with apt-get: ${missing[*]}" >&2
# One unreachable third-party source fails the update, yet Debian's lists are fresh.
as_root apt-get update -qq || echo "Not every package list could be refreshed; going on." >&2
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
