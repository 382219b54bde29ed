package upstream

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	_ "time/tzdata" // CronJobs name time zones, and the root has no zone files.

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins" // containerd's plugins
	containerd "github.com/containerd/containerd/v2/cmd/containerd/command"
	"go.etcd.io/etcd/server/v3/etcdmain"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client and work queue metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // the build_info metric
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubelet "k8s.io/kubernetes/cmd/kubelet/app"

	"github.com/keelson-os/keelson/internal/cluster/upstream/coredns"
	"github.com/keelson-os/keelson/internal/cluster/upstream/etcddata"
	"github.com/keelson-os/keelson/internal/cluster/upstream/flannel"
	"github.com/keelson-os/keelson/internal/cluster/upstream/metricsserver"
	"github.com/keelson-os/keelson/internal/cluster/upstream/staticpod"
	"github.com/keelson-os/keelson/internal/heap"
	"github.com/keelson-os/keelson/internal/layout"
)

type component struct {
	name string
	// program is the name of the upstream binary. It becomes os.Args[0], from
	// which client-go makes its user agent, and the apiserver from that the
	// field manager and the audit log's entry.
	program string
	// main takes its flags from os.Args and returns the exit code.
	main func() int
}

var components = []component{
	{"containerd", "containerd", runContainerd},
	{"etcd", "etcd", func() int { etcdmain.Main(os.Args); return 0 }},
	{"etcd-data", "etcd-data", etcddata.Main},
	{"apiserver", "kube-apiserver", func() int { return cli.Run(apiserver.NewAPIServerCommand()) }},
	{"controller-manager", "kube-controller-manager", func() int { return cli.Run(controllermanager.NewControllerManagerCommand()) }},
	{"scheduler", "kube-scheduler", func() int { return cli.Run(scheduler.NewSchedulerCommand()) }},
	{"kubelet", "kubelet", func() int { return cli.Run(kubelet.NewKubeletCommand(context.Background())) }},
	{"static-pod", "static-pod", staticpod.Main},
	{"proxy", "kube-proxy", func() int { return cli.Run(proxy.NewProxyCommand()) }},
	{"flannel", "flanneld", flannel.Main},
	{"addons", "keelson-addons", runAddons},
	{"deploy", "keelson-deploy", runDeploy},
	{"coredns", "coredns", coredns.Main},
	{"metrics-server", "metrics-server", metricsserver.Main},
}

// Main runs the component that os.Args[1] names, with the arguments after it,
// and returns the exit code.
func Main() int {
	if len(os.Args) > 1 {
		if i := slices.IndexFunc(components, func(c component) bool { return c.name == os.Args[1] }); i >= 0 {
			os.Args = append([]string{components[i].program}, os.Args[2:]...)
			heap.Govern()
			return components[i].main()
		}
	}
	fmt.Fprintln(os.Stderr, "Usage: kube COMPONENT [FLAGS]\n\nComponents:")
	for _, c := range components {
		fmt.Fprintln(os.Stderr, "  "+c.name)
	}
	return 2
}

// runDeploy becomes the program that holds Helm.
func runDeploy() int {
	err := syscall.Exec(layout.Deploy, os.Args, os.Environ())
	fmt.Fprintf(os.Stderr, "cannot run %s: %v\n", layout.Deploy, err)
	return 1
}

// runContainerd needs no provision for containerd running its own binary. Shims
// publish events over ttrpc, and the copies that it starts to hold a user
// namespace are stopped by ptrace before their first instruction.
func runContainerd() int {
	if err := containerd.App().Run(context.Background(), os.Args); err != nil {
		fmt.Fprintln(os.Stderr, "containerd:", err)
		return 1
	}
	return 0
}
