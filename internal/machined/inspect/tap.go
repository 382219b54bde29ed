package inspect

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math/bits"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

const (
	// backlog is what the kernel holds for a caller who is slow, before it drops packets.
	backlog = 4 << 20
	// batchSize is when a message is full.
	batchSize = 64 << 10
	// macsLength is where an Ethernet header has its VLAN tag.
	macsLength = 12
)

// tap is a packet socket.
type tap struct {
	// link is an index, or zero for all links.
	link int
	// cooked packets get a header of Linux's in place of their link's own, which differs between links.
	cooked bool
	snap   int

	file          *os.File
	conn          syscall.RawConn
	data, control []byte
	dropped       uint64
}

func (t *tap) open(program []unix.SockFilter) error {
	kind := unix.SOCK_RAW
	if t.cooked {
		kind = unix.SOCK_DGRAM
	}
	// Without a protocol it gets nothing until it is bound, and by then it has its filter.
	fd, err := unix.Socket(unix.AF_PACKET, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return cannot("capture", err)
	}
	t.file, t.data, t.control = os.NewFile(uintptr(fd), "packets"), make([]byte, t.snap), make([]byte, 128)
	if err := unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}); err != nil {
		t.close()
		return status.Errorf(codes.InvalidArgument, "the kernel refuses the filter (%v); write a simpler one", err)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, backlog) // The usual size works too.
	t.conn, err = t.file.SyscallConn()
	err = cmp.Or(err,
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: bits.ReverseBytes16(unix.ETH_P_ALL), Ifindex: t.link}))
	if err != nil {
		t.close()
		return cannot("capture", err)
	}
	return nil
}

func (t *tap) close() { _ = t.file.Close() }

// next waits for a packet, and returns it with those that are there behind it.
func (t *tap) next() (*inspectv1.CaptureResponse, error) {
	reply := &inspectv1.CaptureResponse{}
	var failure error
	err := t.conn.Read(func(fd uintptr) (done bool) {
		for size := 0; size < batchSize; {
			packet, err := t.receive(int(fd))
			if errors.Is(err, unix.EAGAIN) {
				break
			} else if failure = err; err != nil {
				return true
			}
			if packet != nil {
				reply.Packets, size = append(reply.Packets, packet), size+len(packet.Data)+len(t.control)
			}
		}
		// Reading the figures resets them.
		if stats, err := unix.GetsockoptTpacketStats(int(fd), unix.SOL_PACKET, unix.PACKET_STATISTICS); err == nil {
			t.dropped += uint64(stats.Drops)
		}
		return len(reply.Packets) > 0
	})
	reply.Dropped = t.dropped
	return reply, cmp.Or(err, failure)
}

// receive returns nil for the first of the two times that a packet passes the loopback link.
func (t *tap) receive(fd int) (*inspectv1.Packet, error) {
	length, controlLength, _, from, err := unix.Recvmsg(fd, t.data, t.control, unix.MSG_TRUNC)
	link, ok := from.(*unix.SockaddrLinklayer)
	if err != nil || !ok || (link.Hatype == unix.ARPHRD_LOOPBACK && link.Pkttype == unix.PACKET_OUTGOING) {
		return nil, err
	}
	when, extra := readControl(t.control[:controlLength])
	data := t.data[:min(length, t.snap)]
	var whole []byte
	switch {
	case t.cooked:
		whole = slices.Concat(cookedHeader(link), data)
	case extra.Status&unix.TP_STATUS_VLAN_VALID != 0 && len(data) >= macsLength:
		// The kernel has taken the tag out of the frame.
		tag := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, extra.Vlan_tpid), extra.Vlan_tci)
		whole = slices.Concat(data[:macsLength], tag, data[macsLength:])
	default:
		whole = slices.Clone(data)
	}
	return &inspectv1.Packet{Time: when.Nano(), Length: extra.Len + uint32(len(whole)-len(data)), Data: whole[:min(len(whole), t.snap)]}, nil
}

func readControl(control []byte) (when unix.Timespec, extra unix.TpacketAuxdata) {
	// The kernel wrote these, in the sizes of the two types.
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, m := range messages {
		if m.Header.Level == unix.SOL_PACKET {
			_, _ = binary.Decode(m.Data, binary.NativeEndian, &extra)
		} else {
			_, _ = binary.Decode(m.Data, binary.NativeEndian, &when)
		}
	}
	return when, extra
}

// cookedHeader is that of LINKTYPE_LINUX_SLL2.
func cookedHeader(link *unix.SockaddrLinklayer) []byte {
	header := make([]byte, 20)
	binary.NativeEndian.PutUint16(header, link.Protocol) // It is in the network's order already.
	binary.BigEndian.PutUint32(header[4:], uint32(link.Ifindex))
	binary.BigEndian.PutUint16(header[8:], link.Hatype)
	header[10], header[11] = link.Pkttype, link.Halen
	copy(header[12:], link.Addr[:])
	return header
}
