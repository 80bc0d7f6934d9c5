//! Pauses of Kustomizations.

use std::slice::from_ref;

use super::*;

#[test]
fn one_is_paused_listed_and_resumed() -> Result<()> {
    scenario(async |rig| {
        let ((_guard, sidecar), git) = (running(rig, json!({})).await?, rig.git().await?);
        let (it, path) = (&git.kustomization, path_of(&git.kustomization));
        git.commit(&[object("v1", "ConfigMap", &rig.namespace, "a")]).await?;
        on(rig, it, &format!("suspend KS --reason INC-1 --for 1s {}", as_user("alice"))).await?.ok()?;
        sidecar.reports("overdue_kustomizations", 1).await?;
        let row =
            on(rig, it, "status --owner alice -o json").await?.json()?["suspendedKustomizations"][0].take();
        assert_eq!(json!([row["owner"], row["reason"], row["overdue"]]), json!(["alice", "INC-1", true]));
        assert_eq!(on(rig, it, "status --owner bob").await?.ok()?, "");
        assert_one_error(on(rig, it, "resume KS").await?, "suspended by alice (INC-1)");
        on(rig, it, &format!("resume --all {}", as_user("alice"))).await?.ok()?;
        sidecar.reports("overdue_kustomizations", 0).await?;

        // `flux resume` leaves the annotations. The next `flux suspend` is not Alice's for that.
        on(rig, it, &format!("suspend KS --reason INC-1 {}", as_user("alice"))).await?.ok()?;
        rig.api.patch(&path, json!({"spec": {"suspend": false}})).await?.ok()?;
        wait_until("the old owner to go", async || {
            Ok(rig.api.read(&path).await?["metadata"]["annotations"][SUSPENDED_BY].is_null())
        })
        .await?;
        rig.api.patch(&path, json!({"spec": {"suspend": true}})).await?.ok()?;
        on(rig, it, "resume --all --force").await?.ok()?;
        assert_eq!(rig.api.read(&path).await?["spec"]["suspend"], true);
        Ok(())
    })
}

#[test]
fn one_that_is_pruned_while_suspended_has_a_record_and_audit_names_what_it_left() -> Result<()> {
    scenario(async |rig| {
        let ((guard, sidecar), parent) = (running(rig, json!({})).await?, rig.git().await?);
        let objects = [object("v1", "ConfigMap", &rig.namespace, "a"), rig.manifest("web", stateless())];
        let child = rig.child_git(json!({}), &objects).await?;
        parent.commit(from_ref(&child.kustomization)).await?;
        child.ready().await?;
        rig.find(&objects[1]).await?.ready().await?;
        rig.api
            .patch(&path_of(&child.kustomization), suspension(json!({SUSPENDED_BY: "alice"})))
            .await?
            .ok()?;
        sidecar.caught_up(rig).await?;
        parent.commit(&[]).await?;
        disappears(rig, &child.kustomization).await?;

        let record = wait_for("its record", async || Ok(guard.records().await?.pop())).await?;
        assert_eq!(json!([record["outcome"], record["owner"]]), json!(["leaked", "alice"]));
        assert_has(on(rig, &child.kustomization, "outcomes").await?.ok()?, " ks/git");
        let audit = rig.cli("audit -o json").await?;
        let ns = &rig.namespace;
        assert_eq!(audit.code, 1);
        let mut left = listed(&audit.json()?["unpruned"]);
        left.sort();
        assert_eq!(left, [format!("ConfigMap {ns}/a"), format!("HelmRelease {ns}/web")]);

        parent.commit(&objects).await?;
        rig.cli("audit").await?.ok().map(drop)
    })
}
