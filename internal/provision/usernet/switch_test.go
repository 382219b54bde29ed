package usernet

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip/header"
	"pgregory.net/rapid"
)

var (
	everyone  = net.HardwareAddr(header.EthernetBroadcastAddress)
	multicast = net.HardwareAddr{0x33, 0x33, 0, 0, 0, 1}
)

func macOf(id int) net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, 0, byte(id)} }

func frameTo(from int, to net.HardwareAddr) []byte {
	return ethernet(macOf(from), to, header.IPv6ProtocolNumber, nil)
}

func attach(s *Switch, n int) (ports []*Port) {
	for id := range n {
		ports = append(ports, s.Attach(id))
	}
	return ports
}

// receivers takes one frame from each port that has any.
func receivers(ports []*Port) (ids []int) {
	for _, p := range ports {
		if len(p.Frames()) > 0 {
			<-p.Frames()
			ids = append(ids, p.id)
		}
	}
	return ids
}

func TestSwitchLearnsAndFloods(t *testing.T) {
	ports := attach(new(Switch), 4)
	check := func(what string, from int, to net.HardwareAddr, want ...int) {
		t.Helper()
		ports[from].Send(frameTo(from, to))
		if got := receivers(ports); !slices.Equal(got, want) {
			t.Errorf("%s reached %v, want %v", what, got, want)
		}
	}
	check("a frame for a stranger", 0, macOf(1), 1, 2, 3)
	check("the answer", 1, macOf(0), 0)
	check("a broadcast", 1, everyone, 0, 2, 3)
	check("a multicast", 2, multicast, 0, 1, 3)
	ports[0].Detach()
	check("a frame for a port that left", 1, macOf(0), 2, 3)
	check("a frame from a port that left", 0, everyone)
	if ports[1].Send([]byte{0xff}); len(receivers(ports)) > 0 {
		t.Error("a runt was passed on")
	}
}

func TestFramesStayOnTheirSide(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, ids := new(Switch), rapid.IntRange(0, 4)
		ports := attach(s, 5)
		var sides map[int]int
		t.Repeat(map[string]func(*rapid.T){
			"partition": func(t *rapid.T) {
				sides = rapid.MapOf(ids, rapid.IntRange(0, 2)).Draw(t, "sides")
				sides[0] = EverySide
				s.SetSides(sides)
			},
			"send": func(t *rapid.T) {
				from, to := ids.Draw(t, "from"), ids.Draw(t, "to")
				ports[from].Send(frameTo(from, rapid.SampledFrom([]net.HardwareAddr{macOf(to), everyone, multicast}).Draw(t, "mac")))
				got := receivers(ports)
				reachable := func(id int) bool { return id != from && (id == 0 || from == 0 || sides[id] == sides[from]) }
				if slices.Contains(got, to) != reachable(to) || slices.ContainsFunc(got, func(id int) bool { return !reachable(id) }) {
					t.Fatalf("it reached %v", got)
				}
			},
		})
	})
}

func TestStalledPortHoldsUpNoOther(t *testing.T) {
	ports := attach(new(Switch), 3)
	for i := range 3 * queueLength {
		ports[0].Send(frameTo(0, everyone))
		if len(receivers(ports[:2])) != 1 {
			t.Fatalf("frame %d was lost", i)
		}
	}
	if waiting := len(ports[2].Frames()); waiting != queueLength {
		t.Errorf("%d frames wait for the stalled port", waiting)
	}
}

func TestCarry(t *testing.T) {
	ports := attach(new(Switch), 2)
	ours, qemu := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		ports[1].Carry(ours)
	}()
	frame := frameTo(1, everyone)
	wire := append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
	for _, piece := range [][]byte{wire[:2], wire[2:9], wire[9:]} {
		if _, err := qemu.Write(piece); err != nil {
			t.Fatal(err)
		}
	}
	if got := <-ports[0].Frames(); !bytes.Equal(got, frame) {
		t.Errorf("the switch got %x", got)
	}
	ports[0].Send(frame)
	got := make([]byte, 100)
	if n, err := qemu.Read(got); !bytes.Equal(got[:n], wire) {
		t.Errorf("the machine got %x, %v", got[:n], err)
	}
	// An absurd length ends the link.
	if _, err := qemu.Write([]byte{0xff, 0xff, 0xff, 0xff}); err != nil {
		t.Fatal(err)
	}
	<-done
}
