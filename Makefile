# CONTRIBUTING.md explains the targets, and the variables that swap stand-ins for real programs.

export PATH := $(CURDIR)/.tools/checks/bin:$(CURDIR)/.tools/cluster/bin:$(PATH)
# The scripts and the rig look for what cargo builds here.
export CARGO_TARGET_DIR := $(CURDIR)/target

RELEASE_BINARY := target/release/helmrelease-guard
SCENARIOS := cargo test --locked --workspace --test scenarios --
WASM_CLIPPY = scripts/cargo-wasm.sh $(1) clippy $(2) -- -D warnings

.NOTPARALLEL:
.PHONY: demo test lint unit scenarios build module binary rig checks model differential soak fuzz bench static dist publish test-release clean

demo: rig
	target/debug/demo

test: lint unit scenarios

lint: checks
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features rig-fuzz/targets -- -D warnings
	$(call WASM_CLIPPY,wasm32-wasip1,--package helmrelease-guard-policy --package rig-baselines)
	$(call WASM_CLIPPY,wasm32-wasip1,--package rig-baselines --features sdk)
	$(call WASM_CLIPPY,wasm32-unknown-unknown,--package helmrelease-guard-policy --test rule_table)
	shellcheck scripts/*.sh .ci/run e2e.bats rig/fixtures/bin/*
	actionlint .github/workflows/*.yml
	helm lint --strict charts/helmrelease-guard --set policy.module=module,sidecar.image=image

unit: rig checks
	cargo test --locked --workspace --lib --test rule_table --test properties --test packaging --test model
	scripts/test-wasm.sh
	bats e2e.bats

# Scenarios mostly wait, so more of them run at once than there are cores. `test-release` runs the published ones.
scenarios: rig checks
	scripts/released.sh
	$(SCENARIOS) --test-threads=6 $(ONLY)
	$(SCENARIOS) --ignored --skip published:: --test-threads=1 $(ONLY)

build: module binary

module:
	@scripts/setup.sh wasm
	scripts/build-module.sh helmrelease-guard-policy annotated-policy.wasm

binary:
	cargo build --locked --release --package helmrelease-guard

rig: module
	@scripts/setup.sh cluster
	cargo build --locked --workspace

checks:
	@scripts/setup.sh wasm
	@scripts/setup.sh cluster
	@scripts/setup.sh checks

model:
	cargo run --locked --release --package rig-model -- $(or $(DISTURBANCES),4)

differential: rig
	SEED=$(or $(SEED),1) HISTORIES=$(or $(HISTORIES),200) $(SCENARIOS) --ignored --nocapture differential

soak: rig binary
	RIG_BINARY=$(RELEASE_BINARY) target/debug/soak $(or $(SEED),1) $(or $(RELEASES),500)

fuzz:
	scripts/fuzz.sh $(or $(FUZZ_SECONDS),60)

bench: rig binary
	scripts/build-module.sh rig-baselines target/baseline-nothing.wasm
	scripts/build-module.sh rig-baselines target/baseline-sdk.wasm --features sdk
	RIG_BINARY=$(RELEASE_BINARY) target/debug/bench $(ONLY)

static:
	scripts/static.sh

dist: module static
	@scripts/setup.sh cluster
	scripts/dist.sh

publish: dist
	scripts/publish.sh

test-release: rig checks dist
	scripts/test-release.sh

clean:
	rm -rf target .tools dist annotated-policy.wasm
