package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
)

// fakeProvider's machines do what the test tells them, and its network is a table of loopback servers.
type fakeProvider struct {
	started chan fakeMachine
	servers sync.Map
}

// fakeMachine takes the result of Wait.
type fakeMachine chan error

func (m fakeMachine) Wait() error { return <-m }

// Cut loses the race with a reboot.
func (m fakeMachine) Cut() error {
	m <- provision.ErrReboot
	return nil
}

func (m fakeMachine) PressButton() error {
	m <- nil
	return nil
}

func (p *fakeProvider) Start(provision.Machine, *os.File) (provision.Instance, error) {
	m := make(fakeMachine, 1)
	p.started <- m
	return m, nil
}

func (p *fakeProvider) Rewire([]provision.Machine) error { return nil }
func (p *fakeProvider) Close() error                     { return nil }

func (p *fakeProvider) Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	server, ok := p.servers.Load(addr.String())
	if !ok {
		return nil, syscall.ECONNREFUSED
	}
	return new(net.Dialer).DialContext(ctx, "tcp", server.(string))
}

type fixture struct {
	*fakeProvider
	t     *testing.T
	dir   provision.Dir
	state *provision.State
}

func start(t *testing.T, names ...string) fixture {
	f := fixture{&fakeProvider{started: make(chan fakeMachine, 10)}, t, provision.Dir(t.TempDir()), &provision.State{Provider: provision.Namespace}}
	if err := os.Mkdir(f.dir.Machines(), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := serve(t.Context(), f.dir, f.state, f.fakeProvider); err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		f.do(Request{Op: OpAdd, Name: name})
		f.do(Request{Op: OpWipe, Name: name, Seed: provision.Seed{ClaimCode: "code", Bundle: []byte("bundle")}})
	}
	return f
}

func (f fixture) do(r Request) map[string]Power {
	f.t.Helper()
	power, err := Call(f.t.Context(), f.dir, r)
	if err != nil {
		f.t.Fatal(err)
	}
	return power
}

func (f fixture) await(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("still waiting for %s", what)
		}
	}
}

func (f fixture) awaitPower(name string, want Power) {
	f.t.Helper()
	f.await(fmt.Sprintf("%+v", want), func() bool { return f.do(Request{Op: OpStatus})[name] == want })
}

func TestPower(t *testing.T) {
	f := start(t, "cp1")
	(<-f.started) <- provision.ErrReboot
	(<-f.started) <- errors.New("init crashed")
	f.awaitPower("cp1", Power{Failure: "init crashed"})

	f.do(Request{Op: OpOn, Name: "cp1"})
	f.do(Request{Op: OpOn, Name: "cp1"})
	f.do(Request{Op: OpButton, Name: "cp1"})
	f.awaitPower("cp1", Power{})

	f.do(Request{Op: OpOn, Name: "cp1"})
	f.do(Request{Op: OpCut, Name: "cp1"})
	if f.do(Request{Op: OpCut, Name: "cp1"})["cp1"].On || len(f.started) != 2 {
		t.Errorf("it is on, or was started %d times and not twice", len(f.started))
	}
}

func TestWipeReplacesDiskAndSeed(t *testing.T) {
	f := start(t, "cp1")
	disk := f.dir.Disk(provision.Namespace, "cp1")
	if err := os.Mkdir(disk, 0o700); err != nil {
		t.Fatal(err)
	}
	on := f.do(Request{Op: OpWipe, Name: "cp1", Seed: provision.Seed{ClaimCode: "code"}})["cp1"].On
	seeds, _ := os.ReadDir(f.dir.Seeds("cp1"))
	if _, err := os.Stat(disk); !on || err == nil || len(seeds) != 1 {
		t.Errorf("on: %v, disk: %v, seeds: %v", on, err, seeds)
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	f := start(t, "cp1")
	before, _ := os.ReadFile(localnet.StateFile(string(f.dir)))
	for words, r := range map[string]Request{
		"cp1 is on":           {Op: OpOn, Name: "cp1", Address: netip.MustParseAddr("10.5.0.50")},
		`"w9"`:                {Op: OpPartition, Names: []string{"cp1", "w9"}},
		"already named":       {Op: OpAdd, Name: "cp1"},
		"choose another name": {Op: OpAdd, Name: "state.json"},
		`cannot do "fly"`:     {Op: "fly", Name: "cp1"},
	} {
		if _, err := Call(t.Context(), f.dir, r); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%+v gives %v, want %q", r, err, words)
		}
	}
	if after, _ := os.ReadFile(localnet.StateFile(string(f.dir))); string(after) != string(before) {
		t.Errorf("the state is now %s", after)
	}
}

func TestKubernetesPortFindsAReadyServer(t *testing.T) {
	f := start(t, "unready", "worker", "cp3", "cp4")
	var client *http.Client
	for addr, name := range map[string]string{"10.5.0.11:6443": "unready", "10.5.0.13:6443": "cp3", "10.5.0.14:6443": "cp4"} {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/readyz" && name == "unready" {
				w.WriteHeader(http.StatusInternalServerError)
			}
			w.Header().Set("Connection", "close")
			_, _ = io.WriteString(w, name)
		}))
		t.Cleanup(server.Close)
		f.servers.Store(addr, server.Listener.Addr().String())
		client = server.Client()
	}
	url, _ := localnet.KubernetesURL(string(f.dir))
	onlyReaches := func(want string) func() bool {
		return func() bool {
			for range 10 {
				answer, err := client.Get(url)
				if err != nil {
					return false
				}
				name, err := io.ReadAll(answer.Body)
				if errors.Join(err, answer.Body.Close()) != nil || string(name) != want {
					return false
				}
			}
			return true
		}
	}
	f.do(Request{Op: OpCut, Name: "cp4"})
	f.await("cp3", onlyReaches("cp3"))
	f.do(Request{Op: OpCut, Name: "cp3"})
	f.do(Request{Op: OpOn, Name: "cp4"})
	f.await("cp4", onlyReaches("cp4"))
}

func TestDialSocket(t *testing.T) {
	f := start(t)
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	f.servers.Store("10.5.0.11:80", server.Listener.Addr().String())
	dial, _ := localnet.Dialer(string(f.dir))
	client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return dial(ctx, addr) }}}
	if answer, err := client.Get("http://10.5.0.11"); err != nil || answer.Body.Close() != nil || answer.StatusCode != http.StatusNotFound {
		t.Errorf("got %v, %v", answer, err)
	}
	if _, err := dial(t.Context(), "10.5.0.11:81"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a closed port gives %v", err)
	}
	if _, err := Call(t.Context(), provision.Dir(t.TempDir()), Request{Op: OpStatus}); !errors.Is(err, localnet.ErrStopped) {
		t.Errorf("a folder with no supervisor gives %v", err)
	}
}
