// Package containerd runs the container runtime on nodes that have a kubelet.
//
// It owns containerd's spec, the system image and the images that people load.
// It also ends the pods when the node goes down or stops being a Node, which the
// kubelet would do only with logind. It talks to containerd's socket, and writes
// below /var only to make the CNI folders and to mend the system image.
package containerd
