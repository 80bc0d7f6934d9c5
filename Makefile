# CONTRIBUTING.md explains the targets, and the variables that swap stand-ins for real programs.

export PATH := $(CURDIR)/.tools/checks/bin:$(CURDIR)/.tools/cluster/bin:$(PATH)
# The scripts and the rig look for what cargo builds here.
export CARGO_TARGET_DIR := $(CURDIR)/target

RELEASE_BINARY := target/release/helmrelease-guard
# The control plane and Helm are Go programs, and memory is cheaper here than time spent collecting it.
SCENARIOS := GOGC=300 cargo test --locked --workspace --test scenarios --
# One scenario for each capability.
QUICK := \
	policy::a_suspended_release_is_uninstalled_and_an_orphan_is_kept \
	defaults::a_prune_spares_a_release_that_its_owner_paused \
	defaults::a_paused_release_is_uninstalled_if_it_has_no_data_or_is_approved \
	defaults::the_namespace_of_a_confirm_release_is_refused \
	verdict::advice::the_refusal_of_a_release_with_a_successor_offers_the_orphan \
	verdict::advice::after_a_refused_prune_why_offers_the_revert_first \
	worse::a_revert_heals_the_removal_of_a_child_kustomization \
	data::upgrades::an_upgrade_leaves_the_data_that_it_drops \
	data::prunes::a_prune_is_refused_the_data \
	reinstall::each_change_of_identity_is_refused_until_it_is_approved \
	order::an_operator_is_there_to_clear_its_apps_finalizer \
	credentials::a_tenant_is_pruned_with_its_namespace \
	namespaces::a_namespace_that_a_parent_release_owns \
	fence::with_no_policy_a_fenced_suspension_is_still_uninstalled \
	recovery::deleted_before_the_repair_it_is_rearmed_and_uninstalled \
	tenants::the_parent_finishes_when_the_kubeconfig_is_corrupt \
	drain::stopped_just_as_it_wins_the_lease_it_still_drains \
	marks::shards_share_a_namespace_and_each_sweep_takes_its_own_marks \
	alerts::each_rises_with_its_cause_and_has_a_runbook \
	preview_git::it_finds_prunes_changes_of_identity_and_removed_namespaces \
	decommission::delete_confirms_children_first_and_says_what_stayed \
	teardown::dependents_go_first_and_orphans_are_kept \
	check::coverage::with_nothing_installed_it_lists_what_a_merge_could_destroy \
	undo::stories::an_approved_uninstall_and_its_record \
	cli::suspend_status_and_resume \
	pauses::owners::a_bulk_command_touches_only_its_own \
	diff::input::a_tree_gives_the_same_answer_however_it_was_saved \
	cli::audit_tells_leaks_from_orphans_and_helm_cli_releases \
	chart::helm_4_installs_upgrades_and_uninstalls_it
WASM_CLIPPY = scripts/cargo-wasm.sh $(1) clippy $(2) -- -D warnings

.NOTPARALLEL:
.PHONY: demo test quick lint unit scenarios build module binary rig checks model differential soak fuzz bench static dist publish test-release test-cluster clean

demo: rig
	target/debug/demo

test: lint unit scenarios

# A name that matches nothing would pass in silence, so they are counted first.
quick: lint unit
	test "$$($(SCENARIOS) --list --exact $(QUICK) | grep -c ': test$$')" = $(words $(QUICK))
	$(SCENARIOS) --test-threads=6 --exact $(QUICK)

lint: checks
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features rig-fuzz/targets -- -D warnings
	$(call WASM_CLIPPY,wasm32-wasip1,--package helmrelease-guard-policy --package rig-baselines)
	$(call WASM_CLIPPY,wasm32-wasip1,--package rig-baselines --features sdk)
	$(call WASM_CLIPPY,wasm32-unknown-unknown,--package helmrelease-guard-policy --test rule_table)
	shellcheck scripts/*.sh .ci/run e2e.bats rig/fixtures/bin/*
	actionlint .github/workflows/*.yml examples/*.yml
	helm lint --strict charts/helmrelease-guard --set policy.module=module,sidecar.image=image

unit: rig checks
	cargo test --locked --workspace --lib --test rule_table --test properties --test histories --test packaging --test model
	scripts/test-wasm.sh
	bats e2e.bats

# Scenarios mostly wait, so more of them run at once than there are cores.
scenarios: rig checks
	scripts/released.sh
	$(SCENARIOS) --test-threads=6 $(ONLY)
	$(SCENARIOS) --ignored --test-threads=1 $(ONLY)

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
	SEED=$(or $(SEED),1) HISTORIES=$(or $(HISTORIES),100) $(SCENARIOS) --ignored --nocapture differential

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

test-cluster: rig
	target/debug/cluster --only-look
	$(MAKE) dist
	scripts/released.sh dist
	target/debug/cluster $(ONLY)

clean:
	rm -rf target .tools dist annotated-policy.wasm
