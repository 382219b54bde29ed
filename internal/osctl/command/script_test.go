package command_test

import (
	"crypto/ed25519"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/keelson-os/keelson/internal/osctl/command"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// withKey gives the tests a key of their own, but not the osctl that a script runs.
type withKey struct{ *testing.M }

func (m withKey) Run() int {
	key, err := identity.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err == nil {
		err = os.Setenv("OSCTL_IDENTITY", string(key))
	}
	if err != nil {
		log.Fatal(err)
	}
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
