//! What each approval frees, and what it does not. One that is given while the sidecar is down takes effect afterwards.

use std::slice::from_ref;

use super::*;

const CASES: &[Case] = cases![
    a_releases_uninstall,
    a_reinstall_that_does_not_match,
    a_kustomizations_uninstall,
    a_namespaces_uninstall,
    an_entry_on_each_owner,
    an_entry_for_a_holder,
    one_commit_that_approves_and_removes,
    an_approval_outlasts_its_source,
    an_orphan_ends_an_approval,
    nothing_lifts_a_confirm,
    no_approval_gets_round_a_confirm_through_the_namespace,
    a_stale_entry,
    a_tenant_names_anothers_claim,
    a_crd_waits_for_its_objects,
    an_owner_waits_for_its_claim,
];

#[test]
fn each_frees_what_it_says() -> Result<()> {
    together(CASES)
}

#[test]
fn each_frees_what_it_says_once_the_sidecar_is_back() -> Result<()> {
    with_an_outage(CASES)
}

impl Site<'_> {
    async fn becomes(&self, is_refused: bool, objects: &[&Value]) -> Result<()> {
        for object in objects {
            wait_until(&format!("{} to be refused: {is_refused}", entry(object)), async || {
                Ok(self.is_refused(object).await? == is_refused)
            })
            .await?;
        }
        Ok(())
    }

    async fn stays_refused(&self, objects: &[&Value]) -> Result<()> {
        self.caught_up().await?;
        for object in objects {
            assert!(self.is_refused(object).await?, "{} is free", entry(object));
        }
        Ok(())
    }

    /// The annotation on `approver` frees `freed` and not `others`, until it is withdrawn.
    async fn frees(
        &self,
        approver: &Value,
        [key, value]: [&str; 2],
        freed: &[&Value],
        others: &[&Value],
    ) -> Result<()> {
        self.becomes(true, &[freed, others].concat()).await?;
        self.meanwhile(async {
            self.annotate(approver, json!({key: value})).await?;
            anyhow::ensure!(
                !self.has_outage() || self.is_refused(freed[0]).await?,
                "only the sidecar frees it"
            );
            Ok(())
        })
        .await?;
        self.becomes(false, freed).await?;
        self.stays_refused(others).await?;
        self.annotate(approver, json!({key: null})).await?;
        self.becomes(true, freed).await
    }
}

const UNINSTALL: [&str; 2] = [DELETION_POLICY, "uninstall"];

async fn a_releases_uninstall(site: &Site<'_>) -> Result<()> {
    let (data, left, beside) = (site.claim("data"), site.claim("data-db-0"), site.claim("beside"));
    let db = site.release(
        "db",
        &[stateful_set(&site.ns, "db", "Retain").as_slice(), from_ref(&data)].concat(),
        json!({}),
    );
    site.deploy(&[db.clone(), beside.clone()]).await?;
    site.frees(&db, UNINSTALL, &[&data, &left], &[&beside]).await?;
    assert_eq!(site.marked(&data, "helm.sh/resource-policy", true).await?, "keep");
    Ok(())
}

async fn a_reinstall_that_does_not_match(site: &Site<'_>) -> Result<()> {
    let (data, ns) = (site.claim("data"), &site.ns);
    let db = site.release("db", from_ref(&data), json!({}));
    site.deploy(from_ref(&db)).await?;
    site.data(&data).await?;
    site.meanwhile(site.annotate(
        &db,
        json!({REINSTALL: format!("{ns}/old in {ns}, chart app -> {ns}/db in {ns}, chart app")}),
    ))
    .await?;
    site.stays_refused(&[&data]).await
}

async fn a_kustomizations_uninstall(site: &Site<'_>) -> Result<()> {
    let (data, plain) = (site.claim("data"), site.claim("plain"));
    let exempt = annotated(&site.claim("exempt"), json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"}));
    let db = site.release("db", from_ref(&data), json!({}));
    site.deploy(&[db.clone(), plain.clone(), exempt.clone()]).await?;
    site.frees(&site.git.kustomization, UNINSTALL, &[&plain, &data, &db], &[&exempt]).await
}

async fn a_namespaces_uninstall(site: &Site<'_>) -> Result<()> {
    let (namespace, outside) = (site.namespace("preview"), site.claim("outside"));
    let (data, plain) = (claim(name_of(&namespace), "data"), claim(name_of(&namespace), "plain"));
    let db = site.release("db", from_ref(&data), within(&namespace));
    site.deploy(&[namespace.clone(), db.clone(), plain.clone(), outside.clone()]).await?;
    site.frees(&namespace, UNINSTALL, &[&plain, &data, &db], &[&outside]).await
}

async fn an_entry_on_each_owner(site: &Site<'_>) -> Result<()> {
    let claims = ["a", "b", "c", "unnamed"].map(|name| site.claim(name));
    let db = site.release("db", &claims, json!({}));
    site.deploy(from_ref(&db)).await?;
    site.becomes(true, &claims.each_ref()).await?;
    let (namespace, [a, b, c, unnamed]) = (object("v1", "Namespace", "", &site.ns), &claims);
    site.meanwhile(async {
        site.annotate(&site.git.kustomization, json!({MAY_DESTROY: entry(b)})).await?;
        site.annotate(&namespace, json!({MAY_DESTROY: format!("- {}\r\n", entry(c).to_lowercase())})).await?;
        site.annotate(&db, json!({MAY_DESTROY: entry(a)})).await
    })
    .await?;
    site.becomes(false, &[a, b, c]).await?;
    site.stays_refused(&[unnamed, &db]).await?;
    // With the last of its data, the release is free too.
    site.annotate(&db, json!({MAY_DESTROY: format!("{},{}", entry(a), entry(unnamed))})).await?;
    site.becomes(false, &[&db]).await?;
    site.annotate(&namespace, json!({MAY_DESTROY: null})).await?;
    site.becomes(true, &[c, &db]).await
}

async fn an_entry_for_a_holder(site: &Site<'_>) -> Result<()> {
    let (data, other) = (site.claim("data"), site.claim("other"));
    let child = site.release("db", from_ref(&data), json!({}));
    let umbrella = site.release("umbrella", from_ref(&child), json!({}));
    site.deploy(&[umbrella.clone(), other.clone()]).await?;
    site.frees(
        &site.git.kustomization,
        [MAY_DESTROY, &entry(&umbrella)],
        &[&data, &child, &umbrella],
        &[&other],
    )
    .await
}

async fn one_commit_that_approves_and_removes(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let apps = site.rig.child_git(json!({}), from_ref(&data)).await?;
    site.deploy(from_ref(&apps.kustomization)).await?;
    let disk = site.data(&data).await?;
    site.meanwhile(async {
        apps.refused(&[]).await?;
        site.deploy(&[may_destroy(&apps.kustomization, &[&data])]).await
    })
    .await?;
    apps.ready().await?;
    disk.destroyed().await
}

/// The Kustomization that approved it is gone long before the release is.
async fn an_approval_outlasts_its_source(site: &Site<'_>) -> Result<()> {
    let (data, job) = (site.claim("data"), hook_job(&site.ns, "slow"));
    let db = site.release("db", &[data.clone(), job.clone()], json!({}));
    let apps = site.rig.child_git(json!({}), from_ref(&db)).await?;
    site.deploy(from_ref(&apps.kustomization)).await?;
    let disk = site.data(&data).await?;
    site.becomes(true, &[&db, &apps.kustomization]).await?;
    site.meanwhile(async {
        site.annotate(&site.git.kustomization, json!({DELETION_POLICY: "uninstall"})).await?;
        site.rig.api.delete(&path_of(&site.git.kustomization)).await?.ok()
    })
    .await?;
    disappears(site.rig, &apps.kustomization).await?;
    appears(site.rig, &job).await?;
    site.caught_up().await?;
    complete_job(site.rig, &job).await?;
    disappears(site.rig, &db).await?;
    disk.destroyed().await
}

async fn an_orphan_ends_an_approval(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let db = approved(&site.release("db", from_ref(&data), json!({})));
    site.deploy(from_ref(&db)).await?;
    site.marked(&data, FREED, true).await?;
    let release = site.rig.find(&db).await?;
    wait_until("its summary to be stored", async || {
        let maps = site.rig.api.list(&rig::api::collection("v1", "ConfigMap", &site.guard.namespace)).await?;
        Ok(maps.iter().any(|it| text(&it["data"][&release.uid]).contains("deployed")))
    })
    .await?;
    site.meanwhile(async {
        release.orphan().await?;
        release.delete().await
    })
    .await?;
    release.gone().await?;
    site.becomes(true, &[&data, &object("v1", "Namespace", "", &site.ns)]).await
}

async fn nothing_lifts_a_confirm(site: &Site<'_>) -> Result<()> {
    let confirm = json!({DELETION_POLICY: "confirm"});
    let (data, plain, by_hand) = (
        annotated(&site.claim("data"), confirm.clone()),
        site.claim("plain"),
        annotated(&site.claim("by-hand"), confirm.clone()),
    );
    let (db, web) = (
        approved(&site.release("db", from_ref(&data), json!({}))),
        annotated(&site.release("web", &[site.claim("web")], json!({})), confirm),
    );
    site.rig.api.apply(&by_hand).await?;
    site.deploy(&[db.clone(), web.clone(), plain.clone()]).await?;
    site.frees(
        &site.git.kustomization,
        UNINSTALL,
        &[&plain],
        &[&data, &db, &web, &site.claim("web"), &by_hand],
    )
    .await
}

async fn no_approval_gets_round_a_confirm_through_the_namespace(site: &Site<'_>) -> Result<()> {
    let confirm = json!({DELETION_POLICY: "confirm"});
    let (of_the_release, confirmed, plain) = (
        site.namespace("release"),
        annotated(&site.namespace("confirmed"), confirm.clone()),
        site.claim("plain"),
    );
    let [data, anothers] = [&of_the_release, &confirmed].map(|it| claim(name_of(it), "data"));
    let db = annotated(&site.release("db", from_ref(&data), within(&of_the_release)), confirm);
    site.deploy(&[of_the_release, confirmed, db, plain.clone()]).await?;
    let other = site.rig.git().await?;
    other.commit(from_ref(&anothers)).await?;
    site.frees(&site.git.kustomization, UNINSTALL, &[&plain], &[&data, &anothers]).await
}

/// The garbage collector is not refused, so its owner is, though Flux has not applied that.
async fn an_owner_waits_for_its_claim(site: &Site<'_>) -> Result<()> {
    let (pg, data) = (site.database("by-hand"), site.claim("data"));
    let uid = apply_custom(site.rig, &pg).await?["metadata"]["uid"].take();
    site.deploy(from_ref(&data)).await?;
    site.data(&data).await?;
    let owner = json!({"apiVersion": pg["apiVersion"], "kind": pg["kind"], "name": name_of(&pg), "uid": uid});
    site.rig.api.patch(&path_of(&data), json!({"metadata": {"ownerReferences": [owner]}})).await?.ok()?;
    site.frees(&site.git.kustomization, [MAY_DESTROY, &entry(&data)], &[&data, &pg], &[]).await
}

/// As in a cluster that is rebuilt from Git, where the entry is there before its object. And then a spent one.
async fn a_stale_entry(site: &Site<'_>) -> Result<()> {
    let (data, spent) = (site.claim("data"), site.claim("spent"));
    site.deploy(from_ref(&spent)).await?;
    let disk = site.data(&spent).await?;
    site.approve_on_the_kustomization(&[&spent]).await?;
    site.git.push(&[]).await?;
    disk.destroyed().await?;
    let db = annotated(
        &site.release("db", from_ref(&data), json!({})),
        json!({MAY_DESTROY: format!("{}\ndata", entry(&data))}),
    );
    site.meanwhile(async {
        site.deploy(&[db.clone(), spent.clone()]).await?;
        site.fill(&data).await
    })
    .await?;
    site.warned(&db, "ApprovalIgnored", &format!("{} names nothing", entry(&data))).await?;
    site.warned(&db, "ApprovalIgnored", "data cannot be read").await?;
    site.becomes(true, &[&data, &spent]).await?;
    site.stays_refused(&[&data, &spent, &db]).await
}

async fn a_tenant_names_anothers_claim(site: &Site<'_>) -> Result<()> {
    let (data, bare, tenant) = (site.claim("data"), site.claim("bare"), site.namespace("tenant"));
    site.deploy(from_ref(&data)).await?;
    try_join_all([&bare, &tenant].map(|it| site.rig.api.apply(it))).await?;
    site.fill(&bare).await?;
    let mark = site.marked(&data, PROTECTED, true).await?;
    let uid = site.rig.api.uid_of(&data).await?;
    // All that a tenant can write: a revision that lists both claims, an approval, and a binding for that.
    let forged = json!({DELETION_POLICY: "uninstall", MAY_DESTROY: entry(&data), MAY_DESTROY_UIDS: json!({entry(&data): uid}).to_string()});
    let (freeing, guarding) = site
        .meanwhile(async {
            let freeing =
                site.rig.seed_of("frees", annotated(&within(&tenant), forged), from_ref(&data)).await?;
            let asking = may_destroy(&within(&tenant), &[&data]);
            Ok((freeing, site.rig.seed_of("guards", asking, from_ref(&bare)).await?))
        })
        .await?;
    assert_eq!(guarding.marked(MAY_DESTROY_UIDS, true).await?, json!({entry(&data): null}).to_string());
    freeing.marked(HOLDS, true).await?;
    site.stays_refused(&[&data]).await?;
    assert_eq!(site.annotation(&data, PROTECTED).await?, mark);
    assert_eq!(freeing.annotation(BLOCKED_BY).await?, Value::Null, "it has learnt what is elsewhere");
    assert!(!site.is_refused(&bare).await?);
    Ok(())
}

/// Deleting a CRD deletes its objects without admission. Its kind comes and goes while the sidecar runs.
async fn a_crd_waits_for_its_objects(site: &Site<'_>) -> Result<()> {
    let (crd, stream) =
        (crd_of("jetstream.nats.io", "Stream"), object("jetstream.nats.io/v1", "Stream", &site.ns, "orders"));
    let operator = approved(&site.release("operator", from_ref(&crd), json!({})));
    site.deploy(from_ref(&operator)).await?;
    apply_custom(site.rig, &stream).await?;
    site.deploy(&[operator.clone(), stream.clone()]).await?;
    site.frees(&site.git.kustomization, [MAY_DESTROY, &entry(&stream)], &[&stream, &crd, &operator], &[])
        .await?;
    site.approve_on_the_kustomization(&[&stream]).await?;
    site.git.push(&[]).await?;
    disappears(site.rig, &crd).await?;
    site.rig.api.apply(&crd).await?;
    apply_custom(site.rig, &stream).await?;
    site.deploy(from_ref(&stream)).await?;
    site.becomes(true, &[&stream, &crd]).await
}
