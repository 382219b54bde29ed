package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const gatewayLink = "hub"

// inNetns runs f in the network namespace at path. Sockets that f opens stay there.
func inNetns(path string, f func() error) error {
	ns, err := os.Open(path)
	if err != nil {
		return err
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/net")
		if err == nil {
			if err = unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err == nil {
				err = f()
			}
			// A thread that is still away stays locked, so that nothing else runs on it.
			if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
			err = errors.Join(err, home.Close())
		}
		result <- err
	}()
	return errors.Join(<-result, ns.Close())
}

// GatewayNamespace returns the path of the network namespace from which a cluster
// in namespaces is reached. It has no name, and is among its supervisor's open files.
func (c *Cluster) GatewayNamespace() string {
	c.t.Helper()
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", c.SupervisorPID()))
	c.Must(err)
	for _, file := range files {
		if target, _ := os.Readlink(file); !strings.HasPrefix(target, "net:") {
			continue
		}
		missing := inNetns(file, func() error {
			_, err := net.InterfaceByName(gatewayLink)
			return err
		})
		if missing == nil {
			return file
		}
		err = errors.Join(err, missing)
	}
	c.t.Fatalf("cannot find the cluster's network: %v", err)
	return ""
}

// OnGateway runs f in that namespace, as on a machine that is no node.
func (c *Cluster) OnGateway(f func() error) error {
	c.t.Helper()
	return inNetns(c.GatewayNamespace(), f)
}

// listenOnGateway opens a port that the nodes of a cluster in namespaces reach.
func (c *Cluster) listenOnGateway(address string) (listener net.Listener) {
	c.t.Helper()
	c.Must(c.OnGateway(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	return listener
}
