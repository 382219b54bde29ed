# Signed releases. They share the compiled programs with "make build", and leave
# its images as they are.

.PHONY: image assemble-release
image: ## A signed release in _out/images. VERSION=v1.2.3 [SIGNING_KEY=FILE] [KERNEL_ARGS="a=1 b"] [KERNEL_MODULES="a b"] [EXTENSIONS="a.tar b.tar"]
	@hack/install-packages.sh build
	+@$(LOCKED) assemble-release

assemble-release: programs $(DEBIAN)
	@$(MKIMAGE) -work $(WORK)/image -out $(OUT)/images -release
