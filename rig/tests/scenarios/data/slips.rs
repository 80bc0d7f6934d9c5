//! An ordinary slip frees no data: an approval covers only what a person meant.

use std::slice::from_ref;

use super::*;

const POLICY: &str = "helm.sh/resource-policy";

#[test]
fn an_approval_frees_only_what_was_meant() -> Result<()> {
    together(cases![
        an_entry_in_a_comment,
        a_keep_by_hand,
        a_keep_from_git,
        a_spent_entry_on_a_holder_that_is_made_again,
        a_withdrawn_approval_of_an_orphans_data,
        a_rename_that_is_reverted,
        an_update_that_approves_and_wants_it_back,
        a_commit_that_approves_above_and_wants_it_back,
        a_confirm_in_an_approved_namespace,
        a_confirm_beneath_an_approved_crd,
    ])
}

#[test]
fn an_entry_that_came_with_its_holder_during_an_outage_is_spent() -> Result<()> {
    with_an_outage(cases![a_spent_entry_that_is_copied_to_a_new_holder])
}

impl Site<'_> {
    /// Installs the release `db` with the claim `data`, and upgrades it to a revision without.
    pub async fn with_a_claim_left_behind(&self) -> Result<([Value; 2], Value, Disk)> {
        let data = self.claim("data");
        let [with, without] = [from_ref(&data), &[]].map(|objects| self.release("db", objects, json!({})));
        self.deploy(from_ref(&with)).await?;
        let disk = self.data(&data).await?;
        self.deploy(from_ref(&without)).await?;
        self.marked(&data, LEFT_BEHIND, true).await?;
        Ok(([with, without], data, disk))
    }

    pub async fn still_guards(&self, object: &Value, disk: &Disk) -> Result<()> {
        self.caught_up().await?;
        assert_intact(disk).await?;
        anyhow::ensure!(self.is_refused(object).await?, "{} is free", entry(object));
        Ok(())
    }
}

async fn an_entry_in_a_comment(site: &Site<'_>) -> Result<()> {
    let ([_, without], data, disk) = site.with_a_claim_left_behind().await?;
    let lines = format!("# {0}\ndo not destroy {0}\n", entry(&data));
    site.deploy(&[annotated(&without, json!({MAY_DESTROY: lines}))]).await?;
    site.marked(&without, MAY_DESTROY_UIDS, true).await?;
    site.still_guards(&data, &disk).await?;
    site.warned(&without, "ApprovalIgnored", "nothing on its line is approved").await?;

    site.deploy(&[annotated(&without, json!({MAY_DESTROY: format!("{} # moved", entry(&data))}))]).await?;
    disk.destroyed().await
}

/// The sidecar's own `keep` is there already, so this write changes nothing that it could see.
async fn a_keep_by_hand(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let [with, without] = [from_ref(&data), &[]].map(|objects| site.release("db", objects, json!({})));
    site.deploy(from_ref(&with)).await?;
    let disk = site.data(&data).await?;
    run(site.rig, &format!("kubectl -n {} annotate pvc data {POLICY}=keep --overwrite", site.ns)).await?;
    site.deploy(&[approved(&with)]).await?;
    site.marked(&data, PROTECTED, false).await?;
    site.deploy(&[approved(&without)]).await?;
    site.caught_up().await?;
    assert_intact(&disk).await
}

/// As docs/refactoring.md moves a claim out of a chart.
async fn a_keep_from_git(site: &Site<'_>) -> Result<()> {
    let (data, in_git) = (site.claim("data"), annotated(&site.claim("data"), json!({POLICY: "keep"})));
    let [with, without] = [from_ref(&data), &[]].map(|objects| site.release("db", objects, json!({})));
    site.deploy(from_ref(&with)).await?;
    let disk = site.data(&data).await?;
    // Another Kustomization, whose next run is an hour away, so that it does not put its `keep` back in time.
    site.rig.git().await?.commit(&[in_git]).await?;
    let approve = |release: &Value| may_destroy(&approved(release), &[&data]);
    site.deploy(&[approve(&with)]).await?;
    site.marked(&data, PROTECTED, false).await?;
    site.deploy(&[approve(&without)]).await?;
    site.caught_up().await?;
    assert_intact(&disk).await
}

/// The entry was for an earlier claim of this name. A bad merge removes its holder, and the revert makes that again.
async fn a_spent_entry_on_a_holder_that_is_made_again(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let [with, without] =
        [from_ref(&data), &[]].map(|objects| may_destroy(&site.release("db", objects, json!({})), &[&data]));
    site.deploy(from_ref(&with)).await?;
    let disk = site.data(&data).await?;
    site.deploy(from_ref(&without)).await?;
    site.marked(&data, LEFT_BEHIND, true).await?;
    site.marked(&without, HOLDS, false).await?;

    site.git.commit(&[]).await?;
    disappears(site.rig, &without).await?;
    site.deploy(from_ref(&without)).await?;
    site.marked(&without, MAY_DESTROY_UIDS, true).await?;
    site.still_guards(&data, &disk).await?;
    assert_has(site.cli("why pvc/data").await?.stdout, "is spent");
    assert_has(try_deleting(site.rig, &data).await?.message(), "is spent");

    // As the advice says.
    site.deploy(&[site.release("db", &[], json!({}))]).await?;
    site.marked(&without, MAY_DESTROY_UIDS, false).await?;
    site.caught_up().await?;
    site.deploy(from_ref(&without)).await?;
    disk.destroyed().await
}

async fn a_spent_entry_that_is_copied_to_a_new_holder(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let copies = json!({"spec": {"commonMetadata": {"annotations": {MAY_DESTROY: entry(&data)}}}});
    let apps = site.rig.git_with(copies).await?;
    // The stand-in knows no `commonMetadata`.
    let release = |name: &str, objects: &[Value]| match site.rig.cluster.real_git {
        Some(_) => site.release(name, objects, json!({})),
        None => may_destroy(&site.release(name, objects, json!({})), &[&data]),
    };
    apps.install(&release("old", from_ref(&data))).await?;
    let disk = site.data(&data).await?;
    let orphan = suspension(json!({DELETION_POLICY: "orphan", SUSPENDED_BY: "git"}));
    apps.commit(&[merged(release("old", from_ref(&data)), &orphan)]).await?;
    site.meanwhile(apps.install(&release("new", from_ref(&data)))).await?;
    site.marked(&release("new", &[]), HOLDS, true).await?;
    site.caught_up().await?;
    apps.install(&release("new", &[])).await?;
    site.still_guards(&data, &disk).await
}

async fn a_withdrawn_approval_of_an_orphans_data(site: &Site<'_>) -> Result<()> {
    let (data, namespace) = (site.claim("data"), object("v1", "Namespace", "", &site.ns));
    let disk = site.with_an_orphans_claim(&data).await?;
    for (key, value) in [(MAY_DESTROY, entry(&data)), (DELETION_POLICY, "uninstall".to_owned())] {
        site.annotate(&namespace, json!({key: value})).await?;
        site.marked(&data, PROTECTED, false).await?;
        site.annotate(&namespace, json!({key: null})).await?;
        site.marked(&data, PROTECTED, true).await?;
    }
    site.still_guards(&data, &disk).await
}

impl Site<'_> {
    pub async fn with_an_orphans_claim(&self, data: &Value) -> Result<Disk> {
        let db = self.release("orphan", from_ref(data), json!({}));
        self.deploy(from_ref(&db)).await?;
        let disk = self.data(data).await?;
        let orphan = suspension(json!({DELETION_POLICY: "orphan", SUSPENDED_BY: "git"}));
        self.git.commit(&[merged(db.clone(), &orphan)]).await?;
        self.git.commit(&[]).await?;
        disappears(self.rig, &db).await?;
        self.caught_up().await.map(|()| disk)
    }
}

/// Both releases list the claim, and it has the labels of the stray one.
async fn a_rename_that_is_reverted(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let [db, stray] = ["db", "database"].map(|name| site.release(name, from_ref(&data), json!({})));
    site.deploy(from_ref(&db)).await?;
    let disk = site.data(&data).await?;
    site.marked(&db, HOLDS, true).await?;
    site.git.refused(from_ref(&stray)).await?;
    site.rig.find(&stray).await?.ready().await?;
    site.marked(&stray, HOLDS, true).await?;
    site.git.refused(from_ref(&db)).await?;

    site.annotate(&stray, json!({DELETION_POLICY: "uninstall"})).await?;
    site.approve_on_the_kustomization(&[&stray]).await?;
    site.caught_up().await?;
    site.git.retry().await?;
    site.still_guards(&data, &disk).await?;
    assert!(site.is_refused(&stray).await?);

    site.do_as_why_says("database", "successor").await?;
    site.git.ready().await?;
    disappears(site.rig, &stray).await?;
    site.still_guards(&data, &disk).await?;
    // The claim is the first release's again.
    site.deploy(&[approved(&db)]).await?;
    site.git.push(&[]).await?;
    disk.destroyed().await
}

/// The upgrade does not render at first, which holds it up as a slow chart source would.
async fn an_update_that_approves_and_wants_it_back(site: &Site<'_>) -> Result<()> {
    let ([with, _], data, disk) = site.with_a_claim_left_behind().await?;
    let waits = merged(with.clone(), &json!({"spec": {"values": {"broken": true}}}));
    site.git.commit(&[may_destroy(&waits, &[&data])]).await?;
    site.marked(&data, PROTECTED, false).await?;
    site.rig.find(&with).await?.failed().await?;
    site.caught_up().await?;
    assert_intact(&disk).await?;
    site.deploy(&[may_destroy(&with, &[&data])]).await?;
    site.marked(&data, LEFT_BEHIND, false).await?;
    site.caught_up().await?;
    assert_intact(&disk).await
}

/// The entry is on the Kustomization, which has yet to apply the release that wants the claim.
async fn a_commit_that_approves_above_and_wants_it_back(site: &Site<'_>) -> Result<()> {
    let ([with, _], data, disk) = site.with_a_claim_left_behind().await?;
    let invalid = object("v1", "ConfigMap", &site.ns, "Not Valid");
    site.git.refused(&[invalid, with.clone()]).await?;
    site.approve_on_the_kustomization(&[&data]).await?;
    site.marked(&data, PROTECTED, false).await?;
    site.caught_up().await?;
    assert_intact(&disk).await?;
    site.deploy(from_ref(&with)).await?;
    site.marked(&data, LEFT_BEHIND, false).await?;
    site.caught_up().await?;
    assert_intact(&disk).await
}

async fn a_confirm_in_an_approved_namespace(site: &Site<'_>) -> Result<()> {
    let namespace = approved(&site.namespace("preview"));
    let data = claim(name_of(&namespace), "data");
    site.deploy(&[namespace.clone(), merged(data.clone(), &confirm())]).await?;
    let disk = site.data(&data).await?;
    site.caught_up().await?;
    site.git.refused(&[]).await?;
    assert_has(try_deleting(site.rig, &namespace).await?.refused()?, "says confirm");
    site.still_guards(&data, &disk).await?;

    site.annotate(&data, json!({DELETION_POLICY: "uninstall"})).await?;
    site.git.ready().await?;
    disk.destroyed().await
}

async fn a_confirm_beneath_an_approved_crd(site: &Site<'_>) -> Result<()> {
    let crd = crd_of("rabbitmq.com", "RabbitmqCluster");
    let broker = merged(object("rabbitmq.com/v1", "RabbitmqCluster", &site.ns, "broker"), &confirm());
    site.deploy(from_ref(&crd)).await?;
    apply_custom(site.rig, &broker).await?;
    site.marked(&crd, PROTECTED, true).await?;
    site.deploy(&[approved(&crd)]).await?;
    wait_until("its refusal", async || site.is_refused(&crd).await).await?;
    site.annotate(&broker, json!({DELETION_POLICY: null})).await?;
    wait_until("it to be free", async || Ok(!site.is_refused(&crd).await?)).await
}
