package resources

import (
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
)

// The services. Each is also the component of layout.Kube that it runs.
const (
	Containerd        = "containerd"
	Etcd              = "etcd"
	APIServer         = "apiserver"
	ControllerManager = "controller-manager"
	Scheduler         = "scheduler"
	Kubelet           = "kubelet"
	Proxy             = "proxy"
	Flannel           = "flannel"
	Addons            = "addons"
)

// The users of the services that need no root. Each has a group of the same ID.
const (
	UserEtcd = 60
	UserKube = 61
)

// The cgroups. Each service has its own under SystemCgroup.
const (
	SystemCgroup = "/system"
	PodsCgroup   = "/kubepods"
)

// Spec says how a service should run. Any change restarts it.
type Spec struct {
	// Off stops the service. The absence of a spec does not: after a restart of
	// machined, specs come back only as their inputs do.
	Off  bool     `json:"off,omitempty"`
	Args []string `json:"args,omitempty"`
	Env  []string `json:"env,omitempty"`
	User int      `json:"user,omitempty"`
	// EnvFile has further variables, one on each line, that people may not read.
	EnvFile string `json:"envFile,omitempty"`
	// Files are written to ServiceFile before a start. They hold no secrets.
	Files map[string]string `json:"files,omitempty"`
	// SideLog names a second log, which the service writes by opening SideLogPath.
	SideLog string `json:"sideLog,omitempty"`
	// Stamp stands for whatever else the service reads only as it starts.
	Stamp string `json:"stamp,omitempty"`
	// Needs is a pattern that some file must match before any start. A change of
	// it alone restarts nothing.
	Needs string `json:"needs,omitempty"`
	// Ready says when the service is healthy: an http or https URL on loopback
	// that answers 200, a unix: socket that accepts, or a file: that exists.
	Ready string `json:"ready,omitempty"`
	// Live has the same form. A service that passed it once, and then fails it
	// for minutes, is restarted.
	Live string `json:"live,omitempty"`
	// Customized is set when the config adds flags or settings, which are then
	// blamed if the service keeps exiting before it was ever healthy.
	Customized bool `json:"customized,omitempty"`
	// Optional keeps a service that is not healthy from holding up the node. Its owner tells of it.
	Optional bool `json:"optional,omitempty"`
	// StopTimeout is the time from SIGTERM to SIGKILL, if not the usual 15 seconds.
	StopTimeout time.Duration `json:"stopTimeout,omitempty"`
}

// SideLogPath is the file after a service's standard ones.
const SideLogPath = "/proc/self/fd/3"

// ServiceSpec has the service's name as its ID.
var ServiceSpec = graph.Kind[Spec]{Name: "servicespecs", Shared: true}

// ServiceFile returns where a file of Spec.Files lies.
func ServiceFile(service, name string) string {
	return filepath.Join(layout.RunDir, "services", service, name)
}

// Status is how a service is.
type Status struct {
	// PID is zero unless the service runs.
	PID int `json:"pid"`
	// Healthy means that the process of the current spec passes Spec.Ready.
	Healthy  bool      `json:"healthy"`
	Started  time.Time `json:"started,omitzero"`
	Restarts int       `json:"restarts"`
	// Exits counts the processes in a row that ended soon and unasked.
	Exits int `json:"exits,omitempty"`
	// LastExit says how the last process ended, with its last words.
	LastExit string `json:"lastExit,omitempty"`
	// Spec is the one that the process was started with.
	Spec Spec `json:"-"`
}

// Service has the service's name as its ID. A service that is off has none once it has exited.
var Service = graph.Kind[Status]{Name: "services", Awaited: "%s to start"}
