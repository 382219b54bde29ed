// Package podlog reads the logs of containers from the files that containerd
// writes and the kubelet rotates. It needs neither of them to run, and writes nothing.
//
// The files are ROOT/NAMESPACE_POD_UID/CONTAINER/RUN.log, where RUN counts the
// restarts. A rotated file has the time appended, and later ".gz".
package podlog
