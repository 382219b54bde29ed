# Kubernetes' own tests, and the programs in their images. hack/e2e is a module of
# its own, at the same versions as ours, so that most of it is compiled already.

E2E := $(abspath $(OUT)/e2e)

.PHONY: e2e conformance test-conformance
e2e: $(E2E)/debian.tar
	@[[ -e $(E2E)/e2e.test ]] || echo "Compiling Kubernetes' end-to-end tests"
	@go build -C hack/e2e -ldflags '$(UPSTREAM_LDFLAGS)' -o $(E2E)/ tool
	@go test -C hack/e2e -c -vet=off -ldflags '$(UPSTREAM_LDFLAGS)' -o $(E2E)/e2e.test k8s.io/kubernetes/test/e2e
	@ln -sfn "$$(go list -C hack/e2e -m -f '{{.Dir}}' k8s.io/kubernetes)/test/images" $(E2E)/images

$(E2E)/debian.tar: hack/e2e/fetch-programs.sh
	@$< $(E2E)

conformance: root e2e ## Kubernetes' conformance tests, or those still open. [JOBS=N] Needs root, or uses sudo
	@$(GO_TEST) -v -timeout 8h -run TestConformance $(AS_ROOT) ./test/conformance -focus '$(value RUN)' $(if $(JOBS),-jobs $(JOBS))

test-conformance: root e2e ## A few of them
	@$(GO_TEST) -v -timeout 20m -skip TestConformance $(AS_ROOT) ./test/conformance
