use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use super::*;

fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{rest}\n")
}

fn revision(mut stored: Value) -> Rendered {
    (stored["namespace"], stored["info"]) = (json!("apps"), json!({}));
    serde_json::from_value(stored).unwrap()
}

#[test]
fn each_object_falls_in_its_list() {
    let set = |name: &str, when: &str| {
        let spec = format!(
            "spec: {{volumeClaimTemplates: [{{metadata: {{name: data}}}}], persistentVolumeClaimRetentionPolicy: {{whenDeleted: {when}}}}}"
        );
        object("apps/v1", "StatefulSet", name, &spec)
    };
    let crd = |name: &str| object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, "");
    let manifest = [
        object("v1", "PersistentVolumeClaim", "a", ""),
        object("v1", "PersistentVolumeClaim", "b", "  namespace: other"),
        object("v1", "PersistentVolumeClaim", "kept", "  annotations: {helm.sh/resource-policy: anything}"),
        object("example.com/v1", "Database", "listed", ""),
        object("other.com/v1", "Database", "unlisted", ""),
        crd("templated"),
        set("scratch", "Delete"),
        set("db", "Retain"),
    ];
    let hook = |name: &str, policies: Value| json!({"manifest": object("batch/v1", "Job", name, ""), "delete_policies": policies});
    let newest = revision(json!({
        "manifest": manifest.concat(),
        "hooks": [hook("stays", Value::Null), hook("goes", json!(["hook-succeeded"]))],
        "chart": {"files": [{"name": "crds/a.yaml", "data": STANDARD.encode(crd("folder"))}]},
    }));
    let earlier =
        revision(json!({"manifest": manifest[0].clone() + &object("v1", "ConfigMap", "dropped", "")}));

    let contents = |orphans_dependents: bool| {
        let rules = Rules { data_kinds: vec!["Database.example.com".to_owned()], orphans_dependents };
        let (mut contents, mut allowance) = (Contents::default(), Allowance::default());
        contents.add(&newest, Rank::NEWEST, &rules, &mut allowance).unwrap();
        contents
            .add(&earlier, Rank { is_newest: false, deployed: Some(1), failed: None }, &rules, &mut allowance)
            .unwrap();
        contents
    };
    let all = contents(false);
    let fates: Vec<_> = all.items.iter().map(|it| (it.object.to_string(), it.is_data, it.spared)).collect();
    let expected = [
        ("PersistentVolumeClaim apps/a", true, None),
        ("PersistentVolumeClaim other/b", true, None),
        ("PersistentVolumeClaim apps/kept", true, Some(Spared::OtherResourcePolicy)),
        ("Database apps/listed", true, None),
        ("Database apps/unlisted", false, None),
        ("CustomResourceDefinition templated", true, None),
        ("StatefulSet apps/scratch", false, None),
        ("PersistentVolumeClaim apps/data-scratch-", true, None),
        ("StatefulSet apps/db", false, None),
        ("PersistentVolumeClaim apps/data-db-", true, Some(Spared::Retained)),
        ("Job apps/stays", false, Some(Spared::Hook)),
        ("CustomResourceDefinition folder", true, Some(Spared::CrdFolder)),
        ("ConfigMap apps/dropped", false, Some(Spared::Stranded)),
    ];
    assert_eq!(fates, expected.map(|(name, is_data, spared)| (name.to_owned(), is_data, spared)));
    assert_eq!([all.destroys().count(), contents(true).destroys().count()], [5, 4]);
}

#[test]
fn a_claim_is_locked_when_it_stays_and_its_workloads_secret_goes() {
    let mount = "volumes: [{persistentVolumeClaim: {claimName: data}}]";
    let locked = |pod: &str, others: &[String]| {
        let workload =
            object("apps/v1", "Deployment", "db", &format!("spec: {{template: {{spec: {{{pod}}}}}}}"));
        let (mut contents, rules) =
            (Contents::default(), Rules::of(&Release::default(), &Settings::default()));
        let revision = revision(json!({"manifest": workload + &others.concat()}));
        contents.add(&revision, Rank::NEWEST, &rules, &mut Allowance::default()).unwrap();
        contents.locked.len()
    };
    let secret = |rest: &str| object("v1", "Secret", "password", rest);
    for pod in [
        format!("{mount}, containers: [{{env: [{{valueFrom: {{secretKeyRef: {{name: password}}}}}}]}}]"),
        format!("{mount}, initContainers: [{{envFrom: [{{secretRef: {{name: password}}}}]}}]"),
        mount.replace(']', ", {secret: {secretName: password}}]"),
        mount.replace(']', ", {projected: {sources: [{secret: {name: password}}]}}]"),
    ] {
        assert_eq!(locked(&pod, &[secret("")]), 1, "{pod}");
        assert_eq!(locked(&pod, &[]), 0);
        assert_eq!(locked(&pod, &[secret("  annotations: {helm.sh/resource-policy: keep}")]), 0);
        assert_eq!(locked(&pod, &[secret(""), object("v1", "PersistentVolumeClaim", "data", "")]), 0);
    }
    assert_eq!(locked(mount, &[secret("")]), 0);
}
