package cluster

import (
	"flag"
	"log"
	"os"
	"testing"

	"github.com/keelson-os/keelson/test/harness"
)

func TestMain(m *testing.M) {
	// Most of a test is waiting, so lanes limit the load, and not the count of CPUs.
	if err := flag.Set("test.parallel", "64"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// lanes are shared by the short tests. The two long ones run beside them from the start.
var lanes = make(chan struct{}, 2)

// short runs a test in parallel, once a lane is free.
func short(t *testing.T) {
	t.Parallel()
	lanes <- struct{}{}
	t.Cleanup(func() { <-lanes })
}

// etcdOnly is a short test on the cheapest cluster that has members.
func etcdOnly(t *testing.T, members int) *harness.Cluster {
	t.Helper()
	short(t)
	return harness.Create(t, harness.Options{Etcd: members})
}

// blankEtcd is etcdOnly before the first apply-config.
func blankEtcd(t *testing.T, members int) *harness.Cluster {
	t.Helper()
	short(t)
	return harness.Create(t, harness.Options{Etcd: members, Blank: true})
}
