package usernet

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
)

const (
	tftpPort  = 69
	tftpBlock = 512
	httpPort  = 80
)

// Netboot is what a gateway gives machines that boot from the network.
type Netboot struct {
	// Dir is served by HTTP. Script is for iPXE and Image for UEFI's HTTP boot, both in Dir.
	Dir, Script, Image string
	// IPXE is the program that a PXE client gets by TFTP.
	IPXE []byte
}

// options tell a firmware, or iPXE, what to load next. A running system gets none.
func (n *Netboot) options(request *dhcpv4.DHCPv4, server net.IP) []dhcpv4.Modifier {
	file := func(name string) dhcpv4.Modifier { return func(d *dhcpv4.DHCPv4) { d.BootFileName = name } }
	switch class := request.ClassIdentifier(); {
	case n == nil:
	case slices.Contains(request.UserClass(), "iPXE"):
		return []dhcpv4.Modifier{file(fmt.Sprintf("http://%s/%s", server, n.Script))}
	case strings.HasPrefix(class, "HTTPClient"):
		return []dhcpv4.Modifier{file(fmt.Sprintf("http://%s/%s", server, n.Image)), dhcpv4.WithOption(dhcpv4.OptClassIdentifier("HTTPClient"))}
	case strings.HasPrefix(class, "PXEClient"):
		return []dhcpv4.Modifier{file("ipxe.efi"), dhcpv4.WithServerIP(server)}
	}
	return nil
}

func (g *Gateway) serveNetboot(ctx context.Context) error {
	n := g.config.Netboot
	if n == nil {
		return nil
	}
	addr := fullAddress(netip.AddrPortFrom(g.config.Address.Addr(), tftpPort))
	udp, err := gonet.DialUDP(g.stack.Stack, &addr, nil, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	addr.Port = httpPort
	tcp, err := gonet.ListenTCP(g.stack.Stack, addr, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	web := &http.Server{Handler: http.FileServer(http.Dir(n.Dir)), ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _, _ = udp.Close(), web.Close() })
	go func() { _ = web.Serve(tcp) }() // It ends with the gateway.
	go func() {
		for packet := make([]byte, MTU); ; {
			size, client, err := udp.ReadFrom(packet)
			if err != nil {
				return
			}
			if reply := tftpReply(packet[:size], n.IPXE); reply != nil {
				_, _ = udp.WriteTo(reply, client) // The client asks again.
			}
		}
	}()
	return nil
}

// tftpReply serves one file under any name, and so needs no state. The libraries
// answer from sockets of the host's, which the machines cannot reach.
func tftpReply(packet, file []byte) []byte {
	const read, data, ack, optionsAck = 1, 3, 4, 6
	be := binary.BigEndian
	if len(packet) < 4 {
		return nil
	}
	sent := 0
	switch be.Uint16(packet) {
	case read:
		if slices.Contains(strings.Split(string(packet[2:]), "\x00"), "tsize") {
			return fmt.Appendf(be.AppendUint16(nil, optionsAck), "tsize\x00%d\x00", len(file))
		}
	case ack:
		sent = int(be.Uint16(packet[2:]))
	default:
		return nil
	}
	// A short block is the last, even an empty one.
	start := sent * tftpBlock
	if start > len(file) {
		return nil
	}
	return append(be.AppendUint16(be.AppendUint16(nil, data), uint16(sent+1)), file[start:min(start+tftpBlock, len(file))]...)
}
