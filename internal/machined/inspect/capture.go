package inspect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	maxSnapLength = 256 << 10
	// networkHeader is SKF_NET_OFF: an offset from the IP header, whatever comes before it.
	networkHeader = 0xfff00000
	// The numbers of pcap's link types.
	linkEthernet = 1
	linkCooked   = 276
)

// Capture implements inspectv1.InspectServiceServer.
func (s *Server) Capture(request *inspectv1.CaptureRequest, stream inspectv1.InspectService_CaptureServer) error {
	t := &tap{cooked: true, snap: maxSnapLength}
	if snap := request.GetSnapLength(); snap != 0 {
		t.snap = int(min(snap, maxSnapLength))
	}
	if name := request.GetLink(); name != "" && name != "any" {
		link, err := findLink(name)
		if err != nil {
			return err
		}
		t.link, t.cooked = link.Index, link.EncapType != "ether" && link.EncapType != "loopback"
	}
	program, err := guarded(request.GetFilter())
	if err == nil {
		err = t.open(program)
	}
	if err != nil {
		return err
	}
	defer t.close()
	defer context.AfterFunc(stream.Context(), t.close)()
	reply := &inspectv1.CaptureResponse{LinkType: linkEthernet, SnapLength: uint32(t.snap)}
	if t.cooked {
		reply.LinkType = linkCooked
	}
	for err == nil {
		if err := stream.Send(reply); err != nil {
			return err
		}
		reply, err = t.next()
	}
	switch {
	case stream.Context().Err() != nil:
		return status.FromContextError(stream.Context().Err()).Err()
	case errors.Is(err, unix.ENETDOWN):
		return status.Errorf(codes.FailedPrecondition, "the link %s is down, or has gone; see: osctl get links", request.GetLink())
	}
	return cannot("go on capturing", err)
}

func findLink(name string) (*netlink.LinkAttrs, error) {
	if link, err := netlink.LinkByName(name); err == nil {
		return link.Attrs(), nil
	}
	links, _ := net.Interfaces() // The list is only advice.
	names := []string{"any"}
	for _, link := range links {
		names = append(names, link.Name)
	}
	return nil, status.Errorf(codes.NotFound, "there is no link %q; use one of %s", name, strings.Join(names, ", "))
}

// guard drops the machine API's segments but for SYN, FIN and RST, and falls through for
// all else. A capture leaves by that port, directly or in a tunnel, and so does any other
// capture: each packet of theirs would make another. It goes by the IP version, since a
// frame that is on its way out with a VLAN tag no longer has IP's EtherType.
var guard = []bpf.Instruction{
	bpf.LoadAbsolute{Off: networkHeader, Size: 1},
	bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
	bpf.JumpIf{Val: 6, SkipFalse: 4},
	bpf.LoadAbsolute{Off: networkHeader + 6, Size: 1},
	bpf.JumpIf{Val: unix.IPPROTO_TCP, SkipFalse: 15},
	bpf.LoadConstant{Dst: bpf.RegX, Val: 40},
	bpf.Jump{Skip: 6},

	bpf.JumpIf{Val: 4, SkipFalse: 12},
	bpf.LoadAbsolute{Off: networkHeader + 9, Size: 1},
	bpf.JumpIf{Val: unix.IPPROTO_TCP, SkipFalse: 10},
	// A later fragment has no ports.
	bpf.LoadAbsolute{Off: networkHeader + 6, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 0x1fff, SkipTrue: 8},
	bpf.LoadMemShift{Off: networkHeader},

	bpf.LoadIndirect{Off: networkHeader, Size: 2},
	bpf.JumpIf{Val: client.Port, SkipTrue: 2},
	bpf.LoadIndirect{Off: networkHeader + 2, Size: 2},
	bpf.JumpIf{Val: client.Port, SkipFalse: 3},
	bpf.LoadIndirect{Off: networkHeader + 13, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 0b111, SkipTrue: 1},
	bpf.RetConstant{},
}

// guarded puts the guard before a caller's filter, which cannot jump back into it.
func guarded(filter []*inspectv1.Instruction) ([]unix.SockFilter, error) {
	if room := unix.BPF_MAXINSNS - len(guard); len(filter) > room {
		return nil, status.Errorf(codes.InvalidArgument, "the filter takes %d instructions, and the kernel has room for %d; write a shorter one", len(filter), room)
	}
	raw, err := bpf.Assemble(guard)
	if err != nil {
		return nil, fmt.Errorf("assemble the guard: %w", err)
	}
	var program []unix.SockFilter
	for _, i := range raw {
		program = append(program, unix.SockFilter{Code: i.Op, Jt: i.Jt, Jf: i.Jf, K: i.K})
	}
	for _, i := range filter {
		program = append(program, unix.SockFilter{Code: uint16(i.GetCode()), Jt: uint8(i.GetJumpTrue()), Jf: uint8(i.GetJumpFalse()), K: i.GetConstant()})
	}
	if len(filter) == 0 {
		program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: maxSnapLength})
	}
	return program, nil
}
