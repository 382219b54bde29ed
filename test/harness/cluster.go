package harness

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// T is the part of testing.T that the harness needs, so that a benchmark
// program can use it too. Fatalf must not return.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	Context() context.Context
}

// Options says what cluster to make.
type Options struct {
	// QEMU boots the real image under emulation, in place of namespaces.
	QEMU                         bool
	ControlPlanes, Workers, Etcd int
	// Blank leaves apply-config to the test.
	Blank bool
	// Flags are further flags of `osctl cluster create`.
	Flags []string
}

// Cluster is a local cluster, bound to the test that hears of its failures.
type Cluster struct {
	// Dir holds cluster.yaml, secrets.age and kubeconfig.
	Dir string
	// Home is $OSCTL_HOME.
	Home string
	// Patience is the deadline of every command and condition.
	Patience time.Duration
	// Env holds further variables for osctl and kubectl, as NAME=VALUE.
	Env []string
	// Installed is the path of an osctl to run in place of the build's.
	Installed string

	t       T
	root    string
	options Options
	user    *syscall.Credential
}

// Create makes a cluster, and returns once its nodes are ready or, if blank, booted.
func Create(t T, options Options) *Cluster {
	t.Helper()
	c := Plan(t, options)
	c.Osctl(c.CreateArgs()...)
	return c
}

// Plan sets aside the folders of a cluster and arranges for its removal, but
// leaves it to the caller to run CreateArgs.
func Plan(t T, options Options) *Cluster {
	t.Helper()
	root, err := os.MkdirTemp("", "keelson-")
	if err != nil {
		t.Fatalf("make a folder for the cluster: %v", err)
	}
	c := &Cluster{
		Dir:      filepath.Join(root, filepath.Base(root)),
		Home:     filepath.Join(root, "home"),
		Patience: 5 * time.Minute,
		t:        t,
		root:     root,
		options:  options,
	}
	if options.QEMU {
		c.Patience = 20 * time.Minute
	}
	t.Cleanup(c.finish)
	return c
}

// AsNobody has all commands run by that user, who gets the cluster's folders.
func (c *Cluster) AsNobody() {
	c.t.Helper()
	const nobody = 65534
	c.Must(os.Chown(c.root, nobody, nobody))
	c.user = &syscall.Credential{Uid: nobody, Gid: nobody}
}

// CreateArgs returns the arguments of osctl that make the cluster.
func (c *Cluster) CreateArgs() []string {
	o := c.options
	args := []string{
		"cluster", "create", c.Dir, "--isolated", "--timeout", c.Patience.String(),
		"--control-planes", strconv.Itoa(o.ControlPlanes), "--workers", strconv.Itoa(o.Workers), "--etcd", strconv.Itoa(o.Etcd),
	}
	if o.QEMU {
		args = append(args, "--provider", "qemu", "--accel", "tcg")
	} else {
		args = append(args, "--provider", "namespace")
	}
	if o.Blank {
		args = append(args, "--blank")
	}
	return append(args, o.Flags...)
}

// Run runs a subtest on the cluster, which must leave it healthy. A failed step
// may not have, so it ends the parent test: later steps would only add noise.
func (c *Cluster) Run(t *testing.T, name string, step func(t *testing.T, c *Cluster)) {
	t.Helper()
	passed := t.Run(name, func(t *testing.T) {
		bound := *c
		bound.t = t
		step(t, &bound)
	})
	if !passed {
		t.FailNow()
	}
}

// Context returns the context of the test that the cluster is bound to.
func (c *Cluster) Context() context.Context { return c.t.Context() }

// Deadline returns a context for one request, of a client that would otherwise try for ever.
func (c *Cluster) Deadline() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), requestTimeout)
	c.t.Cleanup(cancel)
	return ctx
}

// WriteFile writes a file that lasts as long as the cluster, and returns its path.
func (c *Cluster) WriteFile(name string, data []byte) string {
	c.t.Helper()
	path := c.TempPath(name)
	c.Must(os.WriteFile(path, data, 0o600))
	return path
}

// TempPath returns a path that is removed with the cluster.
func (c *Cluster) TempPath(name string) string { return filepath.Join(c.root, name) }

// Must fails the test if err is not nil.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

func (c *Cluster) finish() {
	if c.t.Failed() {
		c.diagnose()
		if os.Getenv("KEELSON_KEEP") == "1" {
			c.t.Logf("the cluster is kept:\nexport OSCTL_HOME=%s OSCTL_CLUSTER=%s KUBECONFIG=%s\nremove it with: osctl cluster destroy --yes",
				c.Home, c.File(), c.Kubeconfig())
			return
		}
	}
	if c.hasMachines() {
		// The test's context has ended by now.
		if _, err := c.run(context.Background(), "osctl", "cluster", "destroy", "--yes"); err != nil {
			c.t.Errorf("%s is left behind: %v", c.Dir, err)
			return
		}
	}
	if err := os.RemoveAll(c.root); err != nil {
		c.t.Errorf("remove the cluster's folder: %v", err)
	}
}
