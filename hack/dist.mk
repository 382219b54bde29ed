# Installing and packaging.

DIST := $(OUT)/dist
PLATFORMS ?= darwin/amd64 darwin/arm64 linux/arm64 windows/amd64

.PHONY: install dist cross
install: build ## Copy osctl and the images to PREFIX (default /usr/local)
	@hack/install.sh $(OUT) "$(DESTDIR)$(PREFIX)"

dist: build ## The same as a .tar.gz and a .deb in _out/dist, with checksums and an SBOM
	@SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) hack/dist.sh $(OUT) $(VERSION)

cross: ## osctl alone for macOS, Windows and arm64 Linux, in _out/cross. [PLATFORMS="os/arch ..."]
	@for platform in $(PLATFORMS); do \
		export GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		file=$(OUT)/cross/osctl-$(VERSION)-$$GOOS-$$GOARCH$$(go env GOEXE); \
		echo "Compiling $$file"; \
		go build -ldflags '$(OSCTL_LDFLAGS)' -o $$file ./cmd/osctl; \
	done
	@cd $(OUT)/cross && sha256sum osctl-* >SHA256SUMS
