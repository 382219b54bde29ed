// Package long holds the end-to-end tests that are too slow for every commit:
// five control planes, each IP family, pod network and tunnel mode, two nodes in
// QEMU, reboots, upgrades, recovery, staged faults and access. It needs what `make test-long`
// builds and installs, and root for all that does not run in QEMU. The upgrade tests
// keep their images in _out/test-images.
package long
