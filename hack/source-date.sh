#!/bin/bash
# Prints the image's build time, in seconds since 1970. Nodes hold their clocks
# against it, so it is never in the future.
#
# It comes from the checkout, so that the same one gives the same image. Only the
# day counts, so that a commit alone seldom makes for a new one.
set -euo pipefail

# An archive from git gives each file the time of the commit.
if [[ ! -e .git ]] || ! date=$(git log -1 --no-show-signature --format=%ct 2>/dev/null); then
	date=$(stat -c %Y go.mod)
fi
now=$(date +%s)
echo $(((date < now ? date : now) / 86400 * 86400))
