//! A preview equals what the deletion then does, object for object. RIG_CHARTS adds a folder of other charts.

use std::collections::BTreeSet;

use rig::tools;

use crate::cli::{assert_one_error, limited};
use crate::support::*;

/// Every object in the cluster, but for Flux's and Helm's own and what controllers keep making, such as volumes.
async fn everything(rig: &Rig) -> Result<BTreeSet<String>> {
    let derived = "^(events|apiservices|ipaddresses|endpoint|componentstatuses|leases|helmcharts|pods$|controllerrevisions)";
    let kinds = format!("kubectl api-resources --verbs=list -o name | grep -vE '{derived}' | paste -sd,");
    let columns = "K:.kind,NS:.metadata.namespace,N:.metadata.name,D:.metadata.deletionTimestamp";
    let table =
        run(rig, &format!("kubectl get $({kinds}) -A --no-headers -o custom-columns={columns}")).await?;
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let is_made = |name: &str| name.starts_with("sh.helm.release.") || name.starts_with("pvc-");
    let staying = rows.filter(|row| row.len() == 4 && row[3] == "<none>" && !is_made(row[2]));
    Ok(staying.map(|row| format!("{} {}/{}", row[0], row[1].replace("<none>", ""), row[2])).collect())
}

/// Installs, lets `prepare` add to it, previews, deletes, and compares. Returns the preview.
async fn compare(
    rig: &Rig,
    name: &str,
    patch: Value,
    prepare: impl AsyncFn(&Release) -> Result<()>,
) -> Result<Value> {
    let before = everything(rig).await?;
    let release = rig.install_with(name, patch).await?;
    prepare(&release).await?;
    let output = rig.cli(&format!("preview {name} -o json")).await?;
    let preview = output.json()?;
    let all = |list: &str| -> BTreeSet<String> {
        let entries =
            items(&preview["releases"]).iter().chain([&preview["objects"]]).flat_map(|it| listed(&it[list]));
        entries.filter(|id| !id.starts_with("Pod ") && !id.starts_with("ControllerRevision ")).collect()
    };
    assert_eq!(output.code, i32::from(!all("destroys").is_empty()), "{output:?}");
    let mut installed = &everything(rig).await? - &before;
    installed.remove(&format!("HelmRelease {}/{name}", rig.namespace));
    let (deleted, left) = (&all("destroys") | &all("removes"), all("leaves"));
    // What a CRD or a Namespace takes is counted, and not listed.
    installed.retain(|id| !id.ends_with("/counted"));
    assert_eq!(installed, &deleted | &left, "{name}: every object is in a list");
    assert_eq!(&deleted & &left, BTreeSet::new(), "{name}: no object is in two lists");

    release.delete().await?;
    release.gone().await?;
    wait_until(&format!("only what the preview of {name} leaves to be left"), async || {
        let remaining = &everything(rig).await? - &before;
        anyhow::ensure!(remaining == left, "{:?} differ", remaining.symmetric_difference(&left));
        Ok(true)
    })
    .await?;
    println!(
        "{name}: {} destroyed, {} removed, {} left",
        all("destroys").len(),
        all("removes").len(),
        left.len()
    );
    Ok(preview["releases"][0].clone())
}

fn entry<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|entry| text(&entry["name"]).starts_with(name)).unwrap_or(&Value::Null)
}

async fn claim_is_owned(rig: &Rig, name: &str) -> Result<()> {
    let path = path_of(&claim(&rig.namespace, name));
    wait_until("the claim's owner", async || {
        Ok(rig.api.read(&path).await?["metadata"]["ownerReferences"].is_array())
    })
    .await
}

#[test]
fn the_preview_equals_the_deletion() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (here, inner) = (rig.namespace.as_str(), own_namespace(rig, "-inner"));
        let inside = text(&inner["metadata"]["name"]);
        let keep = |object: Value| annotated(&object, json!({"helm.sh/resource-policy": "keep"}));
        let hook = |name: &str, policy: &str| {
            let marks = json!({"helm.sh/hook": "post-install", "helm.sh/hook-delete-policy": policy});
            annotated(&object("v1", "ConfigMap", here, name), marks)
        };
        let volume = json!({"spec": {
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/none"},
            "persistentVolumeReclaimPolicy": "Retain",
        }});
        let mut objects = vec![
            merged(object("v1", "PersistentVolume", "", "disk"), &volume),
            merged(claim(here, "bound"), &json!({"spec": {"volumeName": "disk", "storageClassName": ""}})),
            keep(claim(here, "kept")),
            keep(object("v1", "Secret", here, "kept")),
            inner.clone(),
            keep(claim(inside, "overtaken")),
            thing_crd(rig),
            object("cluster.x-k8s.io/v1beta2", "Cluster", here, "tenant"),
            hook("hook-stays", "before-hook-creation"),
            hook("hook-goes", "hook-succeeded"),
            rig.manifest("child", json!({})),
        ];
        objects.extend(
            [stateful_set(here, "scratch", "Delete"), stateful_set(here, "store", "Retain")].concat(),
        );
        let preview = compare(rig, "all", with_objects(json!(objects)), async |_| {
            rig.find(&rig.manifest("child", json!({}))).await?.ready().await?;
            appears(rig, &claim(here, "data-store-0")).await?;
            claim_is_owned(rig, "data-scratch-0").await?;
            rig.api.apply(&object("v1", "ConfigMap", inside, "counted")).await?;
            let thing = object(&format!("{here}.example.com/v1"), "Thing", here, "counted");
            wait_for("the CRD", async || rig.api.apply(&thing).await.map(Some)).await.map(drop)
        })
        .await?;
        let (destroys, bound) = (&preview["destroys"], entry(&preview["removes"], "bound"));
        assert_eq!(items(destroys).len(), 6, "{destroys}");
        // Neither that claim nor its volume takes the disk with it.
        assert_eq!(json!([bound["size"], bound["reclaimPolicy"]]), json!(["1Gi", "Retain"]));
        assert_eq!(entry(&preview["removes"], "disk")["kind"], "PersistentVolume");
        assert_eq!(
            json!([entry(destroys, "things.")["takes"], entry(destroys, inside)["takes"]]),
            json!([1, 2])
        );

        let orphaning = json!({"spec": {"uninstall": {"deletionPropagation": "orphan"}}});
        let patch =
            all([stateless(), orphaning, with_objects(json!(stateful_set(here, "spared", "Delete")))]);
        let preview =
            compare(rig, "orphaning", patch, async |_| claim_is_owned(rig, "data-spared-0").await).await?;
        assert_eq!(entry(&preview["leaves"], "spared-0")["kind"], "Pod");
        rig.api.read(&path_of(&object("v1", "Pod", here, "spared-0"))).await?;

        let patch = with_objects(json!([object("v1", "ConfigMap", here, "a")]));
        let preview = compare(rig, "failed", patch, fail_an_upgrade).await?;
        assert_has(&entry(&preview["leaves"], "a")["reason"], "failed upgrade");
        compare(rig, "orphan", json!({}), Release::orphan).await?;

        // Only the real Flux's inventory has a sub-chart's crds/.
        if rig.chart_in("operator")["metadata"]["labels"][flux::LABEL] != flux::REAL {
            let folder = tools::fixtures().join("operator/charts/store/crds");
            run(rig, &format!("kubectl create -f '{}'", folder.display())).await?;
        }
        let preview = compare(rig, "operator", rig.chart_in("operator"), async |_| Ok(())).await?;
        assert_eq!((items(&preview["destroys"]).len(), items(&preview["removes"]).len()), (1, 2));

        for chart in tools::named_by("RIG_CHARTS")?.map(std::fs::read_dir).transpose()?.into_iter().flatten()
        {
            let name = chart?.file_name().to_string_lossy().into_owned();
            let mut patch = rig.chart_in(&format!("public/{name}"));
            patch["spec"]["values"] = Value::Null;
            let settled = async |_: &Release| {
                let sets = format!(
                    "kubectl -n {here} get statefulsets -o jsonpath='{{.items[*].status.observedGeneration}}:{{.items[*].metadata.generation}}'"
                );
                wait_until("StatefulSets' claims", async || {
                    Ok(run(rig, &sets).await?.split_once(':').is_some_and(|(a, b)| a == b))
                })
                .await
            };
            compare(rig, &name, patch, settled).await?;
        }
        Ok(())
    })
}

#[test]
fn it_names_dependents_and_refusals_and_only_reads() -> Result<()> {
    scenario(async |rig| {
        rig.install_with("db", annotated(&json!({}), json!({DELETION_POLICY: "confirm"}))).await?;
        let web = json!({"metadata": {"labels": {"tier": "web"}}, "spec": {"dependsOn": [{"name": "db"}]}});
        rig.install_with("web", all([stateless(), web])).await?;
        let reader = limited(
            rig,
            "reader",
            json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]),
        )
        .await?;
        let output = rig.cli(&format!("preview --all --kubeconfig {reader}")).await?;
        assert_eq!(output.code, 1, "{output:?}");
        for part in [
            &format!("Needed by: {}/web", rig.namespace),
            "The guard's objection: it has the deletion policy confirm",
            "1Gi",
        ] {
            assert_has(&output.stdout, part);
        }
        assert_has(rig.cli("preview -l tier=web -o markdown").await?.ok()?, "**This destroys no data.");
        assert_one_error(rig.cli("preview none").await?, "there is no HelmRelease");
        assert_one_error(
            rig.shell("helmrelease-guard preview --all -n no-such").await?,
            "there is no namespace",
        );
        Ok(())
    })
}

#[test]
fn what_it_cannot_read_is_unknown_and_never_safe() -> Result<()> {
    scenario(async |rig| {
        let junk = rig.seed("junk", json!({})).await?;
        rig.api
            .patch(&path_of(&junk.records().await?[0]), json!({"data": {"release": "anVuaw=="}}))
            .await?
            .ok()?;
        rig.seed("remote", json!({"spec": {"kubeConfig": {"secretRef": {"name": "tenant"}}}})).await?;
        rig.seed("plain", json!({})).await?;
        let rules = json!([{"apiGroups": [GROUP], "resources": ["helmreleases"], "verbs": ["get", "list"]}]);
        let no_secrets = format!("plain --kubeconfig {}", limited(rig, "tenant", rules).await?);
        for (arguments, cause) in
            [("junk", "not a Helm release"), ("remote", "another cluster"), (&no_secrets, "forbidden")]
        {
            let output = rig.cli(&format!("preview {arguments} -o json")).await?;
            assert_eq!(output.code, 2, "{output:?}");
            assert_has(&output.json()?["releases"][0]["unknown"], cause);
        }
        Ok(())
    })
}
