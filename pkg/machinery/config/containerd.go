package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// The runtime that every node has, and its shim.
const (
	BuiltInRuntime = "runc"
	RuncShim       = "io.containerd.runc.v2"
)

// Containerd adjusts the container runtime.
type Containerd struct {
	// Runtimes are handlers by name, which a RuntimeClass can choose. One named runc adjusts the built-in one.
	Runtimes map[string]Runtime `json:"runtimes,omitempty"`
	// DefaultRuntime runs the pods that name no RuntimeClass. The default is runc.
	DefaultRuntime string `json:"defaultRuntime,omitempty"`
	// Config holds any other part of containerd's config.toml, version 4, written as YAML.
	// It is merged over the built-in one.
	Config json.RawMessage `json:"config,omitempty"`
}

// Runtime is one way to run a pod's containers.
type Runtime struct {
	// Type names the shim. The default is io.containerd.runc.v2, the only one in the image.
	Type string `json:"type,omitempty"`
	// Path is where the program of any other shim lies, such as /opt/bin/containerd-shim-runsc-v1.
	Path string `json:"path,omitempty"`
	// Options are the shim's own. runc's takes BinaryName, for a program such as crun.
	Options json.RawMessage `json:"options,omitempty"`
	// PodAnnotations are patterns of the pod's annotations that the runtime gets to see.
	PodAnnotations []string `json:"podAnnotations,omitzero"`
	// PrivilegedWithoutHostDevices keeps the node's devices out of privileged containers.
	PrivilegedWithoutHostDevices *bool `json:"privilegedWithoutHostDevices,omitempty"`
	// CgroupWritable lets a container that is not privileged write to its own cgroup.
	CgroupWritable *bool `json:"cgroupWritable,omitempty"`
}

// Shim returns Type, or its default.
func (r Runtime) Shim() string { return cmp.Or(r.Type, RuncShim) }

var shimType = lazyRegexp(`^([a-z0-9][-a-z0-9_]*\.)+v[0-9]+$`)

func (r *report) checkContainerd(p path, c Containerd) {
	for _, name := range slices.Sorted(maps.Keys(c.Runtimes)) {
		p, runtime := p.to("runtimes", name), c.Runtimes[name]
		if !dnsLabel().MatchString(name) {
			r.key(p, `%s is not a valid name for a runtime; use up to 63 lower-case letters, digits and "-"`, quote(name))
		}
		if runtime.Type != "" && !shimType().MatchString(runtime.Type) {
			r.value(p.to("type"), "%s cannot be %s; write a shim's name, such as io.containerd.runsc.v1", p.to("type"), quote(runtime.Type))
		}
		if runtime.Path != "" && (!strings.HasPrefix(runtime.Path, "/") || strings.ContainsFunc(runtime.Path, isLineBreaking)) {
			r.value(p.to("path"), "%s cannot be %s; write the whole path of the shim on the node", p.to("path"), quote(runtime.Path))
		}
		r.checkUpstream(p.to("options"), runtime.Options, RuntimeOptionsType)
	}
	r.checkUpstream(p.to("config"), c.Config, ContainerdType)
}

// checkRuntimes needs the defaults merged in.
func (r *report) checkRuntimes(node string, c Containerd) {
	for name, runtime := range c.Runtimes {
		for _, p := range []path{{"defaults"}, {"nodes", node}} {
			if runtime.Shim() == RuncShim {
				r.checkUpstream(p.to("containerd", "runtimes", name, "options"), runtime.Options, runcOptionsType)
			}
		}
	}
	if _, listed := c.Runtimes[c.DefaultRuntime]; listed || c.DefaultRuntime == "" || c.DefaultRuntime == BuiltInRuntime {
		return
	}
	p := r.origin(node, "containerd", "defaultRuntime")
	names := append([]string{BuiltInRuntime}, slices.Sorted(maps.Keys(c.Runtimes))...)
	r.value(p, "%s is %s, which is none of containerd.runtimes; %s", p, quote(c.DefaultRuntime), advise(c.DefaultRuntime, slices.Compact(names)))
}
