//! An ordinary slip frees no data: an approval covers only what a person meant.

use std::slice::from_ref;

use super::*;

const POLICY: &str = "helm.sh/resource-policy";

#[test]
fn an_approval_frees_only_what_was_meant() -> Result<()> {
    together(cases![an_entry_in_a_comment, a_keep_by_hand, a_keep_from_git,])
}

impl Site<'_> {
    /// Installs the release `db` with the claim `data`, and upgrades it to a revision without.
    async fn with_a_claim_left_behind(&self) -> Result<([Value; 2], Value, Disk)> {
        let data = self.claim("data");
        let [with, without] = [from_ref(&data), &[]].map(|objects| self.release("db", objects, json!({})));
        self.deploy(from_ref(&with)).await?;
        let disk = self.data(&data).await?;
        self.deploy(from_ref(&without)).await?;
        self.marked(&data, LEFT_BEHIND, true).await?;
        Ok(([with, without], data, disk))
    }

    async fn still_guards(&self, object: &Value, disk: &Disk) -> Result<()> {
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
    site.deploy(&[with.clone(), in_git.clone()]).await?;
    let approve = |release: &Value| may_destroy(&approved(release), &[&data]);
    site.deploy(&[approve(&with), in_git.clone()]).await?;
    site.marked(&data, PROTECTED, false).await?;
    site.deploy(&[approve(&without), in_git]).await?;
    site.caught_up().await?;
    assert_intact(&disk).await
}
