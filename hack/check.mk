# Linters, tests and generated code.

MACHINERY := pkg/machinery
SUITES := ./test/bench ./test/boot ./test/cluster ./test/conformance ./test/long

# These two import all of Kubernetes. An analyser that needs facts about a
# package's imports would work through every one of them, so they get only the
# linters that need none.
HEAVY := ./cmd/kube ./internal/cluster/upstream
FACTLESS := errcheck,gocyclo,godox,ineffassign,misspell,revive

# $(call packages_except,./a ./b) is every other package of the root module.
packages_except = $$(go list -find -f '{{.Dir}}' ./... | sed 's|^$(CURDIR)|.|' | grep -vxF $(addprefix -e ,$(1)))

# Nodes in namespaces need root. Only the compiled test gets it.
AS_ROOT = $(if $(filter-out 0,$(shell id -u)),-exec 'sudo env "PATH=$(PATH):/usr/sbin" "GOFLAGS=$(GOFLAGS)" "KEELSON_KEEP=$(KEELSON_KEEP)"')

# The property tests try the same cases in every run.
export RAPID_SEED ?= 1

GO_TEST := go test -vet=off -count=1
LINT := nice $(TOOLS)/golangci-lint run --config $(CURDIR)/.golangci.yml

.PHONY: test test-unit test-cluster test-boot test-long
# An emulated node uses one core, so the checks that need no cluster run beside it.
test: ## Install what is missing, build, lint, and run all but the long tests
	@hack/install-packages.sh build run test
	@$(MAKE) build
	@echo "Booting the image, linting and running the unit tests. Each prints when it ends."
	@status=0; \
	$(MAKE) --jobs=2 --keep-going --output-sync=target --assume-old=build test-boot lint test-unit reproducible e2e || status=1; \
	$(MAKE) --assume-old=root --keep-going test-cluster test-conformance || status=1; \
	exit $$status

test-unit: ## Unit tests of both modules. RUN=regexp selects, here and below
	@status=0; \
	$(GO_TEST) -run '$(value RUN)' $(call packages_except,$(SUITES)) || status=1; \
	(cd $(MACHINERY) && $(GO_TEST) -run '$(value RUN)' ./...) || status=1; \
	exit $$status

test-cluster: root ## Clusters in namespaces. Needs root, or uses sudo
	@$(GO_TEST) -v -timeout 30m -run '$(value RUN)' $(AS_ROOT) ./test/cluster

# An emulated control plane that gets much less than a core makes no progress.
test-boot: build ## The real image in QEMU
	@$(GO_TEST) -v -parallel 1 -timeout 45m -run '$(value RUN)' ./test/boot

test-long: ## The slow suite. Needs root, or uses sudo
	@hack/install-packages.sh build run test
	@$(MAKE) build
	@$(MAKE) --keep-going seaweedfs grpcurl actionlint promtool $(TOOLS)/buf || echo "Going on. The tests that need that program will fail."
	@$(GO_TEST) -v -timeout 8h -run '$(value RUN)' $(AS_ROOT) ./test/long $(if $(SEED),-first-seed $(SEED))

# The unit tests run each target's seeds, and what it has found, from testdata/fuzz.
FUZZED := $(MACHINERY)/config $(MACHINERY)/document internal/backup internal/bootentry
FUZZTIME ?= 10m

.PHONY: fuzz
fuzz: ## Fuzz each of our parsers for FUZZTIME (default 10m)
	@for package in $(FUZZED); do \
		(cd $$package && $(GO_TEST) -run '^$$' -fuzz '$(value RUN)' -fuzztime $(FUZZTIME) -fuzzminimizetime 100x); \
	done

.PHONY: seaweedfs grpcurl actionlint promtool
seaweedfs: $(TOOLS)/seaweedfs/bin/weed ## The S3 server of the slow suite, from conda-forge. Needs micromamba
grpcurl: $(TOOLS)/grpcurl/bin/grpcurl ## Its gRPC client, likewise
actionlint: $(TOOLS)/actionlint/bin/actionlint ## Its checker of workflows, likewise
promtool: $(TOOLS)/promtool ## Its checker of alerts, from Debian

# $(call conda,NAME,VERSION) installs a package of conda-forge in $(TOOLS)/NAME.
define conda
@command -v micromamba >/dev/null || { echo "$(1) is installed with micromamba, which is not in PATH. Install that, or put a $(@F) of your own at $@" >&2; exit 1; }
@echo "Installing $(1) from conda-forge"
@micromamba create -y -q -p $(TOOLS)/$(1) --override-channels -c conda-forge $(1)=$(2)
endef

$(TOOLS)/seaweedfs/bin/weed:
	$(call conda,seaweedfs,4.18)

$(TOOLS)/grpcurl/bin/grpcurl:
	$(call conda,grpcurl,1.9)

$(TOOLS)/actionlint/bin/actionlint:
	$(call conda,actionlint,1.7)

$(TOOLS)/promtool:
	@hack/fetch-promtool.sh $@

# The APIs as programs may rely on them. "make generate" takes additions in, and refuses a break.
PROMISED := testdata/api.binpb
BREAKING := $(TOOLS)/buf breaking --against $(PROMISED)

.PHONY: lint generate
lint: $(TOOLS)/golangci-lint $(TOOLS)/buf ## golangci-lint, go vet, shellcheck and buf
	@hack/install-packages.sh test
	@status=0; \
	shellcheck hack/*.sh hack/e2e/*.sh .ci/run || status=1; \
	(cd $(MACHINERY) && $(TOOLS)/buf lint && $(BREAKING)) || status=1; \
	(cd $(MACHINERY) && nice go vet ./...) || status=1; \
	(cd $(MACHINERY) && $(LINT) ./...) || status=1; \
	nice go vet $(call packages_except,$(HEAVY)) || status=1; \
	$(LINT) $(call packages_except,$(HEAVY)) || status=1; \
	$(LINT) --enable-only $(FACTLESS) $(HEAVY) || status=1; \
	exit $$status

generate: $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc ## Generate the APIs' Go code, the schema and the references
	@cd $(MACHINERY) && $(BREAKING) && PATH=$(TOOLS):$$PATH buf generate
	@cd $(MACHINERY) && $(TOOLS)/buf build --exclude-source-info -o $(PROMISED)
	@$(GO_TEST) ./cmd/osctl -run Reference -update

$(TOOLS)/buf $(TOOLS)/golangci-lint $(TOOLS)/protoc-gen-go-grpc &: hack/tools/go.mod
	@echo "Compiling the tools of hack/tools"
	@nice go build -C hack/tools -ldflags '-s -w' -o $(TOOLS)/ tool

# This generator has to match the library that its code is compiled against.
$(TOOLS)/protoc-gen-go: $(MACHINERY)/go.mod
	@go build -C $(MACHINERY) -o $@ google.golang.org/protobuf/cmd/protoc-gen-go
