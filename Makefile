# "make help" lists the targets. docs/image.md describes the build.

VERSION ?= v0.1.0-dev
PREFIX ?= /usr/local
RUN ?= .

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
MAKEFLAGS += --no-print-directory --no-builtin-rules
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:

# Every go command gets the same flags. Each other set would compile Kubernetes
# again, which takes ten minutes on two cores.
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -trimpath -tags=no_btrfs,no_devmapper,no_zfs,grpcnotrace

OUT := _out
WORK := $(OUT)/build
PROGRAMS := $(WORK)/bin
DEBIAN := $(WORK)/debian
TOOLS := $(abspath $(OUT)/tools)
SHARE := $(OUT)/share/keelson

include hack/build.mk hack/image.mk hack/check.mk hack/e2e.mk hack/bench.mk hack/dist.mk

.PHONY: help
help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: up down
up: ## Build, boot one node in QEMU and run a pod. ISOLATED=1: no packet leaves it
	@hack/install-packages.sh build run
	@$(MAKE) build
	@hack/up.sh $(OUT) $(if $(filter-out 0,$(ISOLATED)),--isolated)

down: ## Remove that node and its data
	@hack/down.sh $(OUT)
