//! From the released chart and binary, with what they have stored. scripts/released.sh builds them.

use rig::api::collection;
use rig::guard::{Guard, of_kind};
use rig::tools;

use crate::namespaces::{delete_namespace, namespace, reported};
use crate::prunes::{held, with_flux_late};
use crate::support::*;

#[test]
fn nothing_is_lost_or_misread_and_a_held_namespace_leaks_nothing() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (binary, chart) =
            (tools::installed("released", "helmrelease-guard")?, tools::root().join(".tools/released/chart"));
        let mut guard =
            Guard::by_helm_from(rig, &chart, &json!({"namespaceHold": {"enabled": true}})).await?;
        let old = guard.prepare_sidecar().await?.through(vec![binary.display().to_string()]).spawn().await?;
        let going = rig.add_namespace("-going").await?;
        let (paused, orphan, archived, in_flight, tenant) = tokio::try_join!(
            rig.install("paused"),
            rig.install("orphan"),
            rig.install("archived"),
            rig.install_with("in-flight", always_fenced()),
            rig.install_with("tenant", json!({"metadata": {"namespace": going}})),
        )?;
        let volumes = (volume_of(&orphan).await?, volume_of(&archived).await?);
        let old_cli = async |command: &str| {
            run(rig, &format!("{} -n {} {command}", binary.display(), rig.namespace)).await
        };
        for command in ["suspend paused --reason repair --for 2d", "orphan orphan", "orphan archived"] {
            old_cli(command).await?;
        }
        try_join_all([&paused, &orphan, &archived, &in_flight].map(Release::fenced)).await?;
        archived.delete().await?;
        let record = guard.record(&archived).await?;
        // Flux forgets this one, and the old sidecar gets as far as noting that.
        old.proxy.refuse(500, |call| call.path.ends_with("/status"));
        in_flight.patch_status(json!({"history": null})).await?;
        in_flight.delete().await?;
        let progress: Value = serde_json::from_str(&in_flight.marked(PROGRESS, true).await?)?;
        let status_before = serde_json::from_str::<Value>(&old_cli("status -o json").await?)?;

        let upgrade = async {
            delete_namespace(rig, &going).await?;
            reported(rig, &going, "kept until").await?;
            // Killed, as it would give up its fences on SIGTERM.
            old.daemon.kill().await?;
            let still_held = async |guard: &Guard<'_>| {
                guard.admission_policies_loaded().await?;
                rig.api.delete(&collection("v1", "Secret", &going)).await?.refused()
            };
            guard.objects = guard.upgrade("--reuse-values").await?;
            assert_has(still_held(&guard).await?, "kept until");

            // Whatever the old status said, the new one says too.
            let status = rig.cli("status -o json").await?.json()?;
            assert_eq!(items(&status["releases"]).len(), 3);
            for (now, before) in items(&status["releases"]).iter().zip(items(&status_before["releases"])) {
                assert!(
                    before.as_object().into_iter().flatten().all(|(key, value)| now[key] == *value),
                    "{now} {before}"
                );
            }
            let launch = guard.prepare_sidecar().await?;
            let gate = launch.proxy.delay(|call| call.path.ends_with("/status"));
            let new = launch.spawn().await?;
            launch.proxy.sees(1, |call| call.path.ends_with("/in-flight/status")).await?;
            assert_eq!(serde_json::from_str::<Value>(&in_flight.marked(PROGRESS, true).await?)?, progress);
            gate.open();
            held(rig, &going, true).await?;
            guard.objects = guard.upgrade("--reuse-values").await?;
            assert!(
                of_kind(&guard.objects, "ValidatingAdmissionPolicy")
                    .all(|it| it["spec"]["paramKind"].is_null())
            );
            assert_has(still_held(&guard).await?, "kept until");
            Ok(new)
        };
        let new = with_flux_late(std::slice::from_ref(&tenant), upgrade).await?;
        disappears(rig, &namespace(&going)).await?;
        assert!(paused.is_fenced().await? && orphan.is_fenced().await?);
        tokio::try_join!(paused.delete(), orphan.delete())?;
        for (release, outcome) in [
            (&tenant, "uninstalled"),
            (&in_flight, "uninstalled"),
            (&paused, "uninstalled"),
            (&orphan, "orphaned"),
        ] {
            assert_eq!(new.outcome(release).await?, outcome, "{}", release.name);
            assert_eq!(release.leftovers_after_deletion().await?.is_empty(), outcome == "uninstalled");
        }
        assert_eq!((orphan.volume().await?, archived.volume().await?), volumes);
        assert_eq!(rig.cli("why archived -o json").await?.json()?["record"], record);
        assert_has(rig.cli("audit").await?.ok()?, "Findings: 0. Orphaned on purpose: 2.");
        Ok(())
    })
}
