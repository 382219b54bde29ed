package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	somePod    = "{spec: {containers: [{name: a, image: b}]}}"
	someIssuer = "issuer: https://a.example, audiences: [k]"
)

func TestComponentFaults(t *testing.T) {
	for line, want := range map[string]string{
		`kubelet: {config: {maxpods: 1}}`:                               `5:24 did you mean "maxPods"?`,
		`kubelet: {config: {maxPods: "1"}}`:                             `5:33 must be a whole number, but is "1"`,
		`kubelet: {config: {evictionHard: {memory.available: 5}}}`:      "5:57 must be text",
		`kubeProxy: {config: {nftables: {syncPeriode: 1s}}}`:            `5:37 did you mean "syncPeriod"?`,
		`kubeProxy: {config: {mode: [a]}}`:                              "5:32 but is a list",
		`kubeProxy: {args: {--v: 2}}`:                                   `5:24 write "v"`,
		`kubeProxy: {args: {v: 2, cluster-cidr: a}, config: {kind: a}}`: "5:30 no effect beside kubeProxy.config",
		`scheduler: {config: {profiles: [{name: a}]}}`:                  "5:38 it takes the fields of KubeSchedulerProfile",
		`scheduler: {config: {profiles: {}}}`:                           "5:36 must be a list",
		`scheduler: {args: {config: a}, config: {parallelism: 1}}`:      "5:24 would put scheduler.config out of force",
		`scheduler: {args: {profiling: a}, config: {parallelism: 1}}`:   "5:24 no effect",
		`etcd: {files: {../a.yaml: b}}`:                                 "5:20 no folder",
		`etcd: {files: {true: b}}`:                                      "5:20 with an extension",
		`controllerManager: {files: {a.pem: BEGIN EC PRIVATE KEY}}`:     "5:40 holds a private key",

		`apiServer: {certificateNames: [a_b]}`:           "5:36 neither an IP address nor a host name",
		`apiServer: {certificateNames: ["*.192.0.2.1"]}`: "5:36 neither",
		`apiServer: {certificateNames: ["a:6443"]}`:      "5:36 holds for every port; write a",
		`apiServer: {certificateNames: [""]}`:            "5:36 is not a valid",

		`apiServer: {oidc: [{issuer: http://a, audiences: [k]}]}`:                     "5:33 must be the https URL",
		`apiServer: {oidc: [{issuer: https://a/.well-known/x, audiences: [k]}]}`:      "5:33 must be the https URL",
		`apiServer: {oidc: [{audiences: [k]}]}`:                                       "5:24 must be the https URL",
		`apiServer: {oidc: [{issuer: https://a}]}`:                                    "5:24 has no audiences",
		`apiServer: {oidc: [{issuer: https://a, audiences: [k, k]}]}`:                 "5:59 repeated",
		`apiServer: {oidc: [{ca: ca.pem, ` + someIssuer + `}]}`:                       "5:29 not its path",
		`apiServer: {oidc: [{groupsPrefix: a, ` + someIssuer + `}]}`:                  "5:25 without groupsClaim",
		`apiServer: {oidc: [{` + someIssuer + `}, {` + someIssuer + `}]}`:             "5:78 is repeated",
		`apiServer: {args: {authentication-config: a}, oidc: [{` + someIssuer + `}]}`: "5:24 out of force",

		`apiServer: {auditPolicy: {kind: Polcy}}`:                                                    `5:37 did you mean "Policy"?`,
		`apiServer: {auditPolicy: {omitStages: [Received]}}`:                                         "5:44 RequestReceived",
		`apiServer: {auditPolicy: {rules: [{level: metadata}]}}`:                                     `5:47 did you mean "Metadata"?`,
		`apiServer: {auditPolicy: {rules: [{verbs: [get]}]}}`:                                        "5:39 expected one of None",
		`apiServer: {auditPolicy: {rules: [{level: None, nonResourceURLs: [/a*b]}]}}`:                "5:71 only at its end",
		`apiServer: {auditPolicy: {rules: [{level: None, nonResourceURLs: [/a], namespaces: [b]}]}}`: "5:53 two rules",
		`apiServer: {auditPolicy: {rules: [{level: None, resources: [{group: apps/v1}]}]}}`:          "5:73 without its version",
		`apiServer: {auditPolicy: {rules: [{level: None, resources: [{resourceNames: [a]}]}]}}`:      "5:66 no resources",

		`containerd: {runtimes: {My_VM: {}}}`:                                                                     "5:29 not a valid name for a runtime",
		`containerd: {runtimes: {a: {type: runsc}}}`:                                                              "5:39 a shim's name",
		`containerd: {runtimes: {a: {path: runsc}}}`:                                                              "5:39 the whole path",
		`containerd: {defaultRuntime: crum, runtimes: {crun: {}}}`:                                                `5:34 did you mean "crun"?`,
		`containerd: {runtimes: {a: {options: {binary_name: a}}}}`:                                                `5:43 did you mean "BinaryName"?`,
		`containerd: {config: {plugins: {io.containerd.cri.v1.images: {max_concurrent_download: 1}}}}`:            `5:67 did you mean "max_concurrent_downloads"?`,
		`containerd: {config: {plugins: {io.containerd.cri.v1.images: {registry: {auths: {a: {password: b}}}}}}}`: "5:85 use imagePullSecrets",
		`containerd: {config: {plugin: {}}}`:                                                                      `5:27 did you mean "plugins"?`,

		`kernelModules: {nbd.ko: {}}`:                     "5:21 no .ko",
		`kernelModules: {a-b: {}, a_b: {}}`:               "5:30 the same module",
		`kernelModules: [nbd]`:                            "5:20 must be a map",
		`kernelModules: {nbd: {parameters: {a=b: c}}}`:    "5:40 not a valid name",
		`kernelModules: {nbd: {parameters: {a: 'b" c'}}}`: "5:43 no quotation mark",

		`staticPods: {Web: ` + somePod + `}`:                                                   "5:18 not a valid name for a pod",
		`staticPods: {a: }`:                                                                    "5:18 has no containers",
		`staticPods: {a: {spec: {containers: [{name: a}]}}}`:                                   "5:18 needs a name and an image",
		`staticPods: {a: {spec: {containers: [{name: a, imag: b}]}}}`:                          `5:52 did you mean "image"?`,
		`staticPods: {a: {spec: {containers: [{command: a}]}}}`:                                "5:52 must be a list",
		`staticPods: {a: {kind: Job, ` + somePod[1:] + `}`:                                     "5:18 only a Pod",
		`staticPods: {a: {metadata: {name: b}, ` + somePod[1:] + `}`:                           "5:18 make the two names the same",
		`staticPods: {a: ` + somePod + "}\n    roles: [etcd]":                                  "5:5 would never run",
		`staticPods: {a: ` + somePod + "}\ndefaults: {kubelet: {config: {staticPodPath: /a}}}": "6:22 out of force",
	} {
		t.Run(line, func(t *testing.T) { wantFaults(t, oneNode+"    "+line+"\n", want) })
	}
}

func TestAFaultOfTheMergedDefaultsComesOnce(t *testing.T) {
	wantFaults(t, oneNode+"  cp2: {address: b}\ndefaults: {containerd: {defaultRuntime: vm}}\n", "6:41 none of containerd.runtimes")
}

func TestComponentSettingsMerge(t *testing.T) {
	n := parse(t, oneNode+`    kernelModules: {nbd: {parameters: {max_part: 2}}, dummy: }
    staticPods: {a: {spec: {containers: [{name: own, image: b}]}}}
    containerd: {defaultRuntime: vm, runtimes: {vm: {options: {b: 2}}}}
    apiServer: {oidc: [], auditPolicy: {rules: []}}
    kubelet: {config: {logging: {notYetKnown: 1}}}
defaults:
  kernelModules: {nbd: {parameters: {nbds_max: 1}}}
  staticPods: {a: {spec: {hostNetwork: true, containers: [{name: a, image: b}]}}}
  containerd: {runtimes: {vm: {type: io.containerd.kata.v2, options: {a: 1}}}}
  apiServer: {oidc: [{`+someIssuer+`}], auditPolicy: {rules: [{level: Metadata}]}}
`).Nodes["cp1"]
	same(t, `{"dummy":{},"nbd":{"parameters":{"max_part":"2","nbds_max":"1"}}}`, strings.Join(strings.Fields(asJSON(n.KernelModules)), ""))
	same(t, `{"spec":{"containers":[{"image":"b","name":"own"}]}}`, string(n.StaticPods["a"]))
	same(t, `io.containerd.kata.v2 {"a":1,"b":2}`, n.Containerd.Runtimes["vm"].Type+" "+string(n.Containerd.Runtimes["vm"].Options))
	if len(n.APIServer.OIDC) > 0 || n.APIServer.Audited() {
		t.Errorf("empty lists do not override the defaults: %+v", n.APIServer)
	}
}

// A node's release of the kubelet may know fields that this one does not.
func TestANodeChecksOnlyTheFormOfAComponentsConfig(t *testing.T) {
	n := config.Node{Roles: config.Roles{config.RoleWorker}, Kubelet: config.Kubelet{Config: []byte(`{"speed":1}`)}}
	if err := config.ValidateNode("w1", config.DefaultNetwork(), n); err != nil {
		t.Error(err)
	}
}
