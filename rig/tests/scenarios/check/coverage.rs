//! What `check` says of each claim and data object.

use std::collections::BTreeMap;

use rig::volumes::RETAIN;

use super::check_says;
use crate::support::*;

/// By name.
fn coverage(report: &Value) -> Value {
    let rows = items(&report["coverage"]).iter().map(|it| (text(&it["name"]), &it["coverage"]));
    json!(rows.collect::<BTreeMap<_, _>>())
}

fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(&report["coverage"]).iter().find(|it| it["name"] == name).unwrap_or(&Value::Null)
}

fn owned_by(object: Value, owner: &Value) -> Value {
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]});
    merged(object, &json!({"metadata": {"ownerReferences": [reference]}}))
}

#[test]
fn each_claim_and_data_object_has_its_coverage_and_the_printed_fix_guards_one() -> Result<()> {
    scenario(async |rig| {
        let (ns, crd) = (&rig.namespace, thing_crd(rig));
        let group = text(&crd["spec"]["group"]);
        rig.api.apply(&crd).await?;
        let (_guard, sidecar) =
            running(rig, json!({"protection": {"moreKinds": [format!("Thing.{group}")]}})).await?;
        let retained = |name: &str| merged(claim(ns, name), &json!({"spec": {"storageClassName": RETAIN}}));
        let ([set, account], [scaled, its_account]) =
            (stateful_set(ns, "set", "Delete"), stateful_set(ns, "scaled", "Retain"));
        let scaled = merged(
            scaled,
            &json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}}),
        );
        let (thing, settings) =
            (object(&format!("{group}/v1"), "Thing", ns, "thing"), object("v1", "ConfigMap", ns, "settings"));
        let pending = merged(claim(ns, "pending"), &json!({"spec": {"storageClassName": "none"}}));
        let in_git = [
            claim(ns, "plain"),
            retained("both"),
            approved(&claim(ns, "approved")),
            pending,
            thing.clone(),
            settings.clone(),
        ];
        let git = rig.git().await?;
        git.commit(&[&in_git[..], &[set, account, scaled, its_account]].concat()).await?;
        for by_hand in [
            claim(ns, "by-hand"),
            retained("retained"),
            owned_by(claim(ns, "of-the-thing"), &appears(rig, &thing).await?),
            owned_by(claim(ns, "of-another"), &appears(rig, &settings).await?),
        ] {
            rig.api.create(&by_hand).await?.ok()?;
        }
        let expected = json!({
            "plain": "guarded", "data-set-0": "guarded", "thing": "guarded", "of-the-thing": "neither", "both": "both", "retained": "recoverable",
            "approved": "neither", "by-hand": "neither", "data-scaled-0": "neither", "of-another": "neither",
        });
        let report = wait_for("the coverage", async || {
            let report = rig.cli("check -o json").await?.json()?;
            anyhow::ensure!(coverage(&report) == expected, "{}", coverage(&report));
            Ok(Some(report))
        })
        .await?;
        sidecar.caught_up(rig).await?;
        assert_eq!(coverage(&rig.cli("check -o json").await?.json()?), expected);
        assert_has(
            &row(&report, "data-scaled-0")["reason"],
            &format!("A scale-down of StatefulSet {ns}/scaled deletes it"),
        );
        assert_has(&row(&report, "of-another")["reason"], "deleted with its ConfigMap");
        assert_has(&report["approvals"], &format!("PersistentVolumeClaim/{ns}/approved"));

        run(rig, text(&row(&report, "by-hand")["fix"])).await?;
        assert_eq!(row(&rig.cli("check -o json").await?.json()?, "by-hand")["coverage"], "guarded");
        for name in ["by-hand", "plain", "both", "data-set-0"] {
            rig.api.delete(&path_of(&claim(ns, name))).await?.refused()?;
        }
        Ok(())
    })
}

#[test]
fn with_nothing_installed_it_lists_what_a_merge_could_destroy() -> Result<()> {
    isolated(Cluster::bare(), async |rig| {
        let said = rig.shell("helmrelease-guard check").await?;
        assert_eq!((said.code, said.stderr.as_str()), (1, ""));
        assert_has(said.stdout, "0 neither\nEnforcement: absent\n\nThe guard is not installed.");

        rig::cluster::install_crds(&rig.cluster.plane, true).await?;
        run(
            rig,
            "kubectl label crd kustomizations.kustomize.toolkit.fluxcd.io app.kubernetes.io/version=v2.8.8",
        )
        .await?;
        rig.install("db").await?.write("rows").await?;
        let report = rig.shell("helmrelease-guard check -o json").await?.json()?;
        let db = row(&report, "db");
        assert_eq!(
            json!([db["coverage"], db["size"], db["owner"]]),
            json!(["neither", "1Gi", format!("HelmRelease/{}/db", rig.namespace)])
        );
        assert_has(&report["flux"], "never retries a refused prune");
        let mistyped = rig.shell("helmrelease-guard check -n nowhere").await?;
        assert_eq!((mistyped.code, mistyped.stderr.as_str()), (2, "error: there is no namespace nowhere\n"));
        Ok(())
    })
}

#[test]
fn a_tenant_checks_its_own_namespace() -> Result<()> {
    scenario(async |rig| {
        let (_running, _db) = (running(rig, json!({})).await?, rig.install("db").await?);
        service_account(rig, "tenant").await?;
        check_says(rig, 0, "1 guarded").await?;
        let said = rig.cli(&format!("check -A --as system:serviceaccount:{}:tenant", rig.namespace)).await?;
        assert_has(&said.stderr, &format!("so only {} is shown", rig.namespace));
        assert_has(said.ok()?, "Not shown, as you may not list them: persistentvolumes\nData: 1 guarded");
        assert_eq!(rig.cli("check --as stranger").await?.code, 2);
        Ok(())
    })
}

#[test]
fn it_names_what_is_left_behind_and_the_approvals_that_approve_nothing() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let ((_guard, sidecar), git) = (running(rig, json!({})).await?, rig.git().await?);
        service_account(rig, "deployer").await?;
        let db = git.install(&rig.manifest("db", impersonating("deployer"))).await?;
        db.write("rows").await?;
        sidecar.caught_up(rig).await?;
        let dropped = rig.manifest("db", all([impersonating("deployer"), stateless()]));
        git.commit(std::slice::from_ref(&dropped)).await?;
        let said = check_says(rig, 0, "is left behind, so its app may be running without it").await?;
        assert_has(&said, "credentialHold.enabled prevents that");
        assert_has(run(rig, commands(&said)[0]).await?, "is left behind");

        let entries = format!("PersistentVolumeClaim/{}/db, Namespace/never\ndb", rig.namespace);
        git.commit(&[annotated(&dropped, json!({MAY_DESTROY: entries}))]).await?;
        disappears(rig, &claim(&rig.namespace, "db")).await?;
        let report = rig.shell("helmrelease-guard check -o json").await?.json()?;
        let states: Value = items(&report["approvals"]).iter().map(|it| it["state"].clone()).collect();
        assert_eq!(states, json!(["unbound", "spent", "unreadable"]));
        Ok(())
    })
}

#[test]
fn a_kind_in_the_plural_is_guarded_and_a_misspelt_one_is_named_first() -> Result<()> {
    scenario(async |rig| {
        let (crd, thing) = (thing_crd(rig), crate::prunes::thing(rig, &rig.namespace, "orders"));
        let group = text(&crd["spec"]["group"]);
        rig.api.apply(&crd).await?;
        crate::prunes::apply_custom(rig, &thing).await?;
        let kinds = [format!("things.{group}"), format!("Thnig.{group}")];
        let _running = running(rig, json!({"protection": {"moreKinds": kinds}})).await?;
        let git = rig.git().await?;
        git.commit(std::slice::from_ref(&thing)).await?;
        blocked_by(rig, &own_namespace(rig, ""), &format!("Thing {}/orders", rig.namespace)).await?;
        git.refused(&[]).await?;

        let gap = format!("The data kind Thnig.{group} is not guarded");
        let check = rig.cli("check").await?.stdout;
        assert!(check.starts_with(&gap) && !check.contains("things."), "{check}");
        assert_has(rig.cli("status").await?.stderr, &gap);
        Ok(())
    })
}

#[test]
fn the_first_line_says_that_protection_is_off() -> Result<()> {
    scenario(async |rig| {
        let _running = running(rig, json!({"protection": {"enabled": false}})).await?;
        let check = rig.cli("check").await?.stdout;
        assert!(check.starts_with("Protection is off"), "{check}");
        Ok(())
    })
}
