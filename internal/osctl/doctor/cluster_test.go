package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

var (
	now           = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	controlPlanes = []string{"cp1", "cp2", "cp3"}
)

// cluster is a survey with ways to break it. Each adds the symptoms that real nodes show.
type cluster struct{ *survey }

// graph is a part of a node's, with one of its cycles.
func graph() (controllers []*doctorv1.Controller) {
	for _, c := range [][3]string{
		{"disks", "", "volumes"}, {"config", "volumes", "configs"}, {"addresses", "configs", "addresses"},
		{"clock", "addresses", "trustedclocks"}, {"firewall", "configs", "firewalls"}, {"join", "addresses services", "clusters"},
		{"etcd", "clusters volumes services", "servicespecs"}, {"etcd-status", "services clusters", "etcdstatuses"}, {"services", "servicespecs", "services"},
		{"apiserver-balancer", "clusters", "balancers"}, {"control-plane", "services balancers", "servicespecs"}, {"node", "balancers", "nodestatuses"},
	} {
		controllers = append(controllers, &doctorv1.Controller{Name: c[0], Inputs: strings.Fields(c[1]), Outputs: strings.Fields(c[2])})
	}
	return controllers
}

func healthy() cluster {
	c := cluster{&survey{file: "cluster.yaml", now: now}}
	all := append(slices.Clone(controlPlanes), "w1")
	for _, name := range all {
		n := &node{
			name: name, spec: config.Node{Address: name + ".example", Roles: config.Roles{config.RoleWorker}},
			status: &machinev1.StatusResponse{Version: "v1.9.0", ClusterId: "a", Ready: true},
			facts: &doctorv1.ExamineResponse{
				Time: timestamppb.New(now), Controllers: graph(), CertificateLifetime: durationpb.New(30 * day),
				Volumes:    []*doctorv1.Volume{{Name: "DATA", Path: "/var", UsedBytes: 1 << 30, FreeBytes: 9 << 30, Inodes: 9, FreeInodes: 8}},
				Apiservers: controlPlanes, OverlayAddress: "overlay of " + name, KubeletPort: 10250,
			},
			probes: &doctorv1.ProbeResponse{Nameservers: []*doctorv1.Nameserver{{Address: "192.0.2.1", Outcome: answered}}},
		}
		services, ports := []string{"containerd", "flannel", "kubelet"}, []uint32{6443, client.Port}
		if name != "w1" {
			services, ports = append(services, "apiserver", "etcd", "scheduler"), append(ports, 2379, 2380)
			n.spec.Roles, n.status.Etcd, n.facts.Etcd = config.AllRoles(), machinev1.EtcdRole_ETCD_ROLE_VOTER, &doctorv1.Etcd{Healthy: true}
			n.facts.Members, n.probes.EtcdSync = []*doctorv1.Member{{Name: "cp1"}, {Name: "cp2"}, {Name: "cp3"}}, durationpb.New(30*time.Millisecond)
		}
		n.status.Roles = n.spec.Roles.Strings()
		for _, service := range services {
			n.facts.Services = append(n.facts.Services, &doctorv1.Service{Name: service, Healthy: true, Uptime: durationpb.New(time.Hour)})
		}
		n.probes.Connections = connections(slices.DeleteFunc(slices.Clone(all), func(other string) bool { return other == name }), ports)
		c.nodes = append(c.nodes, n)
		c.expire(name, "kubelet-serving", 15*day)
	}
	return c
}

func connections(others []string, ports []uint32) (all []*doctorv1.Connection) {
	for _, other := range others {
		all = append(all, &doctorv1.Connection{Address: "overlay of " + other, Port: client.Port, Outcome: answered})
		for _, port := range ports {
			if other != "w1" {
				all = append(all, &doctorv1.Connection{Node: other, Port: port, Outcome: answered})
			}
		}
	}
	return all
}

// fail takes "" for any node, and port 0 for the pod network.
func (c cluster) fail(from, to string, port uint32, outcome doctorv1.Outcome) {
	for _, n := range c.nodes {
		for _, conn := range n.probes.GetConnections() {
			target, through := conn.GetNode(), conn.GetPort()
			if target == "" {
				target, through = strings.TrimPrefix(conn.GetAddress(), "overlay of "), 0
			}
			if (from == "" || from == n.name) && (to == "" || to == target) && port == through {
				conn.Outcome = outcome
			}
		}
	}
}

func (c cluster) silence(name string, err error) {
	n := c.node(name)
	*n = node{name: name, spec: n.spec, err: err}
}

type noAnswer struct{}

func (noAnswer) Error() string { return "no answer; check that the node is on" }
func (noAnswer) Unwrap() error { return client.ErrUnreachable }

func (c cluster) kill(names ...string) {
	for _, name := range names {
		c.silence(name, noAnswer{})
		for _, port := range []uint32{0, 2379, 2380, 6443, client.Port} {
			c.fail("", name, port, timedOut)
		}
	}
}

func (c cluster) controller(node, name string) *doctorv1.Controller {
	all := c.node(node).facts.GetControllers()
	return all[slices.IndexFunc(all, func(c *doctorv1.Controller) bool { return c.GetName() == name })]
}

func (c cluster) wait(node, controller, reason string) {
	blocked := c.controller(node, controller)
	blocked.Waits = append(blocked.Waits, reason)
}

func (c cluster) crash(node, service, words string) {
	s := c.node(node).service(service)
	s.Healthy, s.Uptime, s.Exits, s.LastExit = false, nil, 5, words
	c.wait(node, "services", fmt.Sprintf("%s, which keeps exiting: %s", service, words))
}

func (c cluster) badFlag(nodes ...string) {
	for _, node := range nodes {
		c.crash(node, "apiserver", "unknown flag")
		supervisor := c.controller(node, "services")
		supervisor.Waits, supervisor.Faults = nil, []string{"apiserver does not start with the configured settings: unknown flag"}
		c.wait(node, "control-plane", "apiserver to become healthy")
		c.fail("", node, 6443, refused)
	}
}

// leave takes a node's member out of the quorum.
func (c cluster) leave(node string) {
	if n := c.node(node); n.facts.GetEtcd() != nil {
		n.facts.Etcd.Healthy, n.service("etcd").Healthy = false, false
	}
	c.wait(node, "etcd-status", "a quorum of etcd's members")
	c.wait(node, "services", "etcd to become healthy")
}

func (c cluster) loseAPI(nodes ...string) {
	for _, node := range nodes {
		c.node(node).facts.Apiservers = nil
		c.wait(node, "apiserver-balancer", "an apiserver that is ready")
		c.wait(node, "node", "a healthy apiserver")
	}
}

func (c cluster) loseQuorum() {
	for _, n := range c.nodes {
		if n.err != nil {
			continue
		}
		if c.loseAPI(n.name); n.has(config.RoleEtcd) {
			c.leave(n.name)
			c.crash(n.name, "apiserver", "no etcd")
			c.crash(n.name, "scheduler", "lost its lease")
		}
	}
}

func (c cluster) volume(node, name string, used, free uint64) {
	c.node(node).facts.Volumes = []*doctorv1.Volume{{Name: name, Path: "/" + name, UsedBytes: used, FreeBytes: free}}
}

func (c cluster) skew(by time.Duration, nodes ...string) {
	for _, name := range nodes {
		n := c.node(name)
		n.ahead = by
		if len(nodes) == 1 {
			n.facts.Time = timestamppb.New(now.Add(by))
		}
	}
}

func (c cluster) pull(node string, outcome doctorv1.Outcome) {
	p := c.node(node).probes
	p.Containers = []*doctorv1.Container{{Namespace: "shop", Pod: "web", Image: "registry.example/web:1", Reason: "ImagePullBackOff", Registry: "registry.example"}}
	p.Registries = []*doctorv1.Registry{{Host: "registry.example", Outcome: outcome}}
}
