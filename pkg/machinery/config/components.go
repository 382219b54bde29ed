package config

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// Component adjusts an upstream program that has no config file.
type Component struct {
	// Args are flags as "name: value", without the dashes. Each replaces a built-in one of the same name.
	Args map[string]string `json:"args,omitempty"`
	// Files are texts by file name, for flags that take a file. A flag whose value is one of the names gets its path.
	Files map[string]string `json:"files,omitempty"`
}

// Kubelet adjusts the kubelet.
type Kubelet struct {
	// Args are flags as "name: value", without the dashes. Each replaces a built-in one of the same name.
	Args map[string]string `json:"args,omitempty"`
	// Files are texts by file name, for flags that take a file. A flag whose value is one of the names gets its path.
	Files map[string]string `json:"files,omitempty"`
	// Config holds fields of KubeletConfiguration v1beta1, merged over the built-in ones. null removes a built-in one.
	Config json.RawMessage `json:"config,omitempty"`
}

// Scheduler adjusts the scheduler.
type Scheduler struct {
	// Args are flags as "name: value", without the dashes. Each replaces a built-in one of the same name.
	Args map[string]string `json:"args,omitempty"`
	// Files are texts by file name, for flags that take a file. A flag whose value is one of the names gets its path.
	Files map[string]string `json:"files,omitempty"`
	// Config holds fields of KubeSchedulerConfiguration v1, such as profiles, merged over the built-in ones.
	Config json.RawMessage `json:"config,omitempty"`
}

// KubeProxy adjusts kube-proxy.
type KubeProxy struct {
	// Args are flags as "name: value", without the dashes. Beside a config, kube-proxy takes only those for logging.
	Args map[string]string `json:"args,omitempty"`
	// Config holds fields of KubeProxyConfiguration v1alpha1, merged over the built-in ones.
	Config json.RawMessage `json:"config,omitempty"`
}

// fileName has an extension, so that no ordinary value of a flag is taken for one.
var fileName = lazyRegexp(`^[A-Za-z0-9][-A-Za-z0-9_.]{0,62}\.[A-Za-z][A-Za-z0-9]{0,15}$`)

func (r *report) checkComponents(p path, n Node) {
	r.checkComponent(p.to("kubelet"), Component{n.Kubelet.Args, n.Kubelet.Files})
	r.checkComponent(p.to("kubeProxy"), Component{Args: n.KubeProxy.Args})
	r.checkComponent(p.to("apiServer"), Component{n.APIServer.Args, n.APIServer.Files})
	r.checkComponent(p.to("controllerManager"), n.ControllerManager)
	r.checkComponent(p.to("scheduler"), Component{n.Scheduler.Args, n.Scheduler.Files})
	r.checkComponent(p.to("etcd"), n.Etcd)
	r.checkUpstream(p.to("kubelet", "config"), n.Kubelet.Config, KubeletType)
	r.checkUpstream(p.to("kubeProxy", "config"), n.KubeProxy.Config, KubeProxyType)
	r.checkUpstream(p.to("scheduler", "config"), n.Scheduler.Config, SchedulerType)
	r.checkAPIServer(p.to("apiServer"), n.APIServer)
	r.checkContainerd(p.to("containerd"), n.Containerd)
}

func (r *report) checkComponent(p path, c Component) {
	checkEach(p.to("args"), c.Args, r.checkFlag)
	checkEach(p.to("files"), c.Files, r.checkFile)
}

func (r *report) checkFile(p path, name, text string) {
	if !fileName().MatchString(name) {
		r.key(p.to(name), "%s is not a valid name in %s; write a name with an extension and no folder, such as admission.yaml", quote(name), p)
	}
	if strings.Contains(text, "PRIVATE KEY") {
		r.value(p.to(name), "%s holds a private key, but everyone who may read a node can read its settings; remove it, and replace the key if this file was shared", p.to(name))
	}
}

// origin finds a node's setting in the file: under the node, or else under the defaults.
func (r *report) origin(node string, keys ...string) path {
	if own := (path{"nodes", node}).to(keys...); r.places[own.id()].key != nil {
		return own
	}
	return path{"defaults"}.to(keys...)
}

// checkMerged finds settings that another would silently put out of force. Either may be a default.
func (r *report) checkMerged(name string, n Node) {
	kubelet, _ := asObject(n.Kubelet.Config)
	_, movesPods := kubelet["staticPodPath"]
	if len(n.StaticPods) > 0 && movesPods {
		r.overrides(r.origin(name, "kubelet", "config"), "staticPods", "its staticPodPath")
	}
	if pods := (path{"nodes", name, "staticPods"}); r.written(pods) && len(n.StaticPods) > 0 && !n.Roles.Kubelet() {
		r.key(pods, "%s would never run, as a node with only the etcd role has no kubelet; add the worker role, or move them", pods)
	}
	for _, rule := range []struct {
		setting         string
		set             bool
		component, flag string
		args            map[string]string
	}{
		{"staticPods", len(n.StaticPods) > 0, "kubelet", "pod-manifest-path", n.Kubelet.Args},
		{"apiServer.oidc", len(n.APIServer.OIDC) > 0, "apiServer", "authentication-config", n.APIServer.Args},
		{"apiServer.auditPolicy", n.APIServer.Audited(), "apiServer", "audit-policy-file", n.APIServer.Args},
		{"scheduler.config", len(n.Scheduler.Config) > 0, "scheduler", "config", n.Scheduler.Args},
	} {
		if _, given := rule.args[rule.flag]; given && rule.set {
			r.overrides(r.origin(name, rule.component, "args", rule.flag), rule.setting, "the flag")
		}
	}
	r.checkIgnoredFlags(name, n)
	r.checkRuntimes(name, n.Containerd)
}

func (r *report) overrides(p path, setting, what string) {
	r.key(p, "%s would put %s out of force; remove either %s or %s", p, setting, what, setting)
}

// checkIgnoredFlags finds the flags that a component drops without a word once it has a config file.
func (r *report) checkIgnoredFlags(name string, n Node) {
	ignored := func(component, flag string) {
		p := r.origin(name, component, "args", flag)
		r.key(p, "%s has no effect beside %s.config; set its field there instead", p, component)
	}
	for _, flag := range slices.Sorted(maps.Keys(n.KubeProxy.Args)) {
		logs := flag == "v" || flag == "vmodule" || strings.HasPrefix(flag, "log")
		if len(n.KubeProxy.Config) > 0 && !logs && flag != "hostname-override" {
			ignored("kubeProxy", flag)
		}
	}
	for _, flag := range []string{"contention-profiling", "kube-api-burst", "kube-api-content-type", "kube-api-qps", "kubeconfig", "profiling"} {
		if _, given := n.Scheduler.Args[flag]; given && len(n.Scheduler.Config) > 0 {
			ignored("scheduler", flag)
		}
	}
}
