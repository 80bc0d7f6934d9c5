//! Changes in Git, each with the data that plain Flux destroys for it.

use std::slice::from_ref;

use rig::git::Git;

use super::*;
use crate::data::{crd_of, hooked, mounting};

/// A namespace, a repository, and a second repository whose Kustomization the first may hold.
pub struct Place<'a> {
    pub rig: &'a Rig,
    pub ns: String,
    pub root: Git<'a>,
    pub child: Git<'a>,
}

/// What the two repositories hold.
#[derive(Clone, Default)]
pub struct Commit {
    pub root: Vec<Value>,
    pub child: Vec<Value>,
}

pub struct Story {
    pub before: Commit,
    pub after: Commit,
    pub lost: Vec<Value>,
    /// The claims that a StatefulSet or a chart makes, and that stay.
    pub kept: Vec<Value>,
}

pub type Teller = (&'static str, fn(&Place<'_>) -> Story);

macro_rules! tellers {
    ($($teller:ident),* $(,)?) => { &[$((stringify!($teller), $teller)),*] };
}

pub const UPGRADES: &[Teller] = tellers![
    a_renamed_claim,
    a_switch_to_an_existing_claim,
    values_that_go_missing,
    a_renamed_database,
    a_renamed_stateful_set,
    a_dropped_crd,
    a_dropped_child,
    a_claim_that_is_a_hook,
    a_new_release_name,
    a_renamed_chart,
    a_second_release_of_the_same_name,
];
pub const PRUNES: &[Teller] = tellers![
    a_pruned_release,
    a_plain_claim,
    a_plain_stateful_set,
    a_namespace,
    a_forced_claim,
    a_scale_down,
    a_change_in_a_child,
    a_removed_child,
    a_claim_that_moves,
    a_generated_password,
];
pub const SAFE: &[Teller] = tellers![
    new_values,
    a_stateless_release,
    a_claim_that_says_keep,
    a_claim_that_leaves_its_chart,
    a_retained_stateful_set,
    a_claim_that_is_exempt,
    an_orphan_with_a_successor,
    a_child_that_does_not_prune,
    a_forced_claim_that_stays,
    a_hook_with_no_upgrade,
];

impl Place<'_> {
    fn release(&self, objects: &[Value], patch: Value) -> Value {
        let values = json!({"volume": false, "clusterRole": false, "objects": objects});
        self.rig.manifest(
            "db",
            merged(json!({"metadata": {"namespace": self.ns}, "spec": {"values": values}}), &patch),
        )
    }

    fn db(&self, objects: &[Value]) -> Value {
        self.release(objects, json!({}))
    }

    fn claim(&self, name: &str) -> Value {
        claim(&self.ns, name)
    }

    fn child_with(&self, spec: Value, objects: &[Value]) -> Commit {
        Commit {
            root: vec![merged(self.child.kustomization.clone(), &json!({"spec": spec}))],
            child: objects.to_vec(),
        }
    }
}

fn story(before: &[Value], after: &[Value], lost: &[Value]) -> Story {
    let [before, after] = [before, after].map(|root| Commit { root: root.to_vec(), child: Vec::new() });
    Story { before, after, lost: lost.to_vec(), kept: Vec::new() }
}

fn safe(before: &[Value], after: &[Value], kept: Value) -> Story {
    Story { kept: vec![kept], ..story(before, after, &[]) }
}

fn a_renamed_claim(it: &Place<'_>) -> Story {
    story(&[it.db(&[it.claim("data")])], &[it.db(&[it.claim("data-v2")])], &[it.claim("data")])
}

fn a_switch_to_an_existing_claim(it: &Place<'_>) -> Story {
    let (own, existing) = (it.claim("data"), it.claim("existing"));
    let before = [it.db(&[mounting(&own), own.clone()]), existing.clone()];
    Story {
        kept: vec![existing.clone()],
        ..story(&before, &[it.db(&[mounting(&existing)]), existing], &[own])
    }
}

fn values_that_go_missing(it: &Place<'_>) -> Story {
    let persistence = json!({"data": {"values.yaml": json!({"objects": [it.claim("data")]}).to_string()}});
    let from = json!({"spec": {"valuesFrom": [{"kind": "ConfigMap", "name": "values", "optional": true}]}});
    let db = merged(it.release(&[], from), &json!({"spec": {"values": {"objects": null}}}));
    story(
        &[merged(object("v1", "ConfigMap", &it.ns, "values"), &persistence), db.clone()],
        &[db],
        &[it.claim("data")],
    )
}

fn a_renamed_database(it: &Place<'_>) -> Story {
    let [old, new] =
        ["pg", "postgres"].map(|name| [object("postgresql.cnpg.io/v1", "Cluster", &it.ns, name)]);
    story(&[it.db(&old)], &[it.db(&new)], &old)
}

fn a_renamed_stateful_set(it: &Place<'_>) -> Story {
    let [old, new] = ["old", "new"].map(|name| [it.db(&stateful_set(&it.ns, name, "Delete"))]);
    story(&old, &new, &[it.claim("data-old-0")])
}

fn a_dropped_crd(it: &Place<'_>) -> Story {
    let group = format!("{}.example.com", it.ns);
    let (crd, thing) = (crd_of(&group, "Thing"), object(&format!("{group}/v1"), "Thing", &it.ns, "orders"));
    let with = |operator: Value| {
        let mut commit = it.child_with(json!({}), from_ref(&thing));
        commit.root.push(operator);
        commit
    };
    // Output with no CRD at all may come from a renderer that skips them.
    let other = crd_of(&group, "Other");
    Story {
        before: with(it.db(&[crd.clone(), other.clone()])),
        after: with(it.db(&[other])),
        ..story(&[], &[], &[crd])
    }
}

fn a_dropped_child(it: &Place<'_>) -> Story {
    let umbrella = |objects: &[Value]| [it.release(objects, json!({"metadata": {"name": "umbrella"}}))];
    story(&umbrella(&[it.db(&[it.claim("data")])]), &umbrella(&[]), &[it.claim("data")])
}

fn with_a_hook(it: &Place<'_>, version: u8) -> Value {
    let objects = [mounting(&it.claim("data")), hooked(&it.claim("data"), "pre-install,pre-upgrade")];
    it.release(&objects, json!({"spec": {"values": {"version": version}}}))
}

fn a_claim_that_is_a_hook(it: &Place<'_>) -> Story {
    story(&[with_a_hook(it, 1)], &[with_a_hook(it, 2)], &[it.claim("data")])
}

fn a_new_release_name(it: &Place<'_>) -> Story {
    let (data, chart) = ([it.claim("data")], it.rig.chart_in("renamed"));
    let renamed = merged(chart.clone(), &json!({"spec": {"releaseName": "other"}}));
    story(&[it.release(&data, chart)], &[it.release(&data, renamed)], &data)
}

fn a_renamed_chart(it: &Place<'_>) -> Story {
    let source = |folder: &str| {
        let spec = json!({"spec": {"interval": "1h", "sourceRef": {"namespace": null}}});
        let spec = merged(it.rig.chart_in(folder)["spec"]["chart"].take(), &spec);
        merged(object("source.toolkit.fluxcd.io/v1", "HelmChart", "flux-system", &it.ns), &spec)
    };
    let data = [it.claim("data")];
    let db = it.release(
        &data,
        json!({"metadata": it.rig.chart_in("chart")["metadata"], "spec": {"chartRef": {"name": it.ns}}}),
    );
    story(&[source("chart"), db.clone()], &[source("renamed"), db], &data)
}

fn a_second_release_of_the_same_name(it: &Place<'_>) -> Story {
    let db = it.db(&[it.claim("data")]);
    let other = it.release(&[], json!({"metadata": {"name": "other"}, "spec": {"releaseName": "db"}}));
    story(from_ref(&db), &[db.clone(), other], &[it.claim("data")])
}

fn a_pruned_release(it: &Place<'_>) -> Story {
    story(&[it.db(&[it.claim("data")])], &[], &[it.claim("data")])
}

fn a_plain_claim(it: &Place<'_>) -> Story {
    story(&[it.claim("data")], &[], &[it.claim("data")])
}

fn a_plain_stateful_set(it: &Place<'_>) -> Story {
    story(&stateful_set(&it.ns, "db", "Delete"), &[], &[it.claim("data-db-0")])
}

fn a_namespace(it: &Place<'_>) -> Story {
    let name = format!("{}-team", it.ns);
    let namespace =
        merged(object("v1", "Namespace", "", &name), &json!({"metadata": {"labels": it.rig.labels()}}));
    let data = annotated(&claim(&name, "data"), json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"}));
    story(&[namespace.clone(), data.clone()], &[], &[namespace, data])
}

fn a_forced_claim(it: &Place<'_>) -> Story {
    let changed = merged(it.claim("data"), &json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    let [before, after] =
        [it.claim("data"), changed].map(|data| it.child_with(json!({"force": true}), &[data]));
    Story { before, after, ..story(&[], &[], &[it.claim("data")]) }
}

fn a_scale_down(it: &Place<'_>) -> Story {
    let [set, account] = stateful_set(&it.ns, "db", "Retain");
    let scaled = |replicas: u8| {
        let spec = json!({"spec": {"replicas": replicas, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}});
        [merged(set.clone(), &spec), account.clone()]
    };
    story(&scaled(1), &scaled(0), &[it.claim("data-db-0")])
}

fn a_change_in_a_child(it: &Place<'_>) -> Story {
    let [before, after] =
        [&[it.db(&[it.claim("data")])][..], &[]].map(|objects| it.child_with(json!({}), objects));
    Story { before, after, ..story(&[], &[], &[it.claim("data")]) }
}

fn a_removed_child(it: &Place<'_>) -> Story {
    Story {
        before: it.child_with(json!({}), &[it.db(&[it.claim("data")])]),
        ..story(&[], &[], &[it.claim("data")])
    }
}

fn a_claim_that_moves(it: &Place<'_>) -> Story {
    let (mut before, data) = (it.child_with(json!({}), &[]), [it.claim("data")]);
    before.root.extend(data.clone());
    Story { before, after: it.child_with(json!({}), &data), ..story(&[], &[], &data) }
}

fn a_generated_password(it: &Place<'_>) -> Story {
    let ([mut set, account], password) =
        (stateful_set(&it.ns, "db", "Retain"), object("v1", "Secret", &it.ns, "password"));
    set["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "password"}}]);
    Story {
        kept: vec![it.claim("data-db-0")],
        ..story(&[it.db(&[set, account, password.clone()])], &[], &[password])
    }
}

fn new_values(it: &Place<'_>) -> Story {
    let [data, other] = [it.claim("data"), object("v1", "ConfigMap", &it.ns, "other")];
    safe(&[it.db(&[data.clone(), other])], &[it.db(&[data.clone(), it.claim("more")])], data)
}

fn a_stateless_release(it: &Place<'_>) -> Story {
    let data = it.claim("data");
    safe(&[it.db(&[mounting(&data)]), data.clone()], from_ref(&data), data.clone())
}

fn a_claim_that_says_keep(it: &Place<'_>) -> Story {
    let data = annotated(&it.claim("data"), json!({"helm.sh/resource-policy": "keep"}));
    safe(&[it.db(from_ref(&data))], &[it.db(&[])], data.clone())
}

fn a_claim_that_leaves_its_chart(it: &Place<'_>) -> Story {
    let in_git = annotated(&it.claim("data"), json!({"helm.sh/resource-policy": "keep"}));
    let with = |db: Value| {
        let mut commit = it.child_with(json!({}), from_ref(&in_git));
        commit.root.push(db);
        commit
    };
    Story {
        before: with(it.db(&[it.claim("data")])),
        after: with(it.db(&[])),
        ..safe(&[], &[], it.claim("data"))
    }
}

fn a_retained_stateful_set(it: &Place<'_>) -> Story {
    safe(&[it.db(&stateful_set(&it.ns, "db", "Retain"))], &[], it.claim("data-db-0"))
}

fn a_claim_that_is_exempt(it: &Place<'_>) -> Story {
    safe(
        &[annotated(&it.claim("data"), json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"}))],
        &[],
        it.claim("data"),
    )
}

fn an_orphan_with_a_successor(it: &Place<'_>) -> Story {
    let (data, orphan) =
        ([it.claim("data")], suspension(json!({DELETION_POLICY: "orphan", SUSPENDED_BY: "git"})));
    let successor = it.release(&data, json!({"metadata": {"name": "new"}, "spec": {"releaseName": "db"}}));
    safe(&[it.release(&data, orphan)], &[successor], it.claim("data"))
}

fn a_child_that_does_not_prune(it: &Place<'_>) -> Story {
    Story {
        before: it.child_with(json!({"prune": false}), &[it.claim("data")]),
        ..safe(&[], &[], it.claim("data"))
    }
}

fn a_forced_claim_that_stays(it: &Place<'_>) -> Story {
    let touched = annotated(&it.claim("data"), json!({"touched": "yes"}));
    let [before, after] =
        [it.claim("data"), touched].map(|data| it.child_with(json!({"force": true}), &[data]));
    Story { before, after, ..safe(&[], &[], it.claim("data")) }
}

fn a_hook_with_no_upgrade(it: &Place<'_>) -> Story {
    safe(&[with_a_hook(it, 1)], &[with_a_hook(it, 1), it.claim("other")], it.claim("data"))
}
