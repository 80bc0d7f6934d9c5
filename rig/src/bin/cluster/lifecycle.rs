//! Installing and removing by the manual, and upgrading from the last release by the changelog.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use helmrelease::keys;
use rig::api::{condition, items, merged, path_of, text, yaml_documents};
use rig::process::scratch;
use rig::release::has_finalizer;
use rig::tools::block_after;
use rig::wait::{PATIENCE, wait_up_to};
use serde_json::{Value, json};

use crate::site::{LONG, Site, annotated, release, step};
use crate::{database, watchdog};

const RELEASED: &str = ".tools/released";

/// What a folder like deploy/ holds.
pub struct Platform {
    kubewarden: Vec<Value>,
    repository: Value,
    pub guard: Value,
}

impl Platform {
    pub async fn current(site: &Site) -> Result<Self> {
        let mut platform = Self::read(site, ".").await?;
        let plain_http =
            json!({"spec": {"values": {"policy": {"server": {"insecureSources": [site.registry]}}}}});
        platform.guard = merged(platform.guard, &plain_http);
        Ok(platform)
    }

    /// As written, with what the manual adds for a registry without TLS.
    async fn read(site: &Site, checkout: &str) -> Result<Self> {
        let (folder, copy) = (scratch("platform"), block_after("docs/install.md", "## Through Flux")?);
        std::fs::create_dir(&folder)?;
        site.run(&format!("cd {checkout}; FLUX_FOLDER='{}'\n{copy}", folder.display())).await?;
        let read = |name: &str| yaml_documents(&std::fs::read_to_string(folder.join(name))?);
        let adapt = |object: Value| match (text(&object["kind"]), text(&object["metadata"]["name"])) {
            ("HelmRepository", "kubewarden") if site.mirror.is_some() => {
                let url = format!("oci://{}/kubewarden", site.registry);
                merged(object, &json!({"spec": {"type": "oci", "url": url, "insecure": true}}))
            }
            ("HelmRepository", "helmrelease-guard") => merged(object, &json!({"spec": {"insecure": true}})),
            (_, "kubewarden-defaults") => merged(
                object,
                &json!({"spec": {"values": {"policyServer": {"insecureSources": [site.registry]}}}}),
            ),
            _ => object,
        };
        let mut own = read("helmrelease-guard.yaml")?.into_iter().map(adapt);
        let (repository, guard) = own.next().zip(own.next()).context("no HelmRepository and HelmRelease")?;
        Ok(Self { kubewarden: read("kubewarden.yaml")?.into_iter().map(adapt).collect(), repository, guard })
    }

    /// With this in place of the guard's HelmRelease.
    pub async fn commit(&self, site: &Site, guard: Option<&Value>) -> Result<()> {
        let objects: Vec<Value> =
            self.kubewarden.iter().chain([&self.repository]).chain(guard).cloned().collect();
        site.commit("platform", &objects).await
    }
}

pub async fn install(site: &Site) -> Result<()> {
    step("Installing from deploy/");
    let platform = Platform::current(site).await?;
    // Only the policy refuses to reinstall it, and with `confirm` it does so before any mark.
    let confirm = |word: Value| json!({"metadata": {"annotations": {keys::DELETION_POLICY: word}}});
    site.api.patch(&path_of(&database::manifest()), confirm(json!("confirm"))).await?.ok()?;
    platform.commit(site, Some(&platform.guard)).await?;
    let is_ready_or_fenced =
        |it: &Value| condition(it, "Ready")["status"] == "True" || has_finalizer(it, keys::FENCE);
    let own = site.until(&platform.guard, "to be Ready", is_ready_or_fenced).await?;
    ensure!(!has_finalizer(&own, keys::FENCE), "the sidecar has fenced its own HelmRelease");
    ensure!(watchdog::try_a_reinstall(site).await? == 403, "it is Ready, and does not enforce");
    site.api.patch(&path_of(&database::manifest()), confirm(Value::Null)).await?.ok()?;
    database::is_guarded(site).await?;
    site.check_says(PATIENCE, 0, "Enforcement: enforced").await?;
    let budget = site.run("kubectl -n kubewarden get pdb policy-server-helmrelease-guard -o json").await?;
    let budget: Value = serde_json::from_str(&budget)?;
    ensure!(
        budget["status"]["currentHealthy"] == 2 && budget["status"]["desiredHealthy"] == 1,
        "{}",
        budget["status"]
    );
    let restricted = "pod-security.kubernetes.io/enforce=restricted";
    site.run(&format!("kubectl label namespace helmrelease-guard kubewarden {restricted} --dry-run=server --warnings-as-errors")).await?;
    Ok(())
}

/// Each object but those that come and go by themselves, and the data, which the stories replace.
pub async fn everything(site: &Site) -> Result<BTreeSet<String>> {
    let kinds = "kubectl api-resources --verbs=list,delete -o name | grep -vE '^(events|pods$|replicasets|persistentvolumes|endpoint|ipaddresses)'";
    let all: Value =
        serde_json::from_str(&site.run(&format!("kubectl get -A -o json $({kinds} | paste -sd,)")).await?)?;
    let describe = |it: &Value| {
        let metadata = &it["metadata"];
        let own = ["annotations", "labels"]
            .into_iter()
            .filter_map(|part| metadata[part].as_object())
            .flat_map(|map| map.keys());
        let marks = own.map(String::as_str).chain(items(&metadata["finalizers"]).iter().map(text));
        let marks: Vec<&str> = marks.filter(|key| key.contains("helmrelease-guard.io/")).collect();
        format!(
            "{} {}/{} {}",
            text(&it["kind"]),
            text(&metadata["namespace"]),
            text(&metadata["name"]),
            marks.join(" ")
        )
    };
    Ok(items(&all["items"]).iter().map(describe).collect())
}

/// The manual's first two commits.
pub async fn remove_the_guard(site: &Site) -> Result<()> {
    step("Removing the guard");
    let platform = Platform::current(site).await?;
    remove(site, &platform, &platform.guard).await
}

pub async fn remove(site: &Site, platform: &Platform, guard: &Value) -> Result<()> {
    platform.commit(site, Some(&annotated(guard, keys::DELETION_POLICY, "uninstall"))).await?;
    platform.commit(site, None).await?;
    site.gone(guard).await
}

/// Kubewarden is there already.
pub async fn with_helm_and_by_hand(site: &Site) -> Result<()> {
    step("Installing with Helm");
    let plain_http =
        r#"helm() { command helm "$@" --plain-http --set "policy.server.insecureSources={$REGISTRY}"; }"#;
    let said =
        site.run(&format!("{plain_http}\n{}", block_after("docs/install.md", "## With Helm")?)).await?;
    ensure!(said.contains("Enforcement: enforced"), "{said}");
    database::is_guarded(site).await?;

    step("Removing it without the chart");
    for heading in ["## Without the chart", "To remove the admission rules"] {
        site.run(&block_after("docs/removal.md", heading)?).await?;
    }
    ensure!(watchdog::try_a_reinstall(site).await? == 200, "something still refuses");
    site.run("helm -n helmrelease-guard uninstall helmrelease-guard --wait").await.map(drop)
}

pub async fn remove_the_rest(site: &Site, before: &BTreeSet<String>) -> Result<()> {
    step("Removing Kubewarden, and what the manual lists as left");
    site.commit("platform", &[]).await?;
    site.gone(&release("flux-system", "kubewarden")).await?;
    site.run(&block_after("docs/removal.md", "## What stays")?).await?;
    wait_up_to(PATIENCE, "the cluster to be as it was", async || {
        let now = everything(site).await?;
        let new: Vec<&String> = now.difference(before).collect();
        ensure!(new.is_empty(), "these are left: {new:#?}");
        Ok(Some(()))
    })
    .await?;
    database::has_its_rows(site).await
}

pub async fn upgrade(site: &Site) -> Result<()> {
    step("Installing the last release from its own deploy/");
    let released = Platform::read(site, RELEASED).await?;
    released.commit(site, Some(&released.guard)).await?;
    site.ready(&released.guard).await?;
    let is_refused = async || Ok((watchdog::try_a_reinstall(site).await? == 403).then_some(()));
    wait_up_to(LONG, "the last release to enforce", is_refused).await?;

    step("Upgrading by the changelog");
    let depends_on = json!({"spec": {"dependsOn": released.guard["spec"]["dependsOn"]}});
    let guard = merged(Platform::current(site).await?.guard, &depends_on);
    let steps = async {
        site.run(&block_after("CHANGELOG.md", "Before the upgrade")?).await?;
        released.commit(site, Some(&guard)).await?;
        site.ready(&guard).await?;
        database::is_guarded(site).await?;
        site.run(&block_after("CHANGELOG.md", "Once the upgrade is Ready")?).await?;
        let servers = site
            .run("kubectl get clusteradmissionpolicies -o jsonpath='{.items[*].spec.policyServer}'")
            .await?;
        ensure!(servers == "helmrelease-guard helmrelease-guard", "the policies are on {servers}");
        site.check_says(PATIENCE, 0, "Enforcement: enforced").await.map(drop)
    };
    watchdog::during(site, steps).await?;
    database::has_its_rows(site).await
}
