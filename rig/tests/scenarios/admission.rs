//! What admission says when it cannot know enough, and to writes that are not well formed.

use rig::api::{Reply, collection};
use rig::cluster::install_crds;

use crate::policy::policy_alone;
use crate::support::*;

const FLUX: &str = "system:serviceaccount:flux-system:kustomize-controller";

#[test]
fn a_pause_through_another_tool_needs_a_choice_before_a_deletion() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(policy_alone()).await?;
        let (kept, meant) = tokio::try_join!(rig.install("kept"), rig.install("meant"))?;
        let volume = volume_of(&kept).await?;
        for (release, key, choice) in
            [(&meant, DEFAULT_OWNER_ANNOTATIONS[0], 0), (&kept, DEFAULT_OWNER_ANNOTATIONS[1], 1)]
        {
            release.change(suspension(json!({key: "ann"}))).await?;
            let denial = rig.api.delete(&release.path).await?.refused()?;
            assert_has(&denial, "was suspended through another tool");
            run(rig, commands(&denial)[choice]).await?;
            release.delete().await?;
        }
        assert_kept(&kept, &volume).await?;
        meant.uninstalled().await
    })
}

#[test]
fn a_release_with_a_successor_is_offered_only_the_orphan() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(policy_alone()).await?;
        let old = rig.install("old").await?;
        let volume = volume_of(&old).await?;
        let marks = json!({HOLDS: "1 PersistentVolumeClaim", BLOCKED_BY: "apps/new", SUCCESSOR: "apps/new"});
        old.change(annotated(&json!({}), marks)).await?;

        let rename = json!({"spec": {"releaseName": "other"}});
        let (flux, mut denials) = (rig.api.as_user(FLUX), Vec::new());
        for api in [&rig.api, &flux] {
            denials.push(api.delete(&old.path).await?.refused()?);
            denials.push(api.patch(&old.path, rename.clone()).await?.refused()?);
        }
        for denial in &denials {
            assert_has(
                denial,
                "apps/new has taken over its Helm release or its data. Flux uninstalls by name",
            );
            assert_eq!(denial.matches("uninstall").count(), 1, "{denial}");
        }
        assert_eq!(advised(&denials[2]), [(DELETION_POLICY, "orphan"), (SUSPENDED_BY, "git")]);
        run(rig, commands(&denials[0])[0]).await?;
        old.delete().await?;
        assert_kept(&old, &volume).await
    })
}

/// No sidecar is started, so nothing is fenced or marked.
#[test]
fn with_protection_an_unfenced_suspended_deletion_waits_and_both_ways_out_work() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({"protection": {"enabled": true}})).await?;
        let (kept, meant) = tokio::try_join!(rig.install("kept"), rig.install("meant"))?;
        let volume = volume_of(&kept).await?;
        for (release, way_out) in [(&kept, 0), (&meant, 1)] {
            release.suspend_as("ann").await?;
            release.delete().await?;
            // Flux has tried to drop its finalizer, and gone on to its last write.
            release.handled().await?;
            assert!(release.is_suspended().await?, "it was lifted");
            assert_eq!(release.leftovers().await?, EVERYTHING);
            let denial = release.patch(json!({"metadata": {"finalizers": null}})).await?.refused()?;
            run(rig, commands(&denial)[way_out]).await?;
        }
        assert_kept(&kept, &volume).await?;
        meant.uninstalled().await
    })
}

#[test]
fn the_refusal_of_an_ownerless_pause_warns_of_data_only_where_that_would_go() -> Result<()> {
    scenario(async |rig| {
        let always = json!({"policy": {"settings": {"requireDeletionPolicy": "always"}}});
        for (index, (values, warns)) in [
            (policy_alone(), true),
            (merged(policy_alone(), &always), false),
            (json!({"protection": {"enabled": true}}), false),
        ]
        .into_iter()
        .enumerate()
        {
            let labels = json!({"case": index.to_string()});
            let _guard = rig
                .guard(merged(values, &json!({"policy": {"objectSelector": {"matchLabels": labels}}})))
                .await?;
            let manifest =
                rig.manifest("db", all([suspension(json!({})), json!({"metadata": {"labels": labels}})]));
            let denial = rig.api.create(&manifest).await?.refused()?;
            assert_has(&denial, "without an owner");
            assert_eq!(denial.contains("uninstalls it, data included"), warns, "{denial}");
        }
        Ok(())
    })
}

#[test]
fn with_no_sidecar_a_chart_that_deletes_its_own_storage_namespace_is_not_held() -> Result<()> {
    scenario(async |rig| {
        let hold = json!({"namespaceHold": {"enabled": true, "releaseNamespaces": [rig.namespace]}});
        let _guard = rig.guard(merged(policy_alone(), &hold)).await?;
        let store = own_namespace(rig, "-store");
        // Helm stores the revision before it applies anything, so the Namespace is there first, and adopted.
        rig.api.apply(&store).await?;
        let stored_there = json!({"spec": {"storageNamespace": store["metadata"]["name"]}});
        let patch = all([stateless(), with_objects(json!([store])), stored_there, uninstall_timeout("1h")]);
        let release = rig.install_with("db", patch).await?;
        release.delete().await?;
        disappears(rig, &store).await?;
        release.uninstalled().await
    })
}

/// The fields of the spec that the chart's conditions read, each with a value that Flux's schema accepts.
fn typed_spec() -> Value {
    json!({
        "suspend": false, "releaseName": "db", "targetNamespace": "a", "storageNamespace": "a",
        "chart": {"spec": {"chart": "app", "sourceRef": {"kind": "HelmRepository"}}},
        "upgrade": {"chartNameChangeStrategy": "Reinstall"},
    })
}

fn schema_of(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let properties: Value = members.iter().map(|(key, inner)| (key, schema_of(inner))).collect();
            json!({"type": "object", "properties": properties})
        }
        Value::Bool(_) => json!({"type": "boolean"}),
        _ => json!({"type": "string"}),
    }
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let members = value.as_object().into_iter().flatten();
    members.flat_map(|(key, inner)| pointers(inner, &format!("{at}/{key}"))).chain([at.to_owned()]).collect()
}

/// Each write goes to twin releases, of which the guard covers one.
#[test]
fn a_null_or_a_wrong_type_gets_the_api_servers_own_answer() -> Result<()> {
    isolated(Cluster::bare(), async |rig| {
        install_crds(&rig.cluster.plane, false).await?;
        let mut crd = rig.api.read(HELMRELEASE_CRD).await?;
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            schema_of(&typed_spec());
        rig.api.send("PUT", HELMRELEASE_CRD, JSON, &crd).await?.ok()?;
        let manifest = |namespace: &str, name: &str| {
            let metadata = json!({"annotations": {SUSPENDED_BY: "ann", DELETION_POLICY: "confirm"}, "finalizers": [SLOW]});
            let body = json!({"metadata": metadata, "spec": typed_spec()});
            merged(object("helm.toolkit.fluxcd.io/v2", KIND, namespace, name), &body)
        };
        let send = async |verb: &str, manifest: &Value| {
            let (method, path) = match verb {
                JSON => (
                    "POST",
                    collection(text(&manifest["apiVersion"]), KIND, text(&manifest["metadata"]["namespace"])),
                ),
                _ => ("PATCH", path_of(manifest)),
            };
            let force = if verb == APPLY { "&force=true" } else { "" };
            rig.api.send(method, &format!("{path}?dryRun=All&fieldManager=git{force}"), verb, manifest).await
        };
        let untyped = merged(manifest("default", "new"), &json!({"spec": {"suspend": 1}}));
        wait_until("the schema", async || Ok(send(JSON, &untyped).await?.code == 422)).await?;
        for namespace in [&rig.namespace, "default"] {
            for (name, suspend) in [("live", false), ("paused", true)] {
                let release =
                    Release::create(&rig.api, suspended(&manifest(namespace, name), suspend)).await?;
                let history = json!([{"name": "db", "namespace": "a", "chartName": "app"}]);
                release.patch_status(json!({"storageNamespace": "a", "history": history})).await?;
            }
        }
        let _guard = rig.guard(policy_alone()).await?;

        let both = async |verb: &str, name: &str, pointer: &str, value: &Value| {
            let to = async |namespace: &str| {
                let mut manifest = manifest(namespace, name);
                *manifest.pointer_mut(pointer).context("no such field")? = value.clone();
                send(verb, &manifest).await
            };
            Ok::<(Reply, Reply), anyhow::Error>(tokio::try_join!(to(&rig.namespace), to("default"))?)
        };
        let mut ownerless = annotated(&manifest(&rig.namespace, "new"), Value::Null);
        ownerless["spec"]["suspend"] = Value::Null;
        assert_has(send(APPLY, &ownerless).await?.refused()?, "spec.suspend in body must be of type boolean");

        let (annotation, mut nulls) = ("/metadata/annotations/helmrelease-guard.io~1", Vec::new());
        for pointer in pointers(&typed_spec(), "/spec") {
            for (verb, name) in [(JSON, "new"), (MERGE, "live"), (MERGE, "paused")] {
                let (guarded, plain) = both(verb, name, &pointer, &json!(7)).await?;
                assert_eq!((guarded.code, guarded.message()), (422, plain.message()), "{name}: {pointer}");
                assert_has(guarded.message(), &pointer[1..].replace('/', "."));
            }
            nulls.push(pointer);
        }
        nulls.extend(["/metadata/annotations", "/metadata/finalizers"].map(String::from));
        nulls.extend(["suspended-by", "deletion-policy"].map(|key| format!("{annotation}{key}")));
        for pointer in nulls {
            for name in ["new", "live", "paused"] {
                let (guarded, plain) = both(APPLY, name, &pointer, &Value::Null).await?;
                // To the rules a null is an absent field, and without one of these the release is another one.
                let is_rename =
                    ["/spec", "/spec/releaseName", "/spec/targetNamespace", "/spec/storageNamespace"];
                if guarded.code == 403 && is_rename.contains(&pointer.as_str()) {
                    assert_has(guarded.message(), "This edit makes Flux uninstall");
                } else {
                    assert_eq!(
                        (guarded.code, guarded.message()),
                        (plain.code, plain.message()),
                        "{name}: {pointer}"
                    );
                }
            }
        }
        Ok(())
    })
}
