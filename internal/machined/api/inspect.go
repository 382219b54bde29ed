package api

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/controlplane"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/logs"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

const kindOfKinds = "kinds"

// Get implements machinev1.MachineServiceServer.
func (m *Machine) Get(request *machinev1.GetRequest, stream machinev1.MachineService_GetServer) error {
	kinds := m.Graph.Kinds()
	if request.GetKind() == kindOfKinds {
		return listKinds(kinds, stream)
	}
	kind, err := findKind(kinds, request.GetKind())
	if err != nil {
		return err
	}
	found := false
	err = m.Graph.Inspect(stream.Context(), kind, request.GetWatch(), func(view graph.View) error {
		if request.GetId() != "" && request.GetId() != view.ID {
			return nil
		}
		found = true
		return stream.Send(&machinev1.GetResponse{
			Kind: kind.Name, Id: view.ID, Version: view.Version, Owner: view.Owner,
			Spec: view.JSON, Sensitive: kind.Sensitive, Deleted: view.Deleted,
		})
	})
	if err == nil && !found && request.GetId() != "" {
		return status.Errorf(codes.NotFound, "there is no %q among the %s; list them with: osctl get %s", request.GetId(), kind.Name, kind.Name)
	}
	return err
}

func findKind(kinds []graph.Info, name string) (graph.Info, error) {
	var names []string
	for _, kind := range kinds {
		if slices.Contains([]string{"", "s", "es"}, strings.TrimPrefix(kind.Name, strings.ToLower(name))) {
			return kind, nil
		}
		names = append(names, kind.Name)
	}
	return graph.Info{}, status.Errorf(codes.NotFound, "there is no kind %q; the kinds are %s", name, strings.Join(names, ", "))
}

func listKinds(kinds []graph.Info, stream machinev1.MachineService_GetServer) error {
	for _, kind := range kinds {
		spec, err := json.Marshal(struct {
			Sensitive bool `json:"sensitive"`
		}{kind.Sensitive})
		if err == nil {
			err = stream.Send(&machinev1.GetResponse{Kind: kindOfKinds, Id: kind.Name, Spec: spec})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Logs implements machinev1.MachineServiceServer.
func (m *Machine) Logs(request *machinev1.LogsRequest, stream machinev1.MachineService_LogsServer) error {
	// It holds the commands of kubectl exec, and whatever bodies the policy asks for.
	if request.GetService() == controlplane.AuditLog {
		if err := requireAdmin(stream.Context(), m.Graph); err != nil {
			return err
		}
	}
	var err error
	if request.GetBoot() != 0 {
		err = earlierLog(request, logWriter{stream})
	} else {
		err = logs.Stream(stream.Context(), request.GetService(), request.GetFollow(), int(request.GetTail()), logWriter{stream})
	}
	if errors.Is(err, logs.ErrUnknown) {
		return status.Error(codes.NotFound, err.Error())
	}
	return failure(err)
}

func earlierLog(request *machinev1.LogsRequest, w logWriter) error {
	if request.GetBoot() > 0 || request.GetFollow() {
		return status.Error(codes.InvalidArgument, "earlier boots are -1, -2 and so on, and cannot be followed")
	}
	return logs.Node.StreamBoot(-int(request.GetBoot()), request.GetService(), int(request.GetTail()), w)
}

type logWriter struct {
	stream machinev1.MachineService_LogsServer
}

func (w logWriter) Write(data []byte) (int, error) {
	// gRPC may still hold a message after Send returns.
	if err := w.stream.Send(&machinev1.LogsResponse{Data: slices.Clone(data)}); err != nil {
		return 0, err
	}
	return len(data), nil
}
