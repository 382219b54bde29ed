package forward

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

type node struct {
	t     *testing.T
	graph *graph.Graph
	store *logs.Store
	pods  string
	cas   []string
	do    func(func(*graph.Tx))
}

func newNode(t *testing.T) *node {
	t.Parallel()
	n := &node{t: t, store: logs.NewStore(t.TempDir()), pods: t.TempDir()}
	source, do := graphtest.Source(resources.Settings)
	source.Outputs, n.do = append(source.Outputs, resources.Volume), do
	n.graph, _ = graphtest.Run(t, source, controller(n.store, n.pods))
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) forward(to ...config.LogReceiver) {
	n.do(func(tx *graph.Tx) {
		resources.Volume.SetID(tx, layout.PartitionData, resources.VolumeStatus{})
		settings := document.Settings{Spec: config.Node{Roles: config.AllRoles(), Logging: config.Logging{Forward: to}, ExtraCAs: n.cas}}
		settings.Node = "w1"
		resources.Settings.Set(tx, settings)
	})
	n.await("the settings", n.graph.Settled)
}

func (n *node) await(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("gave up waiting for %s; the notices are %q", what, n.notices())
		}
	}
}

func (n *node) notices() string {
	notices, _ := resources.Notices.GetID(n.graph, controllerName)
	return strings.Join(notices, "\n")
}

func (n *node) awaitNotice(words string) {
	n.t.Helper()
	n.await(words, func() bool { return strings.Contains(n.notices(), words) })
	if waits := graph.Waits.List(n.graph); len(waits) > 0 {
		n.t.Errorf("the node waits for %v", waits)
	}
}

func (n *node) log(name, text string) {
	_, err := io.WriteString(n.store.Log(name), text)
	n.must(err)
}

func (n *node) podLog(text string) {
	dir := filepath.Join(n.pods, "shop_web-0_1", "app")
	n.must(os.MkdirAll(dir, 0o700))
	file, err := os.OpenFile(dir+"/0.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	n.must(err)
	_, err = file.WriteString(text)
	n.must(errors.Join(err, file.Close()))
}

func (n *node) listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	n.must(err)
	n.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// accept returns the entries that come over the next connection.
func (n *node) accept(listener net.Listener) (net.Conn, func() entry) {
	conn, err := listener.Accept()
	n.must(err)
	n.t.Cleanup(func() { _ = conn.Close() })
	n.must(conn.SetDeadline(time.Now().Add(time.Minute)))
	lines := bufio.NewReader(conn)
	return conn, func() (e entry) {
		n.t.Helper()
		line, err := lines.ReadBytes('\n')
		n.must(errors.Join(err, json.Unmarshal(line, &e)))
		return e
	}
}

const rsyslogConfig = `
global(processInternalMessages="on" workDirectory="%[1]s" defaultNetstreamDriverCAFile="%[1]s/ca" defaultNetstreamDriverCertFile="%[1]s/ca" defaultNetstreamDriverKeyFile="%[1]s/key")
module(load="imudp")
module(load="imtcp")
input(type="imudp" name="udp" address="127.0.0.1" port="%[2]d")
input(type="imtcp" name="tcp" address="127.0.0.1" port="0" listenPortFileName="%[1]s/tcp")
input(type="imtcp" name="tls" address="127.0.0.1" port="0" listenPortFileName="%[1]s/tls" streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="anon")
template(name="parsed" type="string" string="%%inputname%%|%%protocol-version%%|%%pri-text%%|%%hostname%%|%%app-name%%|%%procid%%|%%msgid%%|%%msg%%|%%timereported:::date-rfc3339%%\n")
action(type="omfile" file="%[1]s/out" template="parsed")
`

// startRsyslog returns the URLs of Debian's rsyslogd, its CA, and what it has made of the messages so far.
func (n *node) startRsyslog() (urls []string, ca string, parsed func() string) {
	dir := n.t.TempDir()
	// This is only for its certificate, which names 127.0.0.1.
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	n.must(err)
	ca = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))
	// rsyslog cannot choose a UDP port.
	free, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	n.must(err)
	port := free.LocalAddr().(*net.UDPAddr).Port
	n.must(errors.Join(free.Close(), os.WriteFile(dir+"/ca", []byte(ca), 0o600),
		os.WriteFile(dir+"/key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600),
		os.WriteFile(dir+"/conf", fmt.Appendf(nil, rsyslogConfig, dir, port), 0o600)))
	cmd := exec.CommandContext(n.t.Context(), "/usr/sbin/rsyslogd", "-n", "-f", dir+"/conf", "-i", dir+"/pid")
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		n.t.Fatalf("%v; install Debian's rsyslog and rsyslog-gnutls", err)
	}
	n.t.Cleanup(func() { _ = cmd.Wait() }) // It is killed.
	read := func(name string) string {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		return string(data)
	}
	n.await("rsyslogd", func() bool { return strings.Contains(read("out"), "] start") && read("tcp") != "" && read("tls") != "" })
	return []string{fmt.Sprint("udp://127.0.0.1:", port), "tcp://127.0.0.1:" + read("tcp"), "tls://127.0.0.1:" + read("tls")}, ca, func() string { return read("out") }
}

func TestRsyslogUnderstandsEachTransport(t *testing.T) {
	n := newNode(t)
	urls, ca, parsed := n.startRsyslog()
	n.log("machined", "before the settings were read\n")
	n.podLog("2026-01-02T03:04:05Z stdout F old\n")
	n.cas = []string{ca}
	n.forward(config.LogReceiver{URL: urls[0]}, config.LogReceiver{URL: urls[1]}, config.LogReceiver{URL: urls[2]})
	n.log("kubelet", "E0102 03:04:05.000000 ")
	n.log("kubelet", "in two pieces\n")
	n.log("kernel", "[    1.000000] eth0: up\n")
	n.podLog("2026-01-02T04:04:05.123456789+01:00 stderr F 5 <0>1 \x1b[2J\n")
	for _, input := range []string{"udp", "tcp", "tls"} {
		for _, want := range []string{
			"daemon.info|w1|machined|-|-|before the settings were read|",
			"daemon.err|w1|kubelet|-|-|E0102 03:04:05.000000 in two pieces|",
			"kern.info|w1|kernel|-|-|[    1.000000] eth0: up|",
			"user.info|w1|app|shop/web-0|stderr|5 <0>1 #033[2J|2026-01-02T03:04:05.123456Z",
		} {
			n.await(input+" "+want, func() bool { return strings.Contains(parsed(), input+"|1|"+want) })
		}
	}
	if got := parsed(); strings.Count(got, "|w1|") != 12 || n.notices() != "" {
		t.Errorf("with the notices %q, rsyslog got:\n%s", n.notices(), got)
	}

	n.cas = nil
	n.forward(config.LogReceiver{URL: urls[2]})
	n.awaitNotice("add its CA to extraCAs")
	n.log("kubelet", "while it was not trusted\n")
	n.cas = []string{ca}
	n.forward(config.LogReceiver{URL: urls[2]})
	n.await("the line that waited", func() bool { return strings.Contains(parsed(), "while it was not trusted") })
}

func TestADeadReceiverGetsTheLatestAndIsToldWhatItMissed(t *testing.T) {
	n := newNode(t)
	listener := n.listen()
	n.must(listener.Close())
	address := listener.Addr().String()
	n.forward(config.LogReceiver{URL: "tcp://" + address, Format: config.LogJSON})
	n.awaitNotice("nothing listens")
	const count = 3000
	padding := strings.Repeat(" ", 1000)
	for i := range count {
		n.log("etcd", fmt.Sprint(i, padding, "\n"))
	}
	listener, err := net.Listen("tcp", address)
	n.must(err)
	defer func() { n.must(listener.Close()) }()
	conn, next := n.accept(listener)
	var dropped int
	_, text, _ := strings.Cut(next().Message, "lines=")
	if _, err := fmt.Sscan(text, &dropped); err != nil || (count-dropped)*len(padding) > queueLimit {
		t.Fatalf("%d lines were dropped: %v", dropped, err)
	}
	for i := dropped; i < count; i++ {
		if e := next(); e.Message != fmt.Sprint(i, padding) || e.Log != "etcd" || e.Node != "w1" {
			t.Fatalf("line %d is %+v", i, e)
		}
	}
	n.await("the notice to go", func() bool { return n.notices() == "" })

	n.forward()
	n.log("etcd", "private\n")
	if rest, err := io.ReadAll(conn); err != nil || len(rest) > 0 {
		t.Errorf("with the setting removed, the receiver got %q, %v", rest, err)
	}
}

func TestAStalledReceiverHoldsUpNoServiceAndNoOtherReceiver(t *testing.T) {
	n := newNode(t)
	stalled, other := n.listen(), n.listen()
	n.forward(config.LogReceiver{URL: "tcp://" + stalled.Addr().String()},
		config.LogReceiver{URL: "tcp://" + other.Addr().String(), Format: config.LogJSON, Sources: []config.LogSource{config.LogKernel}})
	line := strings.Repeat("x", 100<<10) + "\n"
	for range 300 {
		n.log("etcd", line)
	}
	n.log("kernel", "oops\n")
	if _, next := n.accept(other); next().Message != "oops" {
		t.Error("the other receiver got more than the kernel's log")
	}
}

func TestContainersWaitForASlowReceiver(t *testing.T) {
	n := newNode(t)
	listener := n.listen()
	n.forward(config.LogReceiver{URL: "tcp://" + listener.Addr().String(), Format: config.LogJSON})
	const count = 10000
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "2026-01-02T03:04:05Z stdout F %01000d\n", i)
	}
	n.podLog(text.String())
	_, next := n.accept(listener)
	for i := range count {
		if e := next(); e.Message != fmt.Sprintf("%01000d", i) || e.Pod != "web-0" {
			t.Fatalf("line %d is %+v", i, e)
		}
	}
}

func TestAClosedUDPPortIsNoticed(t *testing.T) {
	n := newNode(t)
	free, err := net.ListenPacket("udp", "127.0.0.1:0")
	n.must(err)
	n.must(free.Close())
	n.forward(config.LogReceiver{URL: "udp://" + free.LocalAddr().String()})
	n.log("etcd", "anyone?\n")
	n.awaitNotice("nothing listens")
}

func TestNoTextBreaksOutOfItsMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := func(label string) string { return string(rapid.SliceOf(rapid.Byte()).Draw(t, label)) }
		e := entry{Node: "w1", Log: text("log"), Pod: text("pod"), Message: text("message")}
		if line := e.encode(config.LogJSON, false); !json.Valid(line) || bytes.Count(line, []byte("\n")) != 1 {
			t.Fatalf("the JSON is %q", line)
		}
		fields := strings.SplitN(string(e.encode(config.LogSyslog, false)), " ", 9)
		if fields[0] != fmt.Sprint(len(strings.Join(fields[1:], " "))) || fields[8] != e.Message || slices.Contains(fields[:8], "") {
			t.Fatalf("the frame is %q", fields)
		}
	})
}

func TestSeverity(t *testing.T) {
	for line, want := range map[string]string{
		`W0102 03:04:05.1 1 a.go:1] level=error`:                    "warning",
		`time=2026-01-02T03:04:05.000Z level=ERROR msg=x`:           "error",
		`time="2026-01-02T03:04:05.000000000Z" level=fatal msg="x"`: "critical",
		`{"level":"warn","ts":"2026"}`:                              "warning",
		`{"kind":"Event","apiVersion":"v1","level":"Metadata"}`:     "info",
		`Error is a word`: "info",
	} {
		if _, got := severity(line); got != want {
			t.Errorf("%s is %s; want %s", line, got, want)
		}
	}
}
