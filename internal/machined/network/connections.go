package network

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// resetConnections aborts the TCP connections that have addr at this end. They
// would time out anyway, so a failure is only logged.
func resetConnections(addr netip.Addr) {
	var errs []error
	// A listener on all addresses holds IPv4 connections in IPv6 sockets.
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, err := netlink.SocketDiagTCP(family)
		errs = append(errs, err)
		for _, socket := range sockets {
			if toAddr(socket.ID.Source) != addr || socket.State == netlink.TCP_LISTEN || socket.State == netlink.TCP_TIME_WAIT {
				continue
			}
			if err := destroySocket(family, socket.ID); !errors.Is(err, unix.ENOENT) {
				errs = append(errs, err)
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		slog.Warn("could not end the connections of an address", "address", addr, "error", err)
	}
}

// destroySocket sends an inet_diag_req_v2. The library's own call knows only IPv4 sockets.
func destroySocket(family uint8, id netlink.SocketID) error {
	var source, destination [16]byte
	if family == unix.AF_INET {
		id.Source, id.Destination = id.Source.To4(), id.Destination.To4()
	}
	copy(source[:], id.Source)
	copy(destination[:], id.Destination)
	message := []byte{family, unix.IPPROTO_TCP, 0, 0, 0, 0, 0, 0}
	message = binary.BigEndian.AppendUint16(message, id.SourcePort)
	message = binary.BigEndian.AppendUint16(message, id.DestinationPort)
	message = append(append(message, source[:]...), destination[:]...)
	for _, word := range []uint32{id.Interface, id.Cookie[0], id.Cookie[1]} {
		message = binary.NativeEndian.AppendUint32(message, word)
	}
	request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	request.AddRawData(message)
	_, err := request.Execute(unix.NETLINK_INET_DIAG, 0)
	return err
}
