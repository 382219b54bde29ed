package inspect

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/machined/network/nettest"
	"github.com/keelson-os/keelson/internal/osctl/pcap"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

func twoMachines(t *testing.T) *nettest.Neighbour {
	n := nettest.NewNeighbour(t)
	must(t, nettest.AddAddresses("192.0.2.1/24", "2001:db8::1/64"), n.Do(func() error { return nettest.AddAddresses("192.0.2.2/24", "2001:db8::2/64") }))
	return n
}

// capture is the stream of a call, and the file that osctl would make of it.
type capture struct {
	grpc.ServerStream
	ctx      context.Context
	messages chan *inspectv1.CaptureResponse
	file     []byte
}

func (c *capture) Context() context.Context { return c.ctx }

func (c *capture) Send(m *inspectv1.CaptureResponse) error {
	c.messages <- m
	return nil
}

func startCapture(t *testing.T, link, filter string, snap uint32) *capture {
	program, err := pcap.Compile(filter, nil)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	c := &capture{ctx: ctx, messages: make(chan *inspectv1.CaptureResponse, 1000)}
	go func() {
		defer close(c.messages)
		if err := NewServer(nil).Capture(&inspectv1.CaptureRequest{Link: link, Filter: program, SnapLength: snap}, c); status.Code(err) != codes.Canceled {
			t.Error(err)
		}
	}()
	c.file = pcap.Header(<-c.messages)
	return c
}

// until returns what tcpdump makes of the packets up to one with the given end.
func (c *capture) until(t *testing.T, end string) string {
	for m := range c.messages {
		if c.file = append(c.file, pcap.Records(m.GetPackets())...); bytes.HasSuffix(c.file, []byte(end)) {
			break
		}
	}
	// As root it would change its user, which a user namespace does not allow.
	tcpdump := exec.CommandContext(t.Context(), "tcpdump", "-Z", "root", "-ttenr", "-")
	tcpdump.Stdin = bytes.NewReader(c.file)
	out, err := tcpdump.CombinedOutput()
	if err != nil {
		t.Fatalf("tcpdump: %v\n%s", err, out)
	}
	return string(out)
}

func send(address, data string) error {
	conn, err := net.Dial("udp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = conn.Write([]byte(data))
	return err
}

func wantCounts(t *testing.T, text string, counts map[string]int) {
	t.Helper()
	for words, want := range counts {
		if got := strings.Count(text, words); got != want {
			t.Errorf("%q is there %d times; want %d, in:\n%s", words, got, want, text)
		}
	}
}

func TestOneFilterWorksOnEverySortOfLink(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	n := twoMachines(t)
	const filter = "udp dst port 5001 and not host 2001:db8::9"
	ethernet, cooked, short := startCapture(t, "eth0", filter, 0), startCapture(t, "any", filter, 0), startCapture(t, "lo", filter, 45)
	must(t, send("127.0.0.1:5001", "cut off here"))
	for _, address := range []string{"192.0.2.1:5002", "[2001:db8::1]:5001", "192.0.2.1:5001"} {
		watch := startCapture(t, "eth0", "udp", 0)
		must(t, n.Do(func() error { return send(address, address) }))
		watch.until(t, address)
	}
	wantCounts(t, ethernet.until(t, "192.0.2.1:5001"), map[string]int{"EN10MB": 1, "UDP": 2, "> 2001:db8::1.5001": 1, "> 192.0.2.1.5001: UDP, length 14": 1})
	wantCounts(t, cooked.until(t, "192.0.2.1:5001"), map[string]int{"LINUX_SLL2": 1, "UDP": 3, "> 127.0.0.1.5001": 1, "eth0  In ": 2})
	text := short.until(t, "cut")
	wantCounts(t, text, map[string]int{"length 54: 127.0.0.1": 1})
	var seconds int64
	if _, err := fmt.Sscanf(strings.Split(text, "\n")[1], "%d.", &seconds); err != nil || time.Since(time.Unix(seconds, 0)).Abs() > time.Hour {
		t.Errorf("the packet's time is wrong: %v\n%s", err, text)
	}
}

func TestNoCaptureCapturesACapture(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	n := twoMachines(t)
	c := startCapture(t, "any", "", 0)
	for _, host := range []string{"192.0.2.1", "[2001:db8::1]"} {
		for _, port := range []int{client.Port, 5001} {
			listener, err := net.Listen("tcp", fmt.Sprint(host, ":", port))
			must(t, err)
			var far net.Conn
			must(t, n.Do(func() (err error) { far, err = net.Dial("tcp", listener.Addr().String()); return err }))
			near, err := listener.Accept()
			must(t, err)
			for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
				_, err1 := fmt.Fprint(ends[0], "to port ", port)
				_, err2 := ends[1].Read(make([]byte, 100))
				must(t, err1, err2)
			}
		}
	}
	must(t, send("127.0.0.1:5001", "the end"))
	text := c.until(t, "the end")
	wantCounts(t, string(c.file), map[string]int{"to port 9345": 0, "to port 5001": 4})
	wantCounts(t, text, map[string]int{".9345: Flags [S]": 2, ".9345: Flags [.]": 0})
}

func TestCaptureRefuses(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	for words, request := range map[string]*inspectv1.CaptureRequest{
		"use one of any, lo": {Link: "eth9"},
		"lo is down":         {Link: "lo"},
		"refuses the filter": {Filter: []*inspectv1.Instruction{{Code: 5, Constant: 99}}},
		"has room for":       {Filter: make([]*inspectv1.Instruction, 5000)},
	} {
		err := NewServer(nil).Capture(request, &capture{ctx: t.Context(), messages: make(chan *inspectv1.CaptureResponse, 1)})
		wantCounts(t, fmt.Sprint(err), map[string]int{words: 1})
	}
}

func TestRoutesAndSockets(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	twoMachines(t)
	must(t, netlink.RouteAdd(&netlink.Route{Table: 7, Priority: 5, Dst: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}, Gw: net.ParseIP("192.0.2.2")}),
		netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP("2001:db8::2")}))
	routes, err := NewServer(nil).Routes(t.Context(), nil)
	must(t, err)
	var text string
	for _, r := range routes.GetRoutes() {
		text += fmt.Sprintln(r.Destination, r.Gateway, r.Link, r.Source, r.Metric, r.Table, r.Type, r.Protocol)
	}
	wantCounts(t, text, map[string]int{
		"0.0.0.0/0 192.0.2.2 eth0  5 7 unicast boot": 1, "::/0 2001:db8::2 eth0  1024 main": 1,
		"192.0.2.0/24  eth0 192.0.2.1 0 main unicast kernel": 1, "192.0.2.1/32  eth0 192.0.2.1 0 local local": 1,
	})

	listener, err1 := net.Listen("tcp", "192.0.2.1:5001")
	packets, err2 := net.ListenPacket("udp", "[2001:db8::1]:5002")
	conn, err3 := net.Dial("tcp", "192.0.2.1:5001")
	must(t, err1, err2, err3)
	for listening, connections := range map[bool]int{true: 0, false: 1} {
		sockets, err := NewServer(nil).Sockets(t.Context(), &inspectv1.SocketsRequest{Listening: listening})
		must(t, err)
		text = ""
		for _, s := range sockets.GetSockets() {
			text += fmt.Sprintln(s.Protocol, s.Local, s.Remote, s.State, int(s.Pid) == os.Getpid())
		}
		wantCounts(t, text, map[string]int{
			"tcp 192.0.2.1:5001  listen true": 1, "udp [2001:db8::1]:5002  listen true": 1, fmt.Sprint(conn.LocalAddr(), " 192.0.2.1:5001 established true"): connections,
		})
	}
	must(t, conn.Close(), packets.Close(), listener.Close())
}
