//! Where plain Flux ends Ready or clean, so does the guard.

use std::slice::from_ref;

use rig::process::scratch_file;

use crate::prunes::*;
use crate::support::*;

#[test]
fn a_revert_heals_the_removal_of_a_child_kustomization() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let manifests = [rig.manifest("db", json!({})), rig.manifest("web", stateless())];
        let (parent, child) = (&stage.git, rig.child_git(json!({}), &manifests).await?);
        parent.commit(from_ref(&child.kustomization)).await?;
        let releases = installed(rig, &manifests.each_ref()).await?;
        let disk = releases[0].write(ROWS).await?;
        stage.caught_up().await?;

        let removal = parent.push(&[]).await?;
        parent.push(from_ref(&child.kustomization)).await?;
        let is_live = rig.api.uid_of(&child.kustomization).await?.is_some();
        assert!(is_live, "the child stays Terminating after the revert");
        assert_has(&removal["message"], &format!("{}/db", rig.namespace));
        tokio::try_join!(parent.ready(), child.ready(), releases[0].ready(), releases[1].ready())?;
        assert_intact(&disk).await
    })
}

#[test]
fn an_umbrella_with_remediation_drops_two_dependent_children_in_one_upgrade() -> Result<()> {
    scenario(async |rig| {
        let (stage, operator) = (Stage::recommended(rig).await?, rig.manifest("operator", stateless()));
        let app = rig.manifest("app", all([stateless(), depending_on(&operator)]));
        let remediation = json!({"spec": {"upgrade": {"remediation": {"retries": 1}}}});
        let empty = rig.manifest("umbrella", all([stateless(), remediation]));
        let umbrella =
            stage.git.install(&merged(empty.clone(), &with_objects(json!([operator, app])))).await?;
        let children = installed(rig, &[&app, &operator]).await?;
        stage.caught_up().await?;

        stage.git.commit(&[empty]).await?;
        let revision = |it: &Value| it["status"]["history"][0]["version"].as_u64().unwrap_or_default();
        let ended = umbrella
            .until("to be ready, or to go round in circles", |it| {
                revision(it) > 8 || (revision(it) > 1 && condition(it, "Ready")["status"] == "True")
            })
            .await?;
        assert!(revision(&ended) <= 8, "it upgrades and rolls back without end");
        for child in &children {
            assert_eq!(rig.api.uid_of(&child.manifest).await?, None, "{} leaked", child.name);
            child.uninstalled().await?;
        }
        assert_eq!(revision(&ended), 2, "the order cost a remediation");
        Ok(())
    })
}

/// On Flux's real controller, a rollback hands the child's finalizer to the parent's apply, which then drops it.
#[test]
fn a_revert_heals_an_umbrella_that_was_rolled_back_over_a_paused_child() -> Result<()> {
    scenario(async |rig| {
        let (stage, db) = (Stage::on_defaults(rig).await?, rig.manifest("db", json!({})));
        let remediation = json!({"spec": {"upgrade": {"remediation": {"retries": 1}}}});
        let empty = rig.manifest("umbrella", all([stateless(), remediation]));
        let whole = merged(empty.clone(), &with_objects(json!([db])));
        let umbrella = stage.git.install(&whole).await?;
        let db = rig.find(&db).await?.installed().await?;
        let disk = db.write(ROWS).await?;
        db.change(suspension(json!({SUSPENDED_BY: "ann"}))).await?;
        stage.caught_up().await?;

        let has_stalled = |it: &Value| {
            condition(it, "Stalled")["status"] == "True"
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
        };
        stage.git.commit(&[merged(empty, &with_objects(json!([crate::data::flaw(&rig.namespace)])))]).await?;
        umbrella.until("to give up", has_stalled).await?;
        stage.git.commit(&[merged(whole, &json!({"spec": {"values": {"size": 2}}}))]).await?;
        umbrella.ready().await?;
        assert!(has_finalizer(&db.read().await?, FLUX_FINALIZER));
        assert_intact(&disk).await
    })
}

/// An upgrade shows that the release's credentials work.
async fn upgrade(release: &Release) -> Result<()> {
    release.change(json!({"spec": {"values": {"size": 2}}})).await?;
    release.ready().await.map(drop)
}

#[test]
fn credentials_that_flux_does_not_apply_can_be_deleted_and_created_again() -> Result<()> {
    scenario(async |rig| {
        let (stage, tenant) = (Stage::set(rig).await?, Tenant::shared(rig).await?);
        let rights = json!({"rules": [{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}]});
        rig.api.apply(&merged(object(RBAC, "Role", &rig.namespace, "narrower"), &rights)).await?;
        let mut releases = vec![tenant.install(rig, "remote", json!({})).await?];
        let mut scripts = Vec::new();
        let file = |object: &Value| anyhow::Ok(scratch_file("object.json", object.to_string())?);
        for (name, verb) in [("reconciled", "auth reconcile"), ("forced", "apply --force")] {
            let (_, binding) = service_account(rig, name).await?;
            releases.push(rig.install_with(name, all([impersonating(name), stateless()])).await?);
            let narrower = merged(binding, &json!({"roleRef": {"kind": "Role", "name": "narrower"}}));
            scripts.push(format!("kubectl {verb} -f '{}'", file(&narrower)?.display()));
        }
        let secret = file(&tenant.secret)?;
        scripts.push(format!(
            "kubectl delete --wait=false -f '{0}' && kubectl create -f '{0}'",
            secret.display()
        ));
        stage.caught_up().await?;

        let mut failed = Vec::new();
        for script in &scripts {
            failed.extend(run(rig, script).await.err().map(|error| format!("{error:#}")));
        }
        assert_eq!(failed, [""; 0]);
        try_join_all(releases.iter().map(upgrade)).await.map(drop)
    })
}

#[test]
fn an_account_that_a_hook_makes_anew_outlasts_an_upgrade() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::set(rig).await?;
        let hooks = account(&rig.namespace, "deployer")
            .map(|it| annotated(&it, json!({"helm.sh/hook": "pre-install,pre-upgrade"})));
        let provider = rig.install_with("provider", all([stateless(), with_objects(json!(hooks))])).await?;
        let app = rig.install_with("app", all([impersonating("deployer"), stateless()])).await?;
        stage.caught_up().await?;
        let mut marked = Vec::new();
        for hook in &hooks {
            marked.push(has_finalizer(&rig.api.read(&path_of(hook)).await?, IN_USE));
        }

        provider.change(json!({"spec": {"values": {"size": 2}}})).await?;
        let ended = |it: &Value| {
            it["status"]["lastAttemptedGeneration"] == 2 && condition(it, "Ready")["status"] != "Unknown"
        };
        let upgraded = provider.until("to end its upgrade", ended).await?;
        for hook in &hooks {
            assert!(rig.api.uid_of(hook).await?.is_some(), "{} was only deleted", path_of(hook));
        }
        assert_eq!(condition(&upgraded, "Ready")["status"], "True");
        assert_eq!(marked, [false; 2], "Helm had to wait for the hold");
        upgrade(&app).await
    })
}

#[test]
fn a_chart_does_not_hang_on_the_credential_that_it_provides() -> Result<()> {
    scenario(async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let provider = rig.manifest("provider", all([stateless(), with_objects(json!(credentials))]));
        let provider = stage.git.install(&provider).await?;
        let objects = [provider.manifest.clone(), rig.manifest("db", impersonating("deployer"))];
        stage.git.commit(&objects).await?;
        let db = rig.find(&objects[1]).await?.installed().await?;
        let disk = db.write(ROWS).await?;
        tokio::try_join!(db.marked(HOLDS, true), in_use(rig, &credentials[0], true))?;

        stage.bad_merge(&[], &[&db.manifest], &disk).await?;
        provider.uninstalled().await?;
        stage.git.commit(&objects).await?;
        installed(rig, &objects.each_ref()).await?;
        upgrade(&db).await?;
        assert_intact(&disk).await
    })
}

#[test]
fn why_names_the_held_credential_that_an_uninstall_waits_for() -> Result<()> {
    scenario(async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let provider = rig.manifest("provider", all([stateless(), with_objects(json!(credentials))]));
        let provider = stage.git.install(&provider).await?;
        rig.install_with("app", all([stateless(), impersonating("deployer")])).await?;
        in_use(rig, &credentials[0], true).await?;
        stage.caught_up().await?;
        stage.crash().await?;

        stage.git.commit(&[]).await?;
        let why = wait_for("why to name the hold", async || {
            let holds = rig.cli(&format!("why {} -o json", provider.name)).await?.json()?["holds"].clone();
            Ok(items(&holds).iter().find(|it| it["cause"] == "credential-held").cloned())
        });
        assert_has(why.await?.to_string(), "/deployer");
        Ok(())
    })
}

#[test]
fn the_recommended_preset_delays_no_revocation() -> Result<()> {
    scenario(async |rig| {
        let (stage, [account, binding]) =
            (Stage::recommended(rig).await?, account(&rig.namespace, "deployer"));
        let objects = [account, binding, crate::credentials::as_deployer(rig, "app")];
        stage.git.commit(&objects).await?;
        installed(rig, &[&objects[2]]).await?;
        stage.caught_up().await?;
        rig.api.delete(&path_of(&objects[1])).await?.ok()?;
        assert!(rig.api.get(&path_of(&objects[1])).await?.is_none(), "the binding outlives its DELETE");
        Ok(())
    })
}

/// No Flux installs these: only the Kustomization's message matters, which a hundred refusals overfill.
#[test]
fn a_hundred_refused_releases_all_keep_their_credentials() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::set(rig).await?;
        let names = (0..100).map(|number| format!("app{number}"));
        let accounts: Vec<Value> =
            names.clone().map(|name| object("v1", "ServiceAccount", &rig.namespace, &name)).collect();
        let protected = json!({"metadata": {"annotations": {DELETION_POLICY: "confirm"}, "finalizers": [FLUX_FINALIZER]}});
        let releases = names.map(|name| {
            rig.manifest(&name, all([protected.clone(), served_by(flux::STOPPED), impersonating(&name)]))
        });
        let objects: Vec<Value> = accounts.iter().cloned().chain(releases).collect();
        let witness = stage.witness().await?;
        stage.git.commit(&objects).await?;
        for account in &accounts {
            in_use(rig, account, true).await?;
        }

        let refusal = stage.git.refused(&[]).await?;
        assert!(refusal.matches("HelmRelease/").count() < accounts.len(), "Flux cut nothing");
        stage.outlasts_the_grace(&accounts, &witness).await
    })
}

#[test]
fn a_prune_that_outlasts_the_grace_keeps_a_refused_releases_account() -> Result<()> {
    scenario(async |rig| {
        let (stage, account) = (Stage::set(rig).await?, object("v1", "ServiceAccount", &rig.namespace, "db"));
        let protected = json!({"metadata": {"annotations": {DELETION_POLICY: "confirm"}, "finalizers": [FLUX_FINALIZER]}});
        let db = rig.manifest("db", all([protected, served_by(flux::STOPPED), impersonating("db")]));
        let witness = stage.witness().await?;
        stage.git.commit(&[account.clone(), db]).await?;
        in_use(rig, &account, true).await?;

        let uid = rig.api.read(&path_of(&account)).await?["metadata"]["uid"].take();

        // No real prune can be stopped halfway, so this plays one: it has begun, and has deleted the account.
        let ready = json!({"type": "Ready", "status": "Unknown", "reason": "Progressing", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let status = format!("{}/status", path_of(&stage.git.kustomization));
        rig.api.patch(&status, json!({"status": {"conditions": [ready]}})).await?.ok()?;
        rig.api.delete(&path_of(&account)).await?.ok()?;
        stage.outlasts_the_grace(std::slice::from_ref(&account), &witness).await?;
        assert_eq!(rig.api.read(&path_of(&account)).await?["metadata"]["uid"], uid, "it was let go");

        // Health checks come after the prune, and may take minutes.
        let healthy = merged(ready.clone(), &json!({"type": "Healthy"}));
        rig.api.patch(&status, json!({"status": {"conditions": [ready, healthy]}})).await?.ok()?;
        wait_until("the revocation", async || {
            Ok(rig.api.get(&path_of(&account)).await?.is_none_or(|it| it["metadata"]["uid"] != uid))
        })
        .await
    })
}

#[test]
fn a_chart_that_templates_its_storage_namespace_does_not_wait_for_itself() -> Result<()> {
    scenario(async |rig| {
        let (stage, namespace) = (Stage::on_defaults(rig).await?, own_namespace(rig, "-own"));
        // Helm must have somewhere to write its first revision, and then adopts it.
        let name = rig.add_namespace("-own").await?;
        let there = json!({"spec": {"targetNamespace": name, "storageNamespace": name}});
        let manifest = rig.manifest("db", all([there, with_objects(json!([namespace]))]));
        let (db, disk) = stage.database(&approved(&manifest)).await?;

        // Its uninstall timeout is longer than the rig's patience.
        stage.git.commit(&[]).await?;
        tokio::try_join!(db.uninstalled(), disappears(rig, &namespace), disk.destroyed()).map(drop)
    })
}
