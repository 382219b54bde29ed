package harness

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/provision/localnet"
)

// Admit gives a new person a role, and returns the cluster as they have it: their key
// in $OSCTL_IDENTITY, an empty home, and a copy of the cluster file without secrets.age.
func (c *Cluster) Admit(name, role string) *Cluster {
	c.t.Helper()
	person := *c
	person.Dir, person.Home = c.TempPath(name), c.TempPath(name+"-home")
	person.Env = append(slices.Clone(c.Env), "OSCTL_IDENTITY=")
	c.Osctl("access", "add", name, "--role", role, "--key", strings.TrimSpace(person.Osctl("access", "request")))
	person.Env[len(c.Env)] += string(ReadFile(c.t, person.IdentityFile()))
	c.Must(os.Remove(person.IdentityFile()))
	c.Must(os.Mkdir(person.Dir, 0o700))
	c.Must(os.Symlink(localnet.StateDir(c.Dir), localnet.StateDir(person.Dir)))
	c.Must(os.WriteFile(person.File(), ReadFile(c.t, c.File()), 0o600))
	return &person
}

// WithGrpcurl returns a PATH for Shell that has grpcurl too.
func WithGrpcurl(t T) string {
	t.Helper()
	program := madeBy(t, "grpcurl", "tools", "grpcurl", "bin", "grpcurl")
	return "PATH=" + built(t, "bin") + ":" + filepath.Dir(program) + ":" + os.Getenv("PATH")
}
