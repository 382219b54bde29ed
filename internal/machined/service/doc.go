// Package service turns each resources.Spec into a running process, and says in
// a resources.Status how that process is.
//
// A service does not depend on machined. It has its own session and cgroup,
// writes to a FIFO that it also holds open for reading, and is described by a
// record in /run. A new machined finds the record, takes a pidfd on the process
// and carries on, so only a changed spec or an exit causes a restart.
//
// Only a service's main process is ever signalled. What containerd started
// stays in its cgroup and runs on.
package service
