//! The marks that the last release's sidecar has left on data mean the same to this one.

use std::slice::from_ref;

use super::*;

#[test]
fn what_was_guarded_stays_guarded_and_what_was_spent_stays_spent() -> Result<()> {
    let cases: &[Case] = cases![
        what_an_owner_has,
        what_was_left_behind,
        what_an_orphan_left,
        a_spent_entry,
        an_entry_that_was_used_on_a_namesake,
        an_entry_that_stands,
    ];
    run_cases(cases, json!({}), Sidecars::Upgraded)
}

impl Site<'_> {
    /// Waits for the new sidecar to take this object on, and sees that it was not free for a moment.
    async fn guards_across_the_upgrade(&self, data: &[(&Value, &Disk)]) -> Result<()> {
        self.meanwhile(async { Ok(()) }).await?;
        for (object, disk) in data {
            self.marked(object, MEMORY, true).await?;
            self.still_guards(object, disk).await?;
        }
        let frees = |line: &Value| {
            text(&line["object"]).contains(&self.ns)
                && text(&line["marks"]).contains(&format!("\"{PROTECTED}\":null"))
        };
        assert!(!self.sidecar().logged("marked").iter().any(frees));
        Ok(())
    }
}

async fn what_an_owner_has(site: &Site<'_>) -> Result<()> {
    let claims = ["in-a-chart", "in-git", "data-set-0"].map(|name| site.claim(name));
    let objects = [&claims[..1], &stateful_set(&site.ns, "set", "Retain")].concat();
    site.deploy(&[site.release("db", &objects, json!({})), claims[1].clone()]).await?;
    let disks = try_join_all(claims.iter().map(|claim| site.data(claim))).await?;
    site.guards_across_the_upgrade(&Vec::from_iter(claims.iter().zip(&disks))).await
}

async fn what_was_left_behind(site: &Site<'_>) -> Result<()> {
    let ([_, without], data, disk) = site.with_a_claim_left_behind().await?;
    site.guards_across_the_upgrade(&[(&data, &disk)]).await?;
    site.deploy(&[may_destroy(&without, &[&data])]).await?;
    disk.destroyed().await
}

async fn what_an_orphan_left(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let disk = site.with_an_orphans_claim(&data).await?;
    site.guards_across_the_upgrade(&[(&data, &disk)]).await
}

async fn a_spent_entry(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let [with, without] =
        [from_ref(&data), &[]].map(|objects| may_destroy(&site.release("db", objects, json!({})), &[&data]));
    site.deploy(from_ref(&without)).await?;
    site.marked(&without, MAY_DESTROY_UIDS, true).await?;
    site.deploy(from_ref(&with)).await?;
    let disk = site.data(&data).await?;
    site.guards_across_the_upgrade(&[(&data, &disk)]).await?;
    site.deploy(from_ref(&without)).await?;
    site.marked(&data, LEFT_BEHIND, true).await?;
    site.still_guards(&data, &disk).await
}

async fn an_entry_that_was_used_on_a_namesake(site: &Site<'_>) -> Result<()> {
    let ([with, without], data, first) = site.with_a_claim_left_behind().await?;
    let [with, without] = [with, without].map(|release| may_destroy(&release, &[&data]));
    site.deploy(from_ref(&without)).await?;
    first.destroyed().await?;
    site.deploy(from_ref(&with)).await?;
    let disk = site.data(&data).await?;
    site.deploy(from_ref(&without)).await?;
    site.marked(&data, LEFT_BEHIND, true).await?;
    site.guards_across_the_upgrade(&[(&data, &disk)]).await
}

async fn an_entry_that_stands(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let db = site.release("db", from_ref(&data), json!({}));
    site.deploy(from_ref(&db)).await?;
    let disk = site.data(&data).await?;
    site.deploy(&[may_destroy(&db, &[&data])]).await?;
    site.marked(&data, PROTECTED, false).await?;
    site.meanwhile(async { Ok(()) }).await?;
    site.marked(&data, MEMORY, true).await?;
    assert!(!site.is_refused(&data).await?);
    site.deploy(&[db]).await?;
    site.marked(&data, PROTECTED, true).await?;
    site.still_guards(&data, &disk).await
}
