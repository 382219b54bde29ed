package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// expect runs a command that starts no machine, and checks its exit code and its output.
func expect(t *testing.T, line string, code int, words string) {
	t.Helper()
	var out strings.Builder
	root := &cobra.Command{Use: "osctl"}
	cli.AddClusterFile(root)
	root.AddCommand(Command())
	root.SetArgs(strings.Fields("cluster " + line))
	root.SetIn(strings.NewReader(""))
	root.SetOut(&out)
	root.SetErr(&out)
	if got := cli.Execute(root); got != code || !strings.Contains(out.String(), words) {
		t.Errorf("%s: exit %d with %q; want %d with %q", line, got, out.String(), code, words)
	}
}

func inEmptyFolder(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	t.Setenv("OSCTL_CLUSTER", "")
	for path, content := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestWrongUsageWritesNothing(t *testing.T) {
	inEmptyFolder(t, nil)
	t.Setenv("OSCTL_ACCEL", "fast")
	for line, words := range map[string]string{
		"create":                      "DIR is missing",
		"create d":                    `$OSCTL_ACCEL is "fast"`,
		"create d --provider docker":  "use qemu or namespace",
		"create d --control-planes 0": "all zero",
		"create d --control-planes 0 --etcd 1 --workers 1":      "without a control plane",
		"create d --workers two":                                "give a whole number",
		"create d --workers -1":                                 "negative",
		"create d --workers 300":                                "no room",
		"create d --memory lots":                                "not a size",
		"create d --memory 2":                                   "too little",
		"create d --ip-family dual":                             "--provider namespace",
		"create d --provider namespace --dhcp --ip-family ipv6": "only IPv4",
		"create d --publish 80:192.0.2.1:80":                    "not in the cluster's network, 10.5.0.0/24",
		"create d --publish 80:w1:80":                           "this cluster has cp1",
		"power cp1 off":                                         "use cut, on or button",
		"power cp1 cut --address 10.5.0.9":                      `only with "on"`,
		"power cp1 on --extra-address 1.2.3.4":                  "with a length",
		"add w1 --unlisted --bundle":                            "use --bundle-file",
		"wipe w1 --bundle --bundle-file b":                      "not both",
		"add w1 --roles master":                                 `unknown role "master"`,
	} {
		expect(t, line, cli.ExitUsage, words)
	}
	if left, _ := os.ReadDir("."); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestRealClusterIsLeftAlone(t *testing.T) {
	inEmptyFolder(t, map[string]string{"d/cluster.yaml": "real"})
	expect(t, "create d --accel tcg", cli.ExitFailure, "never overwritten")
	expect(t, "destroy d --yes", cli.ExitFailure, "not a local one")
	expect(t, "destroy d/cluster.yaml --yes", cli.ExitFailure, "not a local one")
	expect(t, "list -f d", cli.ExitFailure, "no local cluster")
	if content, err := os.ReadFile("d/cluster.yaml"); string(content) != "real" {
		t.Errorf("the file holds %q, %v", content, err)
	}
}

func TestStoppedCluster(t *testing.T) {
	inEmptyFolder(t, map[string]string{
		"d/cluster.yaml": "", "d/secrets.age": "", "d/notes.txt": "",
		"d/machines/state.json":      `{"version":1,"provider":"qemu","machines":[{"name":"cp1","id":1,"addresses":["10.5.0.11"]}]}`,
		"d/machines/cp1/console.log": "\x1b[2Jfirmware\r\nhalf a line",
	})
	expect(t, "list -f d -o json", cli.ExitOK, `"power": "off"`)
	expect(t, "console cp1 -f d", cli.ExitOK, "firmware\nhalf a line\n")
	expect(t, "console w1 -f d", cli.ExitFailure, "this cluster has cp1")
	expect(t, "create d --accel tcg", cli.ExitFailure, "osctl cluster destroy d")
	expect(t, "destroy -f d", cli.ExitFailure, "not confirmed")
	expect(t, "destroy -f d --yes", cli.ExitOK, "")
	if left, _ := os.ReadDir("d"); len(left) != 1 || left[0].Name() != "notes.txt" {
		t.Errorf("left %v", left)
	}
	expect(t, "destroy -f d --yes", cli.ExitOK, "no local cluster")
}

func TestEveryPlanIsAValidFile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o, few := newCreateOptions(), rapid.IntRange(0, 4)
		o.controlPlanes, o.workers, o.etcd = 1+few.Draw(t, "control planes"), few.Draw(t, "workers"), few.Draw(t, "etcd")
		family := rapid.SampledFrom([]string{"ipv4", "ipv6", "dual"}).Draw(t, "family")
		if err := errors.Join(o.provider.Set(provision.Namespace), o.family.Set(family)); err != nil {
			t.Fatal(err)
		}
		state, file, err := o.plan(provision.Dir("/" + rapid.String().Draw(t, "folder")))
		if err != nil {
			t.Fatal(err)
		}
		text, err := config.Marshal(&file)
		if err != nil {
			t.Fatal(err)
		}
		parsed, err := config.Parse(clusterFile, text)
		if err != nil || len(parsed.Nodes) != o.controlPlanes+o.workers+o.etcd || len(state.Machines) != len(parsed.Nodes) {
			t.Fatalf("%v in:\n%s", err, text)
		}
	})
}

func TestParseMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		halves := rapid.IntRange(1, 1000).Draw(t, "halves of a GiB")
		for _, text := range []string{
			fmt.Sprint(float64(halves)/2, rapid.SampledFrom([]string{"G", "g", "Gi", "GB", "GiB", " GiB"}).Draw(t, "giga")),
			fmt.Sprintf("%d%s", halves*512, rapid.SampledFrom([]string{"", "M", "Mi", "MiB"}).Draw(t, "mega")),
		} {
			if got, err := parseMemory(text); got != halves*512 {
				t.Fatalf("%q is %d MiB, %v", text, got, err)
			}
		}
	})
}
