package guestagent

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/platform"
)

const (
	ping = `{"execute":"guest-ping"}`
	pong = `{"return":{}}` + "\n"
)

func cidrs(texts ...string) (held []net.Addr) {
	for _, text := range texts {
		ip, network, err := net.ParseCIDR(text)
		held = append(held, &net.IPNet{IP: must(ip, err), Mask: network.Mask})
	}
	return held
}

// talk returns what the agent answers to input, and what it sends to init.
func talk(input string) (output string, signals []syscall.Signal) {
	a := agent{
		links: func() ([]link, error) {
			return []link{{Name: "eth0", MAC: "02:00:00:00:00:01", Addresses: reported(cidrs("192.0.2.11/24", "2001:db8::1/64"), nil)}}, nil
		},
		signalInit: func(signal syscall.Signal) error {
			signals = append(signals, signal)
			return nil
		},
	}
	var out strings.Builder
	if err := a.serve(struct {
		io.Reader
		io.Writer
	}{strings.NewReader(input), &out}); !errors.Is(err, io.EOF) {
		panic(err)
	}
	return out.String(), signals
}

func TestAnswers(t *testing.T) {
	for input, want := range map[string]string{
		ping + ping + "\r\n" + ping:                                            pong + pong + pong,
		"{\n  \"execute\": \"guest-ping\",\n  \"id\": \"a}\\\"{\"\n}":          `{"return":{},"id":"a}\"{"}` + "\n",
		`{"execute":"guest-sync","arguments":{"id":9007199254740993}}`:         `{"return":9007199254740993}` + "\n",
		`{"execute":"guest-sync-delimited","arguments":{"id":0}}` + ping:       "\xff" + `{"return":0}` + "\n" + pong,
		`{"execute":"guest-shutdown","arguments":{"mode":"pow` + "\xff" + ping: pong,
		`{"execute":"guest-network-get-interfaces"}`: `{"return":[{"name":"eth0","hardware-address":"02:00:00:00:00:01","ip-addresses":[` +
			`{"ip-address":"192.0.2.11","ip-address-type":"ipv4","prefix":24},{"ip-address":"2001:db8::1","ip-address-type":"ipv6","prefix":64}]}]}` + "\n",
	} {
		if got, signals := talk(input); got != want || len(signals) > 0 {
			t.Errorf("%q got %q and signals %v, want %q", input, got, signals, want)
		}
	}
}

func TestRefusesAndGoesOn(t *testing.T) {
	for input, class := range map[string]string{
		`{"execute":"guest-exec","arguments":{"path":"/usr/bin/kube"}}`:           "CommandNotFound",
		`{"execute":"guest-file-open","arguments":{"path":"a","mode":"r"}}`:       "CommandNotFound",
		`{"execute":"guest-fsfreeze-freeze"}`:                                     "CommandNotFound",
		`{}`:                                                                      "CommandNotFound",
		`{execute}`:                                                               "GenericError",
		`{"execute":"guest-sync"}`:                                                "GenericError",
		`{"execute":"guest-sync","arguments":{"id":null}}`:                        "GenericError",
		`{"execute":"guest-shutdown","arguments":{"mode":"sleep"}}`:               "GenericError",
		`{"execute":"guest-shutdown","arguments":{"mode":1}}`:                     "GenericError",
		`{"execute":"guest-ping","id":"` + strings.Repeat("x", maxRequest) + `"}`: "GenericError",
	} {
		got, signals := talk(input + ping)
		if !strings.HasPrefix(got, `{"error":{"class":"`+class) || !strings.HasSuffix(got, "}\n"+pong) || len(signals) > 0 {
			t.Errorf("%.80q got %q and signals %v, want a %s", input, got, signals, class)
		}
	}
}

func TestShutsDownWithoutAWord(t *testing.T) {
	for args, want := range map[string]syscall.Signal{
		``:                                  syscall.SIGTERM,
		`,"arguments":{}`:                   syscall.SIGTERM,
		`,"arguments":{"mode":"powerdown"}`: syscall.SIGTERM,
		`,"arguments":{"mode":"halt"}`:      syscall.SIGTERM,
		`,"arguments":{"mode":"reboot"}`:    syscall.SIGINT,
	} {
		if got, signals := talk(`{"execute":"guest-shutdown"` + args + `}`); got != "" || !slices.Equal(signals, []syscall.Signal{want}) {
			t.Errorf("%s got %q and signals %v, want only %v", args, got, signals, want)
		}
	}
}

func TestDoesNothingElse(t *testing.T) {
	var info struct {
		Return struct {
			Commands []struct{ Name string } `json:"supported_commands"`
		}
	}
	got, _ := talk(`{"execute":"guest-info"}`)
	must(0, json.Unmarshal([]byte(got), &info))
	var names []string
	for _, c := range info.Return.Commands {
		names = append(names, strings.TrimPrefix(c.Name, "guest-"))
	}
	if want := "info network-get-interfaces ping shutdown sync sync-delimited"; strings.Join(names, " ") != want {
		t.Errorf("the commands are %v, want %s", names, want)
	}
}

func TestDelimiterMendsAnyStream(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOf(rapid.SampledFrom([]string{"{", "}", `"`, `\`, ":", ",", "\n", "\xff", "\x00", `"id"`, "1", ping})).Draw(t, "noise")
		got, signals := talk(strings.Join(parts, "") + "\xff" + `{"execute":"guest-sync-delimited","arguments":{"id":7}}`)
		if _, after, _ := bytes.Cut([]byte(got), []byte{delimiter}); string(after) != `{"return":7}`+"\n" || len(signals) > 0 {
			t.Fatalf("got %q and signals %v", got, signals)
		}
	})
}

func TestReportsTheNodesOwnAddresses(t *testing.T) {
	held := cidrs("127.0.0.1/8", "fe80::1/64", "10.42.0.1/24", "192.0.2.11/24")
	own := netip.MustParseAddr("192.0.2.11")
	if got := reported(held, []netip.Addr{own}); !slices.Equal(got, []address{{own, "ipv4", 24}}) {
		t.Errorf("got %v", got)
	}
	if got := reported(held, nil); len(got) != 2 {
		t.Errorf("a node that has chosen none reports %v", got)
	}
}

// A FIFO without a writer reads as a port without a client does.
func TestSessionWaitsForAClientAndEndsWithIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "port")
	must(0, unix.Mkfifo(path, 0o600))
	port := must(os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0))
	defer func() { _ = port.Close() }()
	for _, words := range []string{"first", "second"} {
		must(0, port.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
		if _, err := (&session{File: port}).Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a read with no client ended with %v", err)
		}
		must(0, port.SetReadDeadline(time.Now().Add(time.Minute)))
		go func() { must(0, os.WriteFile(path, []byte(words), 0)) }()
		if got, err := io.ReadAll(&session{File: port}); err != nil || string(got) != words {
			t.Fatalf("got %q and %v, want %q", got, err, words)
		}
	}
}

func TestServesAPortThatComesLateAndFailsAtFirst(t *testing.T) {
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
	host := os.NewFile(uintptr(fds[0]), "host")
	defer func() { _ = host.Close() }()
	wakes, opens := make(chan func(), 1), 0
	k := &keeper{sysfs: t.TempDir(), retry: time.Millisecond}
	k.watch = func(_ context.Context, wake func()) error {
		wakes <- wake
		return nil
	}
	k.open = func(device string) (*os.File, error) {
		if opens++; opens == 1 || device != "vport1p2" {
			return nil, syscall.EBUSY
		}
		return os.NewFile(uintptr(fds[1]), device), nil
	}
	g, _ := graphtest.Run(t, k.controller())
	graphtest.Await(t, g, "the first look", g.Settled)
	for device, name := range map[string]string{"vport1p1": "com.redhat.spice.0", "vport1p2": portName} {
		dir := filepath.Join(k.sysfs, "class/virtio-ports", device)
		must(0, os.MkdirAll(dir, 0o755))
		must(0, os.WriteFile(dir+"/name", []byte(name+"\n"), 0o644))
	}
	(<-wakes)()
	must(0, host.SetDeadline(time.Now().Add(time.Minute)))
	must(host.WriteString(ping))
	if got, err := bufio.NewReader(host).ReadString('\n'); got != pong || len(g.Waiting()) > 0 {
		t.Errorf("got %q and %v, and the node waits for %v", got, err, g.Waiting())
	}
}

func TestLeavesTheHostsPortAloneInNamespaces(t *testing.T) {
	if controllers := Controllers(nil, platform.Platform{}); len(controllers) > 0 {
		t.Errorf("%s runs", controllers[0].Name)
	}
}
