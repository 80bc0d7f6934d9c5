//! Every rule, by example. Runs natively and as Wasm.

use helmrelease::identity::{Chart, Names, Naming};
use helmrelease::keys::*;
use helmrelease::{Condition, HelmRelease};
use helmrelease_guard_policy::rules::{Namings, Operation, Request, Rule, User, Verdict, decide};
use helmrelease_guard_policy::settings::Settings;
use wasm_bindgen_test::wasm_bindgen_test;

const NOW: &str = "2030-01-02T03:04:05Z";
const CLAIMS: &str = r#"{"autoClaim": [
    {"users": ["system:serviceaccount:*:*-cleanup"], "deletionPolicy": "orphan"},
    {"users": ["git"], "deletionPolicy": "confirm"},
    {"users": ["*-cleanup", "flux"], "groups": ["sr?"]}]}"#;
const HOOK: &str = "system:serviceaccount:tenant:k8s-cleanup";

/// A release from words, such as `deleting suspended orphan`. `-flux` drops Flux's finalizer.
fn release(words: &str) -> HelmRelease {
    let mut release = HelmRelease {
        namespace: "apps".into(),
        name: "db".into(),
        generation: 3,
        finalizers: vec![FLUX_FINALIZER.into()],
        ..Default::default()
    };
    for word in words.split_whitespace() {
        match word.split_once('=').unwrap_or((word, "")) {
            ("suspended", _) => release.suspend = true,
            ("deleting", _) => release.deleting = true,
            ("-flux", _) => release.finalizers.retain(|name| name != FLUX_FINALIZER),
            ("owned", _) => release.annotate(SUSPENDED_BY, "team"),
            ("by", owner) => release.annotate(SUSPENDED_BY, owner),
            ("weave", _) => release.annotate("metadata.weave.works/suspended-by", "ui"),
            ("approver", user) => release.annotate(APPROVED_VIA, user),
            ("suspender", user) => release.annotate(SUSPENDED_VIA, user),
            ("fenced", _) => release.finalizers.push(FENCE.into()),
            ("holds", _) => release.annotate(HOLDS, "1 PersistentVolumeClaim"),
            ("blocked", _) => release.annotate(BLOCKED_BY, "apps/child"),
            ("successor", _) => release.annotate(SUCCESSOR, "apps/new"),
            ("needed", _) => release.annotate(NEEDED_BY, "apps/app"),
            ("ignores", word) => release.annotate(IGNORE_DEPENDENTS, word),
            ("via", user) => release.annotate(DELETION_POLICY_VIA, user),
            ("orphan" | "uninstall" | "confirm", _) => release.annotate(DELETION_POLICY, word),
            ("policy", policy) => release.annotate(DELETION_POLICY, &policy.replace('_', " ")),
            ("until", until) => release.annotate(SUSPEND_UNTIL, until),
            ("reason", _) => release.annotate(SUSPEND_REASON, "repair"),
            ("other", _) => release.annotate("example.com/other", "kept"),
            ("pending", _) => release.annotate(UNINSTALL_PENDING, "true"),
            ("stamped", user) => {
                release.annotate(SUSPENDED_AT, NOW);
                release.annotate(SUSPENDED_VIA, user);
            }
            ("observed", generation) => release.observed_generation = generation.parse().ok(),
            ("uninstalled", generation) => release.conditions.push(Condition {
                kind: "Released".into(),
                reason: "UninstallSucceeded".into(),
                observed_generation: generation.parse().ok(),
                ..Default::default()
            }),
            _ => panic!("unknown word {word}"),
        }
    }
    release
}

#[derive(Debug, PartialEq)]
enum Seen {
    Allowed,
    Changed(HelmRelease),
    Warned(HelmRelease),
    Denied(Rule),
}
use Seen::{Allowed, Denied};

fn changed(words: &str) -> Seen {
    Seen::Changed(release(words))
}

fn warned(words: &str) -> Seen {
    Seen::Warned(release(words))
}

fn judge(settings: &str, user: &str, operation: Operation) -> Seen {
    let (name, group) = user.split_once('+').unwrap_or((user, "everyone"));
    let user = User { name: name.into(), groups: vec![group.into()], field_manager: name.into() };
    match decide(&Request { operation, user }, &Namings::default(), &Settings::parse(settings).unwrap(), NOW)
    {
        Verdict::Allow => Allowed,
        Verdict::Change { release, warning: None } => Seen::Changed(release),
        Verdict::Change { release, .. } => Seen::Warned(release),
        Verdict::Deny { rule, message } => {
            let has_command = message.contains("\n  kubectl ") || message.contains("\n  helmrelease-guard ");
            assert!(message.contains("apps/db") && has_command, "{message}");
            Denied(rule)
        }
    }
}

fn update(old: &str, new: &str) -> Operation {
    Operation::Update { old: release(old), new: release(new) }
}

fn check_updates<const N: usize>(rows: [(&str, &str, Seen); N]) {
    for (old, new, expected) in rows {
        assert_eq!(judge("{}", "ann", update(old, new)), expected, "[{old}] -> [{new}]");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn own() {
    check_updates([
        ("", "other", Allowed),
        ("", "owned", Allowed),
        ("", "suspended", Denied(Rule::Own)),
        ("", "suspended by=", Denied(Rule::Own)),
        ("", "suspended owned", changed("suspended owned stamped=ann")),
        ("", "suspended weave", changed("suspended weave stamped=ann")),
        ("", "suspended owned stamped=forged", changed("suspended owned stamped=ann")),
        ("suspended", "suspended other", Allowed),
    ]);
    assert_eq!(judge("{}", "ann", Operation::Create(release("suspended"))), Denied(Rule::Own));
    let optional = r#"{"requireOwner": false}"#;
    assert_eq!(judge(optional, "ann", update("", "suspended")), changed("suspended stamped=ann"));
    let no_other_keys = r#"{"ownerAnnotations": []}"#;
    assert_eq!(judge(no_other_keys, "ann", update("", "suspended weave")), Denied(Rule::Own));
}

#[wasm_bindgen_test(unsupported = test)]
fn auto_claim() {
    let by_hook = format!("suspended by={HOOK} stamped={HOOK} orphan via={HOOK}");
    for (user, old, new, expected) in [
        ("flux", "", "suspended", warned("suspended by=flux stamped=flux")),
        ("bob+sre", "", "suspended", warned("suspended by=bob stamped=bob")),
        ("flux", "", "suspended owned", changed("suspended owned stamped=flux")),
        ("ann", "", "suspended", Denied(Rule::Own)),
        ("+sre", "", "suspended", Denied(Rule::Own)),
        (HOOK, "", "suspended", warned(&by_hook)),
        (HOOK, "suspended owned", "suspended owned", warned(&format!("suspended owned orphan via={HOOK}"))),
        (
            HOOK,
            "suspended confirm via=git",
            "suspended confirm via=git",
            warned(&format!("suspended orphan via={HOOK}")),
        ),
        (HOOK, "suspended confirm", "suspended confirm", Allowed),
        ("git", "", "suspended", warned("suspended by=git stamped=git confirm via=git")),
        ("git", "", "suspended owned", changed("suspended owned stamped=git")),
        ("git", "", "suspended uninstall", warned("suspended by=git stamped=git uninstall approver=git")),
        ("git", "suspended owned", "suspended owned other", Allowed),
        (HOOK, "suspended uninstall", "suspended uninstall", Allowed),
        (HOOK, "", "other", Allowed),
    ] {
        assert_eq!(judge(CLAIMS, user, update(old, new)), expected, "{user}: [{old}] -> [{new}]");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn carry_and_clear() {
    let record = "suspended owned weave reason until=2031-01-01 orphan stamped=bob";
    check_updates([
        (record, "suspended", changed(record)),
        (record, "suspended by= policy=_ stamped=forged", changed(record)),
        ("suspended owned", "suspended by=ann", changed("suspended by=ann suspender=ann")),
        ("suspended owned", "suspended owned stamped=forged", changed("suspended owned")),
        ("suspended owned until=2031-01-01", "suspended owned until=", Allowed),
        (
            "suspended by=bob stamped=bob",
            "suspended by=sre stamped=bob",
            changed("suspended by=sre stamped=ann"),
        ),
        ("suspended other", "suspended", Allowed),
        (record, "owned weave reason until=2031-01-01 orphan stamped=bob other", warned("orphan other")),
        (record, "other", Allowed),
        ("suspended owned confirm", "owned confirm", changed("confirm")),
        ("suspended owned uninstall", "owned uninstall", changed("")),
        ("suspended owned uninstall", "suspended owned", Allowed),
    ]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_stamped_choice_ends_with_the_suspension_and_a_chosen_one_does_not() {
    let claimed = "suspended owned confirm via=git";
    check_updates([
        (claimed, "owned confirm via=git", changed("")),
        ("suspended orphan via=hook", "orphan via=hook", changed("")),
        (claimed, "suspended", changed(claimed)),
        (claimed, "suspended owned orphan via=git", changed("suspended owned orphan")),
        (claimed, "owned orphan via=git", warned("orphan")),
        (claimed, "suspended owned confirm", Allowed),
        (
            claimed,
            "suspended owned uninstall via=git",
            changed("suspended owned uninstall via=git approver=ann"),
        ),
        ("suspended owned uninstall via=git", "suspended owned via=git", changed(claimed)),
        ("suspended owned", claimed, Allowed),
    ]);
}

#[wasm_bindgen_test(unsupported = test)]
fn check() {
    check_updates([
        ("", "policy=keep", Denied(Rule::Check)),
        ("", "policy=_Orphan_", Allowed),
        ("", "until=tomorrow", Denied(Rule::Check)),
        ("", "until=2031-01-01T00:00:00+01:00", Allowed),
        ("policy=keep until=tomorrow", "policy=keep until=tomorrow other", Allowed),
        ("suspended policy=keep", "policy=keep", changed("")),
        ("deleting", "suspended policy=orphn", Denied(Rule::Check)),
    ]);
}

#[wasm_bindgen_test(unsupported = test)]
fn keep() {
    check_updates([
        ("suspended owned", "suspended owned -flux", Denied(Rule::Keep)),
        ("", "suspended owned -flux", Denied(Rule::Keep)),
        ("suspended orphan", "suspended -flux", changed("suspended orphan -flux")),
        ("", "-flux", Allowed),
    ]);
    let by_a_parent = judge("{}", "helm-controller", update("suspended owned", "suspended owned -flux"));
    assert_eq!(by_a_parent, changed("suspended owned"));
}

#[wasm_bindgen_test(unsupported = test)]
fn delete() {
    let controller = "system:serviceaccount:kube-system:namespace-controller";
    // Whether it passes under never, unowned and always.
    for (user, old, passes) in [
        ("ann", "", [true, true, true]),
        ("ann", "suspended", [true, false, false]),
        ("ann", "suspended owned", [true, true, false]),
        ("ann", "suspended weave", [true, false, false]),
        ("ann", "suspended weave owned", [true, true, false]),
        ("ann", "suspended weave orphan", [true, true, true]),
        ("ann", "suspended weave uninstall", [true, true, true]),
        (controller, "suspended weave", [true, true, true]),
        ("ann", "suspended uninstall", [true, true, true]),
        ("ann", "suspended policy=ORPHAN", [true, true, true]),
        ("ann", "orphan", [false, false, false]),
        ("ann", "policy=keep", [false, false, false]),
        ("ann", "deleting suspended policy=keep", [true, true, true]),
        (controller, "suspended", [true, true, true]),
        ("system:kube-controller-manager", "suspended", [true, true, true]),
        ("ann", "confirm", [false, false, false]),
        ("ann", "suspended owned policy=_Confirm", [false, false, false]),
        (controller, "suspended confirm", [true, true, true]),
        ("ann", "holds", [false, false, false]),
        ("ann", "holds suspended owned", [false, false, false]),
        ("ann", "holds uninstall", [true, true, true]),
        ("ann", "blocked uninstall", [false, false, false]),
        ("ann", "holds blocked suspended orphan", [true, true, true]),
        (controller, "holds blocked", [true, true, true]),
        ("ann", "successor", [true, true, true]),
        ("ann", "blocked successor uninstall", [false, false, false]),
        ("ann", "blocked successor suspended orphan", [true, true, true]),
        (controller, "blocked successor", [true, true, true]),
        (controller, "blocked successor orphan", [false, false, false]),
        ("ann", "needed", [false, false, false]),
        ("ann", "needed uninstall", [false, false, false]),
        ("ann", "needed ignores=True", [true, true, true]),
        ("ann", "needed ignores=yes", [false, false, false]),
        ("ann", "needed ignores=true holds", [false, false, false]),
        ("ann", "needed suspended orphan", [true, true, true]),
        (controller, "needed", [true, true, true]),
        (controller, "orphan", [false, false, false]),
    ] {
        for (required, passes) in ["never", "unowned", "always"].into_iter().zip(passes) {
            let settings = format!(r#"{{"requireDeletionPolicy": "{required}"}}"#);
            let expected = if passes { Allowed } else { Denied(Rule::Intent) };
            assert_eq!(
                judge(&settings, user, Operation::Delete(release(old))),
                expected,
                "{required}: [{old}]"
            );
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn reinstall() {
    // A spec is its release name, target namespace, storage namespace, chart, kind of source and strategy.
    fn naming(spec: &str) -> Naming<'_> {
        let mut words = spec.split(',').chain(std::iter::repeat(""));
        let [name, target, storage, chart, kind, strategy] = [(); 6].map(|()| words.next().unwrap());
        Naming {
            namespace: "apps",
            name: "db",
            kube_config: None,
            spec: Names { release: name, target_namespace: target, storage_namespace: storage },
            installed: Names { release: "db", target_namespace: "apps", storage_namespace: "apps" },
            chart: Chart { reference: chart, source_kind: kind, change_strategy: strategy, installed: "pg" },
        }
    }
    let approval = "apps/db in apps, chart pg -> apps/new in apps, chart pg";
    for (old, new, approves, old_spec, new_spec, passes) in [
        ("", "", false, "", "new", true),
        ("holds", "holds", false, "", "new", false),
        ("confirm", "", false, "", "new", false),
        ("", "confirm", false, "", "new", false),
        ("", "suspended owned confirm via=git", false, "", "new", true),
        ("suspended orphan", "suspended orphan", false, "", "new", false),
        ("holds", "holds uninstall", false, "", "new", true),
        ("holds", "holds", true, "", "new", true),
        ("holds", "holds", true, "", "newer", false),
        ("holds blocked", "holds blocked", true, "", "new", false),
        ("holds", "holds", false, "", ",apps", false),
        ("holds", "holds", false, "", ",,other", false),
        ("holds", "holds", false, "", "db,apps,apps", true),
        ("holds", "holds", false, "new", "", true),
        ("holds", "holds other", false, "new", "new", true),
        ("holds suspended", "holds", false, "new", "new", false),
        ("holds suspended", "holds", true, "new", "new", true),
        ("holds", "holds", false, ",,,pg", ",,,mysql", false),
        ("holds", "holds", false, ",,,pg", ",,,mysql,,InPlaceUpdate", true),
        ("holds", "holds", false, ",,,./a/postgres", ",,,./b/postgres/", true),
        ("holds", "holds", false, ",,,pg-1.tgz", ",,,pg-2.tgz", true),
        ("holds", "holds", false, ",,,charts/postgres/1.0.0", ",,,charts/postgres/v2.1.0-rc.1/", true),
        ("holds", "holds", false, ",,,charts/postgres-1.0.0", ",,,charts/postgres-2.0.0+up1.2", true),
        ("holds", "holds", false, ",,,charts/pg", ",,,2.0.0", true),
        ("holds", "holds", false, ",,,charts/pg/1.0.0", ",,,charts/mysql/1.0.0", false),
        ("holds", "holds", false, ",,,charts/pg", ",,,charts/pg-2", false),
        ("holds", "holds", false, ",,,pg,HelmRepository", ",,,pg-2.0,HelmRepository", false),
        ("holds", "holds", false, ",,,mysql", ",,,charts/pg", true),
        ("holds suspended", "holds", false, ",,,./postgres", ",,,./postgres", true),
        ("holds suspended", "holds", false, ",,,mysql,HelmRepository", ",,,mysql,HelmRepository", false),
    ] {
        let (namings, mut sent) = (Namings { old: naming(old_spec), new: naming(new_spec) }, release(new));
        sent.annotations.extend(approves.then(|| (REINSTALL.to_owned(), approval.to_owned())));
        let request =
            Request { operation: Operation::Update { old: release(old), new: sent }, user: User::default() };
        let verdict = decide(&request, &namings, &Settings::default(), NOW);
        assert_eq!(
            !matches!(verdict, Verdict::Deny { .. }),
            passes,
            "[{old}] {old_spec} -> [{new}] {new_spec}"
        );
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn orphan_stay_and_half() {
    check_updates([
        ("deleting pending", "suspended orphan -flux", Allowed),
        ("deleting", "orphan", Denied(Rule::Half)),
        ("deleting suspended", "orphan", Denied(Rule::Half)),
        ("deleting suspended orphan", "orphan", Denied(Rule::Stay)),
        ("deleting suspended orphan", "suspended", Denied(Rule::Stay)),
        ("deleting suspended orphan", "", Denied(Rule::Stay)),
        ("deleting suspended orphan", "uninstall", warned("uninstall pending")),
        ("deleting suspended confirm", "confirm", Denied(Rule::Stay)),
        ("deleting suspended owned holds", "owned holds", Denied(Rule::Stay)),
        ("deleting suspended confirm fenced", "suspended owned fenced", Denied(Rule::Stay)),
        ("deleting suspended confirm", "uninstall", warned("uninstall pending")),
    ]);
}

#[wasm_bindgen_test(unsupported = test)]
fn lift() {
    check_updates([
        ("deleting suspended", "suspended -flux", warned("pending")),
        ("deleting suspended", "", warned("pending")),
        ("deleting suspended weave", "suspended weave -flux", warned("weave pending")),
        ("deleting", "suspended", warned("pending")),
        ("deleting suspended -flux", "suspended -flux", warned("pending -flux")),
        ("deleting", "-flux", Allowed),
    ]);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_sidecar_looks_first() {
    let waiting = "deleting suspended owned fenced";
    check_updates([
        (waiting, "suspended owned fenced -flux", Denied(Rule::Hold)),
        (waiting, "suspended owned -flux", Denied(Rule::Hold)),
        (waiting, "suspended owned fenced other", Allowed),
        (waiting, "owned fenced", warned("owned fenced pending")),
        (waiting, "suspended orphan -flux", Allowed),
        ("deleting fenced", "suspended fenced", warned("fenced pending")),
    ]);
}

#[wasm_bindgen_test(unsupported = test)]
fn with_await_sidecar_it_looks_first_without_a_fence_too() {
    let waiting = "deleting suspended owned";
    for (old, new, expected) in [
        (waiting, "suspended owned -flux", Denied(Rule::Hold)),
        ("deleting suspended holds", "suspended holds -flux", Denied(Rule::Hold)),
        (waiting, "suspended owned other", Allowed),
        (waiting, "owned", warned("owned pending")),
        (waiting, "suspended owned uninstall", warned("owned uninstall pending")),
        (waiting, "suspended orphan -flux", Allowed),
        ("deleting suspended uninstall", "suspended uninstall -flux", warned("uninstall pending")),
        ("deleting suspended pending", "suspended pending -flux", warned("pending")),
        ("deleting", "suspended", warned("pending")),
        ("deleting", "-flux", Allowed),
    ] {
        assert_eq!(
            judge(r#"{"awaitSidecar": true}"#, "ann", update(old, new)),
            expected,
            "[{old}] -> [{new}]"
        );
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn doubt_is_not_lifted() {
    check_updates([
        ("deleting suspended confirm", "suspended confirm -flux", Allowed),
        ("deleting suspended owned holds", "suspended owned holds -flux", Allowed),
        ("deleting suspended policy=keep", "suspended policy=keep -flux", Allowed),
        ("deleting suspended policy=keep", "suspended", Allowed),
        ("deleting suspended blocked successor uninstall", "suspended uninstall -flux", Allowed),
        ("deleting suspended confirm", "suspended uninstall", warned("uninstall pending")),
        ("deleting pending", "suspended confirm pending", warned("confirm pending")),
    ]);
    for (old, new, expected) in [
        ("deleting suspended owned", "suspended owned -flux", Allowed),
        ("deleting suspended", "suspended -flux", Allowed),
        ("deleting suspended uninstall", "suspended uninstall -flux", warned("uninstall pending")),
        ("deleting", "suspended", warned("pending")),
    ] {
        assert_eq!(
            judge(r#"{"requireDeletionPolicy": "always"}"#, "ann", update(old, new)),
            expected,
            "[{old}]"
        );
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn hold() {
    check_updates([
        ("deleting pending observed=2", "pending -flux", Denied(Rule::Hold)),
        ("deleting pending", "", Denied(Rule::Hold)),
        ("deleting pending uninstalled=2", "pending -flux", Denied(Rule::Hold)),
        ("deleting pending", "pending -flux observed=3 uninstalled=3", Denied(Rule::Hold)),
        ("deleting pending", "pending other", Allowed),
        ("deleting pending observed=3", "pending -flux", Allowed),
        ("deleting pending uninstalled=3", "pending -flux", Allowed),
    ]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_wrong_setting_is_named() {
    for (settings, expected) in [
        ("[]", "settings must be an object"),
        (r#"{"requireowner": true}"#, "settings.requireowner is unknown: the keys are requireOwner, "),
        (r#"{"requireOwner": "yes"}"#, "settings.requireOwner must be true or false"),
        (r#"{"awaitSidecar": 1}"#, "settings.awaitSidecar must be true or false"),
        (r#"{"ownerAnnotations": "a"}"#, "settings.ownerAnnotations must be a list"),
        (r#"{"ownerAnnotations": ["a", "b c"]}"#, "settings.ownerAnnotations[1] must be"),
        (r#"{"ownerAnnotations": ["helmrelease-guard.io/suspended-at"]}"#, "settings.ownerAnnotations[0]"),
        (r#"{"requireDeletionPolicy": true}"#, "must be never, unowned or always"),
        (r#"{"autoClaim": [{}]}"#, "settings.autoClaim[0] must list users or groups"),
        (r#"{"autoClaim": [{"user": ["a"]}]}"#, "settings.autoClaim[0].user is unknown"),
        (r#"{"autoClaim": [{"groups": [" "]}]}"#, "settings.autoClaim[0].groups must be a list"),
        (r#"{"autoClaim": [{"users": ["a"], "deletionPolicy": "keep"}]}"#, "must be uninstall or orphan"),
    ] {
        let error = Settings::parse(settings).unwrap_err();
        assert!(error.contains(expected), "{settings}: {error}");
    }
    assert_eq!(Settings::parse(r#"{"autoClaim": null}"#), Ok(Settings::default()));
}
