package service

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyTheProcessSeesItsEnvFile(t *testing.T) {
	n := boot(t, t.TempDir())
	spec := n.spec("plain")
	spec.Env, spec.EnvFile = []string{"OPEN=1"}, filepath.Join(n.root, "env")
	if err := os.WriteFile(spec.EnvFile, []byte("SECRET=hunter 2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	n.set(spec)
	status := n.healthy(0)
	if env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", status.PID)); !strings.HasSuffix(string(env), "\x00OPEN=1\x00SECRET=hunter 2\x00") {
		t.Errorf("the environment is %q, %v", env, err)
	}
	if record, err := os.ReadFile(recordPath(n.dir, demo)); err != nil || strings.Contains(fmt.Sprint(status, string(record)), "hunter") {
		t.Errorf("the status is %+v, and the record %s, %v", status, record, err)
	}
}
