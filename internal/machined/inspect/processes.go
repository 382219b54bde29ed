package inspect

import (
	"context"
	"os"
	"regexp"
	"sort"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/keelson-os/keelson/internal/machined/resources"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

const (
	// podLogs has a folder NAMESPACE_NAME_UID for each pod, also while containerd is down.
	podLogs        = "/var/log/pods"
	ticksPerSecond = 100
)

var (
	serviceCgroup = regexp.MustCompile(`^` + resources.SystemCgroup + `/([^/]+)$`)
	podCgroup     = regexp.MustCompile(`^` + resources.PodsCgroup + `/(?:burstable/|besteffort/)?pod([^/]+)`)
)

// Processes implements inspectv1.InspectServiceServer.
func (s *Server) Processes(context.Context, *inspectv1.ProcessesRequest) (*inspectv1.ProcessesResponse, error) {
	kernel, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, cannot("list the processes", err)
	}
	all, err := kernel.AllProcs()
	if err != nil {
		return nil, cannot("list the processes", err)
	}
	system, err := kernel.Stat()
	if err != nil {
		return nil, cannot("tell when the node booted", err)
	}
	sort.Sort(all)
	services, pods, reply := resources.Service.List(s.graph), podNames(podLogs), &inspectv1.ProcessesResponse{}
	for _, proc := range all {
		process, err := describe(proc, system.BootTime)
		if err != nil {
			continue // It has ended meanwhile.
		}
		process.Service, process.Pod = owner(proc, pods)
		// What a service was started with is in its spec, which whoever may ask this may read.
		if services[process.Service].PID == proc.PID {
			args, _ := proc.CmdLine()
			for _, arg := range args {
				process.Args = append(process.Args, text(arg))
			}
		}
		reply.Processes = append(reply.Processes, process)
	}
	return reply, nil
}

func describe(proc procfs.Proc, booted uint64) (*inspectv1.Process, error) {
	stat, err := proc.Stat()
	if err != nil {
		return nil, err
	}
	status, err := proc.NewStatus()
	return &inspectv1.Process{
		Pid: uint32(proc.PID), Parent: uint32(stat.PPID), User: uint32(status.UIDs[1]), State: text(stat.State),
		Threads: uint32(stat.NumThreads), CpuSeconds: stat.CPUTime(), ResidentBytes: status.VmRSS,
		Name: text(stat.Comm), Started: int64(booted + stat.Starttime/ticksPerSecond),
	}, err
}

func owner(proc procfs.Proc, pods map[string]string) (service, pod string) {
	cgroups, _ := proc.Cgroups() // One that has ended belongs to nobody.
	for _, cgroup := range cgroups {
		if service, pod = cgroupOwner(cgroup.Path, pods); service != "" || pod != "" {
			break
		}
	}
	return text(service), text(pod)
}

func cgroupOwner(path string, pods map[string]string) (service, pod string) {
	if match := serviceCgroup.FindStringSubmatch(path); match != nil {
		return match[1], ""
	}
	match := podCgroup.FindStringSubmatch(path)
	if match == nil {
		return "", ""
	}
	if name, known := pods[match[1]]; known {
		return "", name
	}
	return "", match[1]
}

// podNames returns NAMESPACE/NAME by UID.
func podNames(dir string) map[string]string {
	names := map[string]string{}
	entries, _ := os.ReadDir(dir) // A node that never ran a pod has no such folder.
	for _, entry := range entries {
		if parts := strings.Split(entry.Name(), "_"); len(parts) == 3 {
			names[parts[2]] = parts[0] + "/" + parts[1]
		}
	}
	return names
}
