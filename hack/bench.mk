# The benchmark, and the separate upstream programs of its baseline.

STOCK := $(addprefix k8s.io/kubernetes/cmd/,kubeadm kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy) \
	$(addprefix github.com/containerd/containerd/v2/cmd/,containerd ctr) ./test/bench/stock/...
ROUNDS ?= 5

.PHONY: bench stock
bench: root stock ## Keelson against kubeadm, into _out/bench.json. [ROUNDS=5] [RUN=start|ha|node] Needs root, or uses sudo
	@$(GO_TEST) -v -timeout 4h -run 'TestBench/$(value RUN)' $(AS_ROOT) ./test/bench -rounds $(ROUNDS)

stock:
	@go build -ldflags '$(UPSTREAM_LDFLAGS)' -o $(OUT)/bench/ $(STOCK)
	@go build -ldflags '$(UPSTREAM_LDFLAGS)' -o $(OUT)/bench/etcd go.etcd.io/etcd/server/v3
