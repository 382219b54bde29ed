package conformance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/test/harness"
)

// registryKeys are the entries of KUBE_TEST_REPO_LIST that the conformance tests pull from.
var registryKeys = []string{"promoterE2eRegistry", "gcEtcdRegistry", "gcRegistry", "dockerLibraryRegistry"}

func suiteFile(t *testing.T, name string) string {
	t.Helper()
	file := filepath.Join(harness.Checkout(t), "_out", "e2e", name)
	if _, err := os.Stat(file); err != nil {
		t.Fatalf("%v; run: make e2e", err)
	}
	return file
}

// ask runs the suite's program for an answer that needs no cluster.
func ask(t *testing.T, env []string, flag string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), suiteFile(t, "e2e.test"), flag)
	cmd.Env, cmd.Stderr = env, t.Output()
	out, err := cmd.Output()
	must(t, err)
	return out
}

// allTests is upstream's list of the conformance tests.
func allTests(t *testing.T) []string {
	t.Helper()
	var list []struct {
		Codename string `json:"codename"`
	}
	must(t, yaml.Unmarshal(ask(t, nil, "--list-conformance-tests"), &list))
	var tests []string
	for _, test := range list {
		tests = append(tests, test.Codename)
	}
	return tests
}

// suite is upstream's test program, and the cluster that it is aimed at.
type suite struct {
	command, env []string
}

// prepare makes a cluster with the default settings, but for the CA of the registry.
func prepare(t *testing.T) suite {
	t.Helper()
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1, Blank: true})
	registry := c.ServeRegistry(harness.RegistryOptions{Port: 5000})
	c.UseRegistry(registry)
	c.Apply()
	// The suite should meet the add-ons as they run, and this one comes last.
	c.Eventually("metrics-server", func() error {
		_, err := c.TryKubectl("top", "nodes")
		return err
	})

	var list strings.Builder
	for _, key := range registryKeys {
		fmt.Fprintf(&list, "%s: %s\n", key, registry.Host)
	}
	kubectl := filepath.Join(harness.Checkout(t), "_out", "bin", "kubectl")
	s := suite{env: []string{
		"PATH=" + filepath.Dir(kubectl) + ":" + os.Getenv("PATH"), "HOME=" + c.TempPath(""),
		"KUBE_TEST_REPO_LIST=" + c.WriteFile("registries.yaml", []byte(list.String())),
	}}
	known := recipes(t)
	for name := range strings.FieldsSeq(string(ask(t, s.env, "--list-images"))) {
		base, _, _ := strings.Cut(path.Base(name), ":")
		tagged, ours := strings.CutPrefix(name, registry.Host+"/")
		if r, ok := known[base]; ok && ours {
			registry.Push(tagged, r.image(t, tagged))
		}
	}

	// The suite runs in the cluster's network, so that whatever it dials stays there.
	kubeconfig := c.WriteFile("inside.kubeconfig", []byte(c.Osctl("kubeconfig", "--standalone")))
	c.Kubectl("--kubeconfig", kubeconfig, "config", "set-cluster", c.Config().Name, "--server", "https://"+c.Config().Nodes["cp1"].Address+":6443")
	s.command = []string{
		"nsenter", "--net=" + c.GatewayNamespace(), suiteFile(t, "e2e.test"),
		"--kubeconfig", kubeconfig, "--kubectl-path", kubectl, "--provider", "skeleton", "--ginkgo.no-color", "--ginkgo.v", "--ginkgo.silence-skips",
	}
	return s
}

// run leaves the shard's log in dir. Its error is about the run as a whole, such as a failed set-up.
func (s suite) run(ctx context.Context, tests shard, dir string) ([]outcome, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "e2e.log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }() // Only the suite writes to it.
	cmd := exec.CommandContext(ctx, s.command[0], s.command[1:]...)
	cmd.Args = append(cmd.Args, "--report-dir", dir, "--disable-log-dump", "--ginkgo.focus", tests.focus())
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, s.env, log, log
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = time.Minute
	ran := cmd.Run()
	report, err := readJUnit(filepath.Join(dir, "junit_01.xml"))
	if err != nil {
		return nil, fmt.Errorf("the suite ended with %w, and left no report: %w", ran, err)
	}
	return outcomesOf(tests, report), ran
}
