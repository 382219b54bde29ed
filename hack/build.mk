# Compiles the programs and assembles the images. The go command and mkimage
# each know what is up to date, so make calls them every time.

module_version = $(shell awk '$$1 == "$(1)" && $$2 ~ /^v/ { print $$2 }' go.mod)
KUBERNETES := $(call module_version,k8s.io/kubernetes)
CONTAINERD := $(call module_version,github.com/containerd/containerd/v2)

# Keelson's own version goes only into osctl. A node reads it from a file, so a
# new release links nothing again.
kubernetes_stamp = -X $(1).gitVersion=$(KUBERNETES) -X $(1).gitCommit= -X $(1).gitTreeState=clean \
	-X $(1).gitMajor=1 -X $(1).gitMinor=$(word 2,$(subst ., ,$(KUBERNETES)))
UPSTREAM_LDFLAGS := -s -w $(call kubernetes_stamp,k8s.io/component-base/version) \
	$(call kubernetes_stamp,k8s.io/client-go/pkg/version) \
	-X github.com/containerd/containerd/v2/version.Version=$(CONTAINERD)
OSCTL_LDFLAGS := $(UPSTREAM_LDFLAGS) -X github.com/keelson-os/keelson/internal/version.Version=$(VERSION)

UPSTREAM := ./cmd/kube k8s.io/kubernetes/cmd/kubectl \
	github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2 \
	$(addprefix github.com/containernetworking/plugins/plugins/,main/bridge ipam/host-local meta/portmap)
OWN := ./cmd/init ./cmd/machined ./cmd/deploy ./hack/mkimage

SOURCE_DATE_EPOCH ?= $(shell hack/source-date.sh)

# The lists come by way of the environment, where their quotes are safe from the shell.
MKIMAGE = $(PROGRAMS)/mkimage -version $(VERSION) -time $(SOURCE_DATE_EPOCH) -programs $(PROGRAMS) -debian $(DEBIAN) \
	-goroot "$$(go env GOROOT)" -gomodcache "$$(go env GOMODCACHE)" -signing-key "$(SIGNING_KEY)" \
	-kernel-args "$${KERNEL_ARGS-}" -kernel-modules "$${KERNEL_MODULES-}" -extensions "$${EXTENSIONS-}"

# $(LOCKED) TARGET waits for any other make that is writing to $(OUT).
LOCKED = mkdir -p $(OUT) && flock $(OUT)/.lock $(MAKE)

.PHONY: build root reproducible
build: ## Build osctl, kubectl and the images into _out
	@hack/install-packages.sh build
	+@$(LOCKED) assemble MKIMAGE_FLAGS=-disk

root: ## The same without the disk image: enough for the namespace provider
	@hack/install-packages.sh build
	+@$(LOCKED) assemble

reproducible: build ## Assemble the images again elsewhere, and compare the bytes
	+@$(LOCKED) assemble-again

.PHONY: assemble assemble-again programs
assemble: programs $(DEBIAN)
	@go build -ldflags '$(OSCTL_LDFLAGS)' -o $(PROGRAMS)/ ./cmd/osctl
	@$(MKIMAGE) -work $(WORK)/image -out $(SHARE) $(MKIMAGE_FLAGS)
	@mkdir -p $(OUT)/bin
	@ln -f $(PROGRAMS)/osctl $(PROGRAMS)/kubectl $(OUT)/bin/

assemble-again:
	@rm -rf $(WORK)/again
	@umask 077 && TZ=Pacific/Auckland $(MKIMAGE) -work $(WORK)/again/work -out $(WORK)/again/out -disk
	@for file in keelson-amd64.{json,erofs,qcow2,iso} demo-image.tar sbom.cdx.json; do cmp {$(SHARE),$(WORK)/again/out}/$$file; done
	@rm -rf $(WORK)/again
	@echo "The second build is identical."

programs: $(PROGRAMS)/runc $(PROGRAMS)/pause
	@[[ -e $(PROGRAMS)/kube ]] || echo "Compiling Kubernetes. With an empty Go cache this takes ten minutes on two cores."
	@go build -ldflags '$(UPSTREAM_LDFLAGS)' -o $(PROGRAMS)/ $(UPSTREAM)
	@go build -ldflags '$(UPSTREAM_LDFLAGS)' -o $(PROGRAMS)/ $(OWN)

# runc is the one Go program that needs C, for its namespaces and libseccomp.
$(PROGRAMS)/runc: go.mod hack/build.mk
	@CGO_ENABLED=1 go build -tags seccomp,netgo,osusergo,urfave_cli_no_docs \
		-ldflags '-s -w -linkmode external -extldflags -static' -o $@ github.com/opencontainers/runc

$(PROGRAMS)/pause: go.mod hack/build.mk
	@mkdir -p $(@D)
	@go mod download k8s.io/kubernetes
	@gcc -Os -static -s -DVERSION=$(KUBERNETES) -o $@ \
		"$$(go list -m -f '{{.Dir}}' k8s.io/kubernetes)/build/pause/linux/pause.c"

$(DEBIAN): images/debian-packages.txt
	@hack/fetch-debian.sh $@

.PHONY: generate-config
generate: generate-config
generate-config:
	@go run ./hack/configdoc
