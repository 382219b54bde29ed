package support

import (
	"context"
	"encoding/json"
	"io"
	"path"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/inspect"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// maxNames bounds the kinds and the services that a node can make us ask for.
const maxNames = 500

var files = []string{"/etc/hosts", "/etc/resolv.conf", "/proc/diskstats", "/proc/loadavg", "/proc/meminfo", "/proc/net/dev", "/proc/net/snmp"}

// gather begins with what a node answers from memory, and ends with what needs
// containerd. So whatever hangs costs the least.
func (v *visit) gather(ctx context.Context, logs []string) {
	v.save(ctx, v.status, "status.json")
	graph := inspect.Graph(false)
	v.save(ctx, v.list(graph, graph.PrintTable), "graph.txt")
	v.save(ctx, v.list(graph, inspect.PrintDOT), "graph.dot")
	services := v.saveResources(ctx)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(logs, services)))) {
		v.save(ctx, v.log(name, 0), "logs", name+".log")
		v.save(ctx, v.log(name, -1), "logs-previous-boot", name+".log")
	}
	v.save(ctx, v.history, "config-history.jsonl")
	v.save(ctx, v.audit, "audit.jsonl")
	for _, file := range files {
		v.save(ctx, v.file(file), "files", path.Base(path.Dir(file))+"-"+path.Base(file))
	}
	table := func(name string, l inspect.Listing) { v.save(ctx, v.list(l, l.PrintTable), name) }
	table("processes.txt", inspect.Processes("pid", true))
	table("sockets.txt", inspect.Sockets(false))
	table("routes.txt", inspect.Routes(true))
	table("mounts.txt", inspect.Mounts())
	table("disk-usage.txt", inspect.FileSystems())
	if slices.Contains(services, "containerd") {
		v.save(ctx, v.containers, "containers.json")
	}
}

func printMessage(w io.Writer, show func(io.Writer, any) error, message proto.Message, err error) error {
	if err != nil {
		return err
	}
	encoded, err := protojson.Marshal(message)
	if err != nil {
		return err
	}
	return show(w, json.RawMessage(encoded))
}

func (v *visit) status(ctx context.Context, w io.Writer) error {
	reply, err := v.client.Status(ctx, &machinev1.StatusRequest{})
	return printMessage(w, cli.PrintJSON, reply, err)
}

func (v *visit) list(l inspect.Listing, show func(io.Writer, []inspect.Row) error) func(context.Context, io.Writer) error {
	return func(ctx context.Context, w io.Writer) error {
		rows, err := l.Fetch(ctx, v.client.Conn(), v.Name)
		if err != nil {
			return err
		}
		return show(w, rows)
	}
}

// saveResources returns the names of the node's services.
func (v *visit) saveResources(ctx context.Context) (services []string) {
	save := func(kind string) (ids []string) {
		v.save(ctx, func(ctx context.Context, w io.Writer) error {
			stream, err := v.client.Get(ctx, &machinev1.GetRequest{Kind: kind})
			return inspect.Receive(stream, err, func(m *machinev1.GetResponse) error {
				if len(ids) < maxNames {
					ids = append(ids, m.GetId())
				}
				return cli.PrintJSONLine(w, struct {
					ID        string          `json:"id"`
					Version   string          `json:"version,omitempty"`
					Owner     string          `json:"owner,omitempty"`
					Sensitive bool            `json:"sensitive,omitempty"`
					Spec      json.RawMessage `json:"spec,omitempty"`
				}{m.GetId(), m.GetVersion(), m.GetOwner(), m.GetSensitive(), m.GetSpec()})
			})
		}, "resources", kind+".jsonl")
		return ids
	}
	for _, kind := range save("kinds") {
		if ids := save(kind); kind == "services" {
			services = ids
		}
	}
	return services
}

func (v *visit) log(name string, boot int32) func(context.Context, io.Writer) error {
	return func(ctx context.Context, w io.Writer) error {
		stream, err := v.client.Logs(ctx, &machinev1.LogsRequest{Service: name, Boot: boot})
		return inspect.Receive(stream, err, func(m *machinev1.LogsResponse) error {
			_, err := w.Write(m.GetData())
			return err
		})
	}
}

func (v *visit) file(name string) func(context.Context, io.Writer) error {
	return func(ctx context.Context, w io.Writer) error {
		stream, err := inspectv1.NewInspectServiceClient(v.client.Conn()).ReadFile(ctx, &inspectv1.ReadFileRequest{Path: name})
		return inspect.Receive(stream, err, func(m *inspectv1.ReadFileResponse) error {
			_, err := w.Write(m.GetData())
			return err
		})
	}
}

func (v *visit) containers(ctx context.Context, w io.Writer) error {
	reply, err := containersv1.NewContainerServiceClient(v.client.Conn()).ListContainers(ctx, &containersv1.ListContainersRequest{All: true})
	return printMessage(w, cli.PrintJSON, reply, err)
}

func (v *visit) audit(ctx context.Context, w io.Writer) error {
	stream, err := accessv1.NewAccessServiceClient(v.client.Conn()).AuditLog(ctx, &accessv1.AuditLogRequest{})
	return inspect.Receive(stream, err, func(m *accessv1.AuditLogResponse) error {
		// What an admin typed for a debug container may hold a password.
		if record := m.GetRecord(); record.GetCommand() != "" {
			record.Command = "(left out)"
		}
		return printMessage(w, cli.PrintJSONLine, m.GetRecord(), nil)
	})
}

// history opens the envelopes, in whose base64 nobody could check what they are passing on.
func (v *visit) history(ctx context.Context, w io.Writer) error {
	reply, err := v.client.ConfigHistory(ctx, &machinev1.ConfigHistoryRequest{})
	if err != nil {
		return err
	}
	for _, record := range reply.GetRecords() {
		// One that does not parse shows as empty.
		trust, _ := document.Peek[document.Trust](record.GetTrust())
		settings, _ := document.Peek[document.Settings](record.GetSettings())
		// The same goes for compressed manifests, which may hold Secrets.
		settings.Deploy = nil
		err := cli.PrintJSONLine(w, struct {
			Time              time.Time         `json:"time"`
			Outcome           string            `json:"outcome"`
			Reason            string            `json:"reason,omitempty"`
			SecretsGeneration uint64            `json:"secretsGeneration"`
			Trust             document.Trust    `json:"trust"`
			Settings          document.Settings `json:"settings"`
		}{time.Unix(0, record.GetTime()).UTC(), record.GetOutcome(), record.GetReason(), record.GetSecretsGeneration(), trust, settings})
		if err != nil {
			return err
		}
	}
	return nil
}
