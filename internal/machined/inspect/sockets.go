package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// socketStates are in the order of the kernel's numbers.
var socketStates = []string{
	"", "established", "syn-sent", "syn-received", "fin-wait-1", "fin-wait-2", "time-wait",
	"closed", "close-wait", "last-ack", "listen", "closing", "syn-received",
}

// Sockets implements inspectv1.InspectServiceServer.
func (s *Server) Sockets(_ context.Context, request *inspectv1.SocketsRequest) (*inspectv1.SocketsResponse, error) {
	// /proc/net is the first thread's, which may be on a visit to another network namespace.
	tables, errTables := procfs.NewFS("/proc/thread-self")
	kernel, err := procfs.NewDefaultFS()
	if err := cmp.Or(err, errTables); err != nil {
		return nil, cannot("list the sockets", err)
	}
	tcp4, err1 := tables.NetTCP() //nolint:staticcheck // Netlink needs a module, which a node in namespaces cannot load.
	udp4, err2 := tables.NetUDP()
	tcp6, err3 := tables.NetTCP6() //nolint:staticcheck // As above.
	udp6, err4 := tables.NetUDP6()
	// A kernel without IPv6 has no tables for it.
	if err := cmp.Or(err1, err2, err3, err4); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, cannot("list the sockets", err)
	}
	reply, byInode := &inspectv1.SocketsResponse{}, map[string]*inspectv1.Socket{}
	add := func(protocol string, lines procfs.NetIPSocket) {
		for _, line := range lines {
			socket := &inspectv1.Socket{
				Protocol: protocol, Local: endpoint(line.LocalAddr, line.LocalPort), State: "listen",
				ReceiveQueue: line.RxQueue, SendQueue: line.TxQueue,
			}
			if line.RemPort != 0 {
				if request.GetListening() {
					continue
				}
				socket.Remote, socket.State = endpoint(line.RemAddr, line.RemPort), nameOf(socketStates, int(line.St))
			}
			reply.Sockets, byInode[fmt.Sprintf("socket:[%d]", line.Inode)] = append(reply.Sockets, socket), socket
		}
	}
	add("tcp", procfs.NetIPSocket(slices.Concat(tcp4, tcp6)))
	add("udp", procfs.NetIPSocket(slices.Concat(udp4, udp6)))
	findHolders(kernel, byInode)
	return reply, nil
}

func endpoint(ip net.IP, port uint64) string {
	return net.JoinHostPort(ip.String(), strconv.FormatUint(port, 10))
}

func nameOf(names []string, number int) string {
	if number > 0 && number < len(names) {
		return names[number]
	}
	return strconv.Itoa(number)
}

// findHolders leaves a socket without one if its process ends meanwhile.
func findHolders(kernel procfs.FS, sockets map[string]*inspectv1.Socket) {
	all, _ := kernel.AllProcs()
	pods := podNames(podLogs)
	for _, proc := range all {
		targets, _ := proc.FileDescriptorTargets()
		holder := ""
		for _, target := range targets {
			if socket := sockets[target]; socket != nil && socket.Pid == 0 {
				if holder == "" {
					name, _ := proc.Comm()
					service, pod := owner(proc, pods)
					holder = cmp.Or(service, pod, text(name))
				}
				socket.Pid, socket.Process = uint32(proc.PID), holder
			}
		}
	}
}
