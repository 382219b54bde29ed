package command_test

import (
	"crypto/ed25519"
	"errors"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/keelson-os/keelson/internal/backup/s3/s3test"
	"github.com/keelson-os/keelson/internal/osctl/command"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// withKey gives the tests a key of their own, but not the osctl that a script runs.
type withKey struct{ *testing.M }

func (m withKey) Run() int {
	key, err := identity.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	home, errHome := os.MkdirTemp("", "osctl-home-")
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	if err := errors.Join(err, errHome, os.Setenv("OSCTL_IDENTITY", string(key)), os.Setenv("OSCTL_HOME", home),
		os.Setenv("AWS_ACCESS_KEY_ID", s3test.AccessKey), os.Setenv("AWS_SECRET_ACCESS_KEY", "secret")); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(home) }()
	return m.M.Run()
}

func TestMain(m *testing.M) {
	testscript.Main(withKey{m}, map[string]func(){"osctl": func() { os.Exit(command.Main()) }})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("OSCTL_HOME", filepath.Join(env.WorkDir, "home"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "replace": replace},
	})
}

// exits CODE PROGRAM ARGS... wants that very exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec(args[1], args[2:]...); err == nil || err.Error() != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// replace FILE PATTERN TEXT edits a file.
func replace(ts *testscript.TestScript, _ bool, args []string) {
	text := regexp.MustCompile(args[1]).ReplaceAllString(ts.ReadFile(args[0]), args[2])
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o644))
}
