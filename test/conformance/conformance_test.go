package conformance

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/test/harness"
)

var (
	focus = flag.String("focus", "", "run only the tests whose names match this regular expression")
	jobs  = flag.Int("jobs", 10, "how many shards run side by side")
)

// TestConformance runs the tests that have not yet passed against this build.
func TestConformance(t *testing.T) {
	chosen, err := regexp.Compile(*focus)
	must(t, err)
	tests := slices.DeleteFunc(allTests(t), func(test string) bool { return !chosen.MatchString(test) })
	if len(tests) == 0 {
		t.Fatalf("no conformance test matches %q; _out/e2e/e2e.test --list-conformance-tests lists them", *focus)
	}
	runTests(t, tests, filepath.Join(harness.Checkout(t), "_out", "conformance"))
}

// quick names a short test of each thing that a distribution can get wrong.
var quick = []string{
	"Aggregator Should be able to support",
	"AdmissionWebhook .* should mutate configmap",
	"ServiceAccounts should mount an API token into pods",
	"ServiceAccountIssuerDiscovery should support OIDC discovery",
	"Kubectl client Kubectl cluster-info",
	"DNS should provide DNS for services",
	"Networking Granular Checks: Pods should function for intra-pod communication: udp",
	"Services should be able to create a functioning NodePort service",
	"Services should complete a service status lifecycle",
	"Proxy version v1 should proxy through a service and a pod",
	"Pods should support remote command execution over websockets",
	"Pods should support retrieving logs from the container over websockets",
	"KubeletManagedEtcHosts should test kubelet managed",
	"Sysctls .* should support sysctls",
	"Kubelet when scheduling a read only busybox container",
	"ConfigMap should be consumable via the environment",
	`EmptyDir volumes should support \(non-root,0644,tmpfs\)`,
	"Subpath Atomic writer volumes should support subpaths with secret pod",
}

// TestQuick is what every change has to pass. It resumes nothing.
func TestQuick(t *testing.T) {
	all := allTests(t)
	var tests []string
	for _, words := range quick {
		i := slices.IndexFunc(all, regexp.MustCompile(words).MatchString)
		if i < 0 {
			t.Fatalf("no conformance test matches %q", words)
		}
		tests = append(tests, all[i])
	}
	dir := filepath.Join(harness.Checkout(t), "_out", "conformance-quick")
	must(t, os.RemoveAll(dir))
	runTests(t, tests, dir)
}

func runTests(t *testing.T, tests []string, dir string) {
	must(t, os.MkdirAll(dir, 0o755))
	all, err := openResults(filepath.Join(dir, "junit.xml"), build(t))
	must(t, err)
	open := all.open(tests)
	t.Logf("%d tests, of which %d passed in earlier runs against this build", len(tests), len(tests)-len(open))
	if len(open) == 0 {
		return
	}
	// An interrupted run still removes its cluster.
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r := runner{t: t, suite: prepare(t), results: all, tests: tests, logs: filepath.Join(dir, time.Now().UTC().Format("20060102-150405"))}
	parallel, serial := divide(open, *jobs)
	r.runShards(ctx, "parallel", parallel, *jobs)
	r.runShards(ctx, "serial", serial, 1)
	if left := all.open(tests); len(left) > 0 {
		t.Errorf("%d of %d tests have not passed; see %s, and run this again to go on with them", len(left), len(tests), all.path)
	}
}

// build names the node's root, the suite and its images, since results hold for no other.
func build(t *testing.T) string {
	hash := sha256.New()
	root := harness.Artifact(t, "root")
	must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, file fs.DirEntry, err error) error {
		if err == nil && file.Type().IsRegular() {
			hash.Write([]byte(name))
			hash.Write(harness.ReadFile(t, filepath.Join(root, name)))
		}
		return err
	}))
	for _, file := range []string{"hack/e2e/go.mod", "hack/e2e/fetch-programs.sh", "test/conformance/images_test.go"} {
		hash.Write(harness.ReadFile(t, filepath.Join(harness.Checkout(t), file)))
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

type runner struct {
	t       *testing.T
	suite   suite
	results *results
	tests   []string
	logs    string
}

func (r runner) runShards(ctx context.Context, kind string, shards []shard, limit int) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i, tests := range shards {
		group.Go(func() error {
			if ctx.Err() != nil {
				return nil
			}
			return r.runShard(ctx, tests, filepath.Join(r.logs, fmt.Sprintf("%s-%02d", kind, i+1)))
		})
	}
	must(r.t, group.Wait())
}

func (r runner) runShard(ctx context.Context, tests shard, dir string) error {
	outcomes, ran := r.suite.run(ctx, tests, dir)
	if ctx.Err() != nil {
		// What was cut short has not failed.
		return r.results.add(slices.DeleteFunc(outcomes, func(o outcome) bool { return !o.passed() }))
	}
	if ran != nil {
		r.t.Errorf("%s/e2e.log: %v", dir, ran)
	}
	for _, o := range outcomes {
		if !o.passed() {
			r.t.Errorf("FAILED %s\n%.1500s", o.Name, o.Failure)
		}
	}
	err := r.results.add(outcomes)
	r.t.Logf("%s has ended; %d of %d tests have passed", filepath.Base(dir), len(r.tests)-len(r.results.open(r.tests)), len(r.tests))
	return err
}
