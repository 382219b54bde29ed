package inspect

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

type process struct {
	Node          string    `json:"node"`
	PID           uint32    `json:"pid"`
	Parent        uint32    `json:"parent"`
	User          uint32    `json:"user"`
	State         string    `json:"state"`
	Threads       uint32    `json:"threads"`
	CPUSeconds    float64   `json:"cpuSeconds"`
	ResidentBytes uint64    `json:"residentBytes"`
	Started       time.Time `json:"started"`
	Name          string    `json:"name"`
	Args          []string  `json:"args,omitempty"`
	Service       string    `json:"service,omitempty"`
	Pod           string    `json:"pod,omitempty"`

	wide bool
}

func (p process) cells() []string {
	command := p.Name
	if p.wide {
		command = cmp.Or(strings.Join(p.Args, " "), p.Name)
	}
	cpu := time.Duration(p.CPUSeconds * float64(time.Second)).Round(100 * time.Millisecond)
	return []string{p.Node, number(p.PID), number(p.Parent), number(p.User), p.State, number(p.Threads), cpu.String(), size(p.ResidentBytes), cmp.Or(p.Service, p.Pod), command}
}

// Processes sorts by "pid", "cpu" or "memory". A wide table has the services' arguments.
func Processes(sortBy string, wide bool) Listing {
	return Listing{"processes", []string{"NODE", "PID", "PARENT", "USER", "STATE", "THREADS", "CPU TIME", "MEMORY", "SERVICE OR POD", "COMMAND"},
		func(ctx context.Context, api inspectv1.InspectServiceClient, node string) (rows []Row, err error) {
			reply, err := api.Processes(ctx, &inspectv1.ProcessesRequest{})
			slices.SortStableFunc(reply.GetProcesses(), func(a, b *inspectv1.Process) int {
				switch sortBy {
				case "cpu":
					return cmp.Compare(b.GetCpuSeconds(), a.GetCpuSeconds())
				case "memory":
					return cmp.Compare(b.GetResidentBytes(), a.GetResidentBytes())
				}
				return cmp.Compare(a.GetPid(), b.GetPid())
			})
			for _, p := range reply.GetProcesses() {
				rows = append(rows, process{
					node, p.GetPid(), p.GetParent(), p.GetUser(), p.GetState(), p.GetThreads(), p.GetCpuSeconds(), p.GetResidentBytes(),
					moment(p.GetStarted()), p.GetName(), p.GetArgs(), p.GetService(), p.GetPod(), wide,
				})
			}
			return rows, err
		}}
}
