//! Each way in which Flux skips an uninstall, with the fence and without.

use crate::support::*;

/// Installs a fenced and an unfenced release, spoils and deletes both, and returns their outcomes and records.
async fn ends(
    rig: &Rig,
    patch: Value,
    spoil: impl AsyncFn(&Release) -> Result<()>,
) -> Result<[(Release, Value); 2]> {
    let guard = rig.guard(no_policy(json!({"fenceTimeout": "30s"}))).await?;
    let sidecar = guard.sidecar().await?;
    let (fenced, bare) = tokio::try_join!(
        rig.install_with("fenced", all([patch.clone(), always_fenced()])),
        rig.install_with("bare", patch)
    )?;
    fenced.fenced().await?;
    bare.until("to be unfenced", |bare| !has_finalizer(bare, FENCE)).await?;
    let end = async |release: Release| {
        spoil(&release).await?;
        release.delete().await?;
        release.gone().await?;
        let record = match sidecar.outcome(&release).await?.as_str() {
            "uninstalled" => json!({"outcome": "uninstalled"}),
            _ => guard.record(&release).await?,
        };
        Ok::<_, anyhow::Error>((release, record))
    };
    let ends: [_; 2] = tokio::try_join!(end(fenced), end(bare))?.into();
    assert_eq!(
        guard.records().await?.len(),
        ends.iter().filter(|(_, record)| record["uid"].is_string()).count()
    );
    assert_eq!(sidecar.logged("deletion ended").len(), 2);
    Ok(ends)
}

fn names(ends: &[(Release, Value); 2]) -> [&str; 2] {
    [0, 1].map(|index| text(&ends[index].1["outcome"]))
}

#[test]
fn suspended_with_no_owner() -> Result<()> {
    scenario(async |rig| {
        let ends =
            ends(rig, stateless(), async |release| release.change(suspension(json!({}))).await).await?;
        assert_eq!(names(&ends), ["leaked"; 2]);
        assert_has(&ends[0].1["reason"], "The guard kept it: it is suspended and nobody owns");
        let (bare, record) = &ends[1];
        assert_has(&record["reason"], "Flux skips the uninstall of a suspended release");
        assert!(!record.to_string().contains(rig::PRIVATE));
        run(rig, text(&record["cleanup"])).await?;
        wait_until("the clean-up", async || Ok(bare.leftovers().await?.is_empty())).await?;
        ends[0].0.kept().await
    })
}

#[test]
fn a_misspelt_orphan_mark_keeps_the_release() -> Result<()> {
    scenario(async |rig| {
        let ends = ends(rig, stateless(), async |release| {
            release.change(suspension(json!({DELETION_POLICY: "orphn"}))).await
        })
        .await?;
        assert_eq!(names(&ends), ["leaked"; 2]);
        ends[0].0.kept().await
    })
}

#[test]
fn orphan() -> Result<()> {
    scenario(async |rig| {
        let ends = ends(rig, json!({}), async |release| release.orphan().await).await?;
        assert_eq!(names(&ends), ["orphaned"; 2]);
        assert_eq!(ends[0].1["owner"], "admin");
        ends[0].0.kept().await
    })
}

#[test]
fn no_history_or_no_storage_namespace() -> Result<()> {
    for field in ["history", "storageNamespace"] {
        scenario(async |rig| {
            let forget = async |release: &Release| release.patch_status(json!({field: null})).await;
            let ends = ends(rig, stateless(), forget).await?;
            assert_eq!(names(&ends), ["uninstalled", "leaked"], "{field}");
            ends[0].0.uninstalled().await
        })?;
    }
    Ok(())
}

#[test]
fn a_missing_service_account() -> Result<()> {
    scenario(async |rig| {
        let (account, _) = service_account(rig, "deployer").await?;
        let ends = ends(rig, all([impersonating("deployer"), stateless()]), async |_| {
            rig.api.delete(&path_of(&account)).await.map(drop)
        })
        .await?;
        assert_eq!(names(&ends), ["leaked"; 2]);
        ends[0].0.kept().await
    })
}

#[test]
fn a_missing_kubeconfig_secret() -> Result<()> {
    scenario(async |rig| {
        let tenant = Tenant::shared(rig).await?;
        let remote = json!({"spec": {"kubeConfig": {"secretRef": {"name": "tenant-kubeconfig"}}, "values": {"volume": false}}});
        let ends =
            ends(rig, remote, async |_| rig.api.delete(&path_of(&tenant.secret)).await.map(drop)).await?;
        assert_eq!(names(&ends), ["unverified"; 2]);
        let (release, record) = &ends[0];
        assert_has(rig.shell(text(&record["cleanup"])).await?.stderr, "TENANT_KUBECONFIG");
        run(
            rig,
            &format!("TENANT_KUBECONFIG={}; {}", tenant.plane.kubeconfig.display(), text(&record["cleanup"])),
        )
        .await?;
        Release { target: tenant.plane.api.clone(), ..release.clone() }.uninstalled().await
    })
}

#[test]
fn no_helm_record() -> Result<()> {
    scenario(async |rig| {
        let lose_record =
            async |release: &Release| rig.api.delete(&path_of(&release.records().await?[0])).await.map(drop);
        let ends = ends(rig, approval(), lose_record).await?;
        assert_eq!(names(&ends), ["unverified"; 2]);
        assert_has(&ends[0].1["mayRemain"], &format!("PersistentVolumeClaim {}/fenced", rig.namespace));
        assert_has(run(rig, text(&ends[0].1["cleanup"])).await?, "persistentvolumeclaim/fenced");
        Ok(())
    })
}

#[test]
fn old_revisions_under_keep_history_are_no_leak() -> Result<()> {
    scenario(async |rig| {
        let upgrade = async |release: &Release| {
            release.change(json!({"spec": {"values": {"size": 2}}})).await?;
            release.ready().await.map(drop)
        };
        let ends =
            ends(rig, approved(&json!({"spec": {"uninstall": {"keepHistory": true}}})), upgrade).await?;
        assert_eq!(names(&ends), ["uninstalled"; 2]);
        assert_eq!((ends[0].0.records().await?.len(), rig.cli("audit").await?.code), (2, 0));
        Ok(())
    })
}

#[test]
fn old_records_go_unless_their_orphan_still_stands_and_each_has_an_event() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({"keepRecords": 1}))).await?;
        let _sidecar = guard.sidecar().await?;
        for name in ["standing", "removed", "adopted", "newest"] {
            let release = rig
                .seed(name, all([suspension(json!({DELETION_POLICY: "orphan"})), served_by(flux::STAND_IN)]))
                .await?;
            release.delete().await?;
            guard.record(&release).await?;
            release.gone().await?;
            match name {
                "removed" => drop(run(rig, &format!("helm uninstall -n {} removed", rig.namespace)).await?),
                "adopted" => drop(rig.create("adopted", served_by(flux::STOPPED)).await?),
                _ => {}
            }
        }
        wait_until("pruning", async || Ok(guard.records().await?.len() == 2)).await?;
        let audit = rig.cli(&format!("audit --guard-namespace {}", guard.namespace)).await?;
        assert_has(audit.ok()?, "Findings: 0. Orphaned on purpose: 2.");
        wait_until("four Events", async || Ok(guard.events("Orphaned").await?.len() == 4)).await
    })
}
