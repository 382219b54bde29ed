package inspect

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

type socket struct {
	Node         string `json:"node"`
	Protocol     string `json:"protocol"`
	State        string `json:"state"`
	Local        string `json:"local"`
	Remote       string `json:"remote,omitempty"`
	ReceiveQueue uint64 `json:"receiveQueue"`
	SendQueue    uint64 `json:"sendQueue"`
	PID          uint32 `json:"pid,omitempty"`
	Process      string `json:"process,omitempty"`
}

func (s socket) cells() []string {
	pid := ""
	if s.PID != 0 {
		pid = number(s.PID)
	}
	return []string{s.Node, s.Protocol, s.State, s.Local, s.Remote, number(s.ReceiveQueue), number(s.SendQueue), pid, s.Process}
}

// Sockets lists those that listen and, unless only they are wanted, the connections.
func Sockets(listening bool) Listing {
	return Listing{"sockets", []string{"NODE", "PROTOCOL", "STATE", "LOCAL", "REMOTE", "RECV-Q", "SEND-Q", "PID", "PROCESS"},
		func(ctx context.Context, api inspectv1.InspectServiceClient, node string) (rows []Row, err error) {
			reply, err := api.Sockets(ctx, &inspectv1.SocketsRequest{Listening: listening})
			slices.SortFunc(reply.GetSockets(), func(a, b *inspectv1.Socket) int {
				return cmp.Or(cmp.Compare(a.GetProtocol(), b.GetProtocol()), cmp.Compare(port(a.GetLocal()), port(b.GetLocal())),
					cmp.Compare(a.GetRemote(), b.GetRemote()), cmp.Compare(a.GetLocal(), b.GetLocal()))
			})
			for _, s := range reply.GetSockets() {
				rows = append(rows, socket{node, s.GetProtocol(), s.GetState(), s.GetLocal(), s.GetRemote(), s.GetReceiveQueue(), s.GetSendQueue(), s.GetPid(), s.GetProcess()})
			}
			return rows, err
		}}
}

func port(endpoint string) uint16 {
	parsed, _ := netip.ParseAddrPort(endpoint) // It is only for sorting.
	return parsed.Port()
}

type route struct {
	Node        string `json:"node"`
	Destination string `json:"destination"`
	Gateway     string `json:"gateway,omitempty"`
	Link        string `json:"link,omitempty"`
	Source      string `json:"source,omitempty"`
	Metric      uint32 `json:"metric"`
	Table       string `json:"table"`
	Type        string `json:"type"`
	Protocol    string `json:"protocol"`
}

func (r route) cells() []string {
	return []string{r.Node, r.Destination, r.Gateway, r.Link, r.Source, number(r.Metric), r.Table, r.Type, r.Protocol}
}

// Routes leaves out the kernel's table of the node's own addresses, unless all are wanted.
func Routes(all bool) Listing {
	return Listing{"routes", []string{"NODE", "DESTINATION", "GATEWAY", "LINK", "SOURCE", "METRIC", "TABLE", "TYPE", "PROTOCOL"},
		func(ctx context.Context, api inspectv1.InspectServiceClient, node string) (rows []Row, err error) {
			reply, err := api.Routes(ctx, &inspectv1.RoutesRequest{})
			for _, r := range reply.GetRoutes() {
				if all || r.GetTable() != "local" {
					rows = append(rows, route{node, r.GetDestination(), r.GetGateway(), r.GetLink(), r.GetSource(), r.GetMetric(), r.GetTable(), r.GetType(), r.GetProtocol()})
				}
			}
			return rows, err
		}}
}
