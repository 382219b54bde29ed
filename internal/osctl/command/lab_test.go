package command_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/command"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// lab is a cluster's folder and its machines. It poses as a local cluster, so
// every connection stays inside the test's process.
type lab struct {
	t       *testing.T
	project *project.Project

	mu              sync.Mutex
	machines        map[string]*machine
	closed, founded bool
	joined          map[string]bool
	// firewalled machines answer only through their tunnels.
	firewalled []string
	// refusal is the answer to requests that would cost quorum.
	refusal string
	journal []string
	// overlaps counts the times that two servers were disturbed at once.
	overlaps int
	rollout  rolloutState
	data     clusterData
	// onChange is called under the lock, after a machine has taken a config or a seed.
	onChange func()
}

// newLab boots blank machines. Names that start with "cp" have all roles, those
// with "etcd" only that, and the others are workers; "nat" has no address.
func newLab(t *testing.T, names ...string) *lab {
	t.Helper()
	t.Parallel()
	l := &lab{t: t, machines: map[string]*machine{}, joined: map[string]bool{}}
	nodes := map[string]config.Node{}
	for i, name := range names {
		node := config.Node{Address: fmt.Sprintf("10.5.0.%d", 11+i), Roles: config.Roles{config.RoleWorker}}
		if strings.HasPrefix(name, "cp") {
			node.Roles = config.AllRoles()
		} else if strings.HasPrefix(name, "etcd") {
			node.Roles = config.Roles{config.RoleEtcd}
		} else if name == "nat" {
			node.Address = ""
		}
		nodes[name] = node
	}
	var err error
	l.project, err = project.Create(t.TempDir(), config.Cluster{Name: "lab", Nodes: nodes})
	l.must(err)
	l.serve()
	for name, node := range nodes {
		l.boot(name, node.Address)
	}
	return l
}

// readyLab is newLab after a first apply-config.
func readyLab(t *testing.T, names ...string) *lab {
	t.Helper()
	l := newLab(t, names...)
	l.ok("apply-config")
	l.events()
	return l
}

func (l *lab) serve() {
	dir := l.project.Dir()
	l.must(os.MkdirAll(localnet.StateDir(dir), 0o755))
	l.must(os.WriteFile(localnet.StateFile(dir), []byte("{}"), 0o644))
	listener, err := localnet.Listen(dir)
	l.must(err)
	l.t.Cleanup(func() {
		l.do(func() { l.closed = true })
		_ = listener.Close()
		for _, m := range l.machines {
			m.stop()
		}
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go localnet.Answer(l.t.Context(), conn, func(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
				return l.dial(ctx, func(m *machine) bool {
					return m.address == addr.Addr().String() && !slices.Contains(l.firewalled, m.name)
				})
			})
		}
	}()
}

func (l *lab) dial(ctx context.Context, match func(*machine) bool) (net.Conn, error) {
	l.mu.Lock()
	for _, m := range l.machines {
		if listener := m.listener; listener != nil && match(m) {
			l.mu.Unlock()
			return listener.DialContext(ctx)
		}
	}
	l.mu.Unlock()
	return nil, syscall.ECONNREFUSED
}

func (l *lab) boot(name, address string) {
	code, err := l.project.ClaimCode(name)
	l.must(err)
	m := &machine{lab: l, name: name, address: address, code: code}
	l.do(func() { l.machines[name] = m })
	m.start()
}

func (l *lab) do(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f != nil {
		f()
	}
}

func (l *lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// events returns what has happened to the machines since the last call.
func (l *lab) events() (journal []string) {
	l.do(func() { journal, l.journal = l.journal, nil })
	return journal
}

func (l *lab) wantEvents(want ...string) {
	l.t.Helper()
	if got := l.events(); !slices.Equal(got, want) {
		l.t.Fatalf("the machines saw %q, want %q", got, want)
	}
}

func (l *lab) wantNoOverlap() {
	l.t.Helper()
	l.do(func() {
		if l.overlaps > 0 {
			l.t.Errorf("two servers were disturbed at once, %d times", l.overlaps)
		}
	})
}

func (l *lab) file() string {
	text, err := os.ReadFile(l.project.File)
	l.must(err)
	return string(text)
}

func (l *lab) edit(old, replacement string) {
	l.t.Helper()
	contains(l.t, l.file(), old)
	l.must(os.WriteFile(l.project.File, []byte(strings.ReplaceAll(l.file(), old, replacement)), 0o644))
}

func (l *lab) setDefaults(yaml string) { l.edit("\nnodes:", "\ndefaults: "+yaml+"\nnodes:") }

func (l *lab) write(name, content string) string {
	path := l.project.Dir() + "/" + name
	l.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// output can be read while it is written.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// invocation is one run of osctl.
type invocation struct {
	lab            *lab
	stdout, stderr output
	interrupt      context.CancelFunc
	exit           chan int
}

// errInterrupted reads as the cause that a signal gives.
var errInterrupted = errors.New("interrupted")

func (l *lab) start(args ...string) *invocation { return l.startWith(l.project.File, args...) }

func (l *lab) startWith(file string, args ...string) *invocation {
	ctx, release := context.WithTimeout(l.t.Context(), time.Minute)
	l.t.Cleanup(release)
	ctx, cancel := context.WithCancelCause(ctx)
	i := &invocation{lab: l, interrupt: func() { cancel(errInterrupted) }, exit: make(chan int, 1)}
	root := command.Root()
	root.SetArgs(append(args, "-f", file))
	root.SetContext(ctx)
	root.SetIn(strings.NewReader(""))
	root.SetOut(&i.stdout)
	root.SetErr(&i.stderr)
	go func() { i.exit <- cli.Execute(root) }()
	return i
}

func (i *invocation) await(o *output, words string) {
	i.lab.t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(o.String(), words) && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	contains(i.lab.t, o.String(), words)
}

func (i *invocation) exits(want int) *invocation {
	i.lab.t.Helper()
	if got := <-i.exit; got != want {
		i.lab.t.Fatalf("exit code %d, want %d\n%s%s", got, want, &i.stdout, &i.stderr)
	}
	i.lab.t.Logf("\n%s%s", &i.stderr, &i.stdout)
	return i
}

// ok returns standard output.
func (l *lab) ok(args ...string) string {
	l.t.Helper()
	return l.start(args...).exits(cli.ExitOK).stdout.String()
}

// fails returns standard error.
func (l *lab) fails(args ...string) string {
	l.t.Helper()
	return l.start(args...).exits(cli.ExitFailure).stderr.String()
}

// contains takes any run of spaces for one, as tables are padded.
func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, want := range words {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), strings.Join(strings.Fields(want), " ")) {
			t.Fatalf("%q is missing from:\n%s", want, text)
		}
	}
}
