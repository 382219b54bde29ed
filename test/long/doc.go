// Package long holds the end-to-end tests that are too slow for every commit:
// five control planes, each IP family, pod network and tunnel mode, and two
// nodes in QEMU. It needs root, and the output of `make build`.
package long
