//! The credential hold: what an uninstall runs with outlives it, and not much longer.

use crate::prunes::*;
use crate::support::*;

pub fn as_deployer(rig: &Rig, name: &str) -> Value {
    rig.manifest(name, all([impersonating("deployer"), stateless()]))
}

fn role(namespace: &str, name: &str) -> Value {
    merged(
        object(RBAC, "Role", namespace, name),
        &json!({"rules": [{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}]}),
    )
}

/// An account, its binding, and a Role of their own.
fn account_with_role(namespace: &str) -> [Value; 3] {
    let [account, binding] = account(namespace, "deployer");
    [
        account,
        merged(binding, &json!({"roleRef": {"kind": "Role", "name": "deployer"}})),
        role(namespace, "deployer"),
    ]
}

#[test]
fn a_release_is_pruned_with_its_account_its_binding_or_its_role() -> Result<()> {
    scenario(async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account_with_role(&rig.namespace));
        for (index, pruned) in credentials.iter().enumerate() {
            let app = as_deployer(rig, &format!("app{index}"));
            stage.git.commit(&[&credentials[..], std::slice::from_ref(&app)].concat()).await?;
            let releases = installed(rig, &[&app]).await?;
            in_use(rig, pruned, true).await?;
            let staying: Vec<Value> = credentials.iter().filter(|it| *it != pruned).cloned().collect();
            with_flux_late(&releases, stage.git.commit(&staying)).await?;
            stage.ends_clean(&releases, std::slice::from_ref(pruned)).await?;
            try_join_all(staying.iter().map(|object| in_use(rig, object, false))).await?;
        }
        Ok(())
    })
}

#[test]
fn eight_releases_are_pruned_with_their_kubeconfig() -> Result<()> {
    scenario(async |rig| {
        let (stage, tenant) = (Stage::set(rig).await?, Tenant::shared(rig).await?);
        let remote = json!({"spec": {"kubeConfig": {"secretRef": {"name": "tenant-kubeconfig"}}}});
        let mut objects: Vec<Value> =
            (0..8).map(|n| rig.manifest(&format!("app{n}"), all([remote.clone(), stateless()]))).collect();
        objects.push(tenant.secret.clone());
        stage.git.commit(&objects).await?;
        let mut releases = installed(rig, &objects[..8].iter().collect::<Vec<_>>()).await?;
        releases.iter_mut().for_each(|release| release.target = tenant.plane.api.clone());
        in_use(rig, &tenant.secret, true).await?;
        with_flux_late(&releases, stage.git.commit(&[])).await?;
        stage.ends_clean(&releases, &objects).await
    })
}

#[test]
fn a_parent_chart_holds_an_account_its_binding_and_a_child() -> Result<()> {
    scenario(async |rig| {
        let (stage, [account, binding]) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let child = as_deployer(rig, "child");
        let parent =
            rig.manifest("parent", all([stateless(), with_objects(json!([account, binding, child]))]));
        stage.git.commit(std::slice::from_ref(&parent)).await?;
        let releases = installed(rig, &[&parent, &child]).await?;
        tokio::try_join!(in_use(rig, &account, true), in_use(rig, &binding, true))?;
        let prune = async {
            stage.git.commit(&[]).await?;
            tokio::try_join!(deleted(rig, &account), deleted(rig, &binding), deleted(rig, &child))
        };
        with_flux_late(&releases[1..], prune).await?;
        stage.ends_clean(&releases, &[account, binding]).await
    })
}

#[test]
fn a_tenant_is_pruned_with_its_namespace() -> Result<()> {
    scenario(async |rig| {
        let (stage, namespace) = (Stage::set(rig).await?, own_namespace(rig, "-tenant"));
        let [account, binding] = account(text(&namespace["metadata"]["name"]), "deployer");
        let app = merged(as_deployer(rig, "app"), &within(&namespace));
        let objects = [namespace, account, binding, app];
        stage.git.commit(&objects).await?;
        let releases = installed(rig, &[&objects[3]]).await?;
        tokio::try_join!(in_use(rig, &objects[1], true), in_use(rig, &objects[2], true))?;
        with_flux_late(&releases, stage.git.commit(&[])).await?;
        stage.ends_clean(&releases, &objects).await
    })
}

#[test]
fn shared_credentials_stay_marked_for_whoever_remains() -> Result<()> {
    scenario(async |rig| {
        let (stage, [account, binding]) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let objects = [account, binding, as_deployer(rig, "a"), as_deployer(rig, "b"), as_deployer(rig, "c")];
        stage.git.commit(&objects).await?;
        let releases = installed(rig, &[&objects[2], &objects[3], &objects[4]]).await?;
        stage.git.commit(&objects[..4]).await?;
        stage.sidecar.outcome(&releases[2]).await?;
        tokio::try_join!(in_use(rig, &objects[0], true), in_use(rig, &objects[1], true))?;
        let prune = async {
            stage.git.commit(&[]).await?;
            stage.sidecar.outcome(&releases[0]).await
        };
        with_flux_late(&releases[1..2], prune).await?;
        stage.ends_clean(&releases, &objects).await
    })
}

/// Alone, since any other sidecar would take the mark off.
#[test]
fn the_sweep_unmarks_a_binding_that_changes_under_it() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = rig.guard(everything_on()?).await?;
        let [_, binding] = account(&rig.namespace, "deployer");
        rig.api.apply(&merged(binding.clone(), &json!({"metadata": {"finalizers": [IN_USE]}}))).await?;
        let (sweep, unmarks) = (guard.prepare_sweep(&[]).await?, |call: &Call| {
            call.is_write() && call.path.contains("/rolebindings/")
        });
        let gate = sweep.proxy.delay(unmarks);
        let delete = async {
            sweep.proxy.sees(1, unmarks).await?;
            rig.api.delete(&path_of(&binding)).await?.ok()?;
            gate.open();
            anyhow::Ok(())
        };
        assert_has(tokio::try_join!(sweep.run(), delete)?.0.ok()?, "Unmarked: RoleBinding");
        disappears(rig, &binding).await
    })
}

/// The revert is applied onto credentials that are still terminating. Alone, so that this sidecar frees them.
#[test]
fn reverting_a_refused_prune_brings_its_credentials_back() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (stage, [account, binding]) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let objects = [account, binding, rig.manifest("db", impersonating("deployer"))];
        stage.git.commit(&objects).await?;
        installed(rig, &[&objects[2]]).await?[0].marked(HOLDS, true).await?;
        try_join_all(objects[..2].iter().map(|object| in_use(rig, object, true))).await?;
        stage.git.refused(&[]).await?;
        let asks_flux = |call: &Call| call.is_write() && call.path.contains("/kustomizations/");
        stage.sidecar.proxy.refuse(503, asks_flux);
        stage.git.commit(&objects).await?;
        try_join_all(objects[..2].iter().map(|object| disappears(rig, object))).await?;
        stage.sidecar.proxy.sees(2, |call| asks_flux(call) && call.code == 503).await?;
        stage.sidecar.proxy.heal();
        for object in &objects[..2] {
            wait_for("it to be back", async || rig.api.uid_of(object).await).await?;
            in_use(rig, object, true).await?;
        }

        // One that is revoked by hand stays away until Flux's own next run.
        wait_until("both requests", async || {
            Ok(stage.sidecar.logged("asked Flux to apply it again").len() == 2)
        })
        .await?;
        stage.git.retry().await?;
        // Times are whole seconds, and within one Flux counts as the later.
        let applied_by = jiff::Timestamp::now().as_second();
        wait_until("the next second", async || Ok(jiff::Timestamp::now().as_second() > applied_by)).await?;
        rig.api.delete(&path_of(&objects[1])).await?.ok()?;
        disappears(rig, &objects[1]).await?;
        stage.caught_up().await?;
        assert_eq!(rig.api.uid_of(&objects[1]).await?, None);
        Ok(())
    })
}

#[test]
fn only_what_a_release_alone_needs_is_held_and_a_revocation_goes_through() -> Result<()> {
    scenario(async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account_with_role(&rig.namespace));
        let also_naming = |name: &str, kind: &str, subject: &str| {
            let mut binding = merged(
                credentials[1].clone(),
                &json!({"metadata": {"name": name}, "roleRef": {"name": name}}),
            );
            binding["subjects"] = json!([binding["subjects"][0], {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": subject}]);
            [binding, role(&rig.namespace, name)]
        };
        let flux = also_naming("flux", "User", &format!("gotk:{}:reconciler", rig.namespace));
        let people =
            [also_naming("group", "Group", "developers"), also_naming("user", "User", "ann")].concat();
        let others = [people, account(&rig.namespace, "unused").to_vec()].concat();
        stage.git.commit(&[&others[..], &credentials, &flux].concat()).await?;
        let own = merged(credentials[1].clone(), &json!({"metadata": {"name": "in-its-chart"}}));
        let app = rig.install_with("app", all([impersonating("deployer"), stateless()])).await?;
        let labelled = json!({"metadata": {"labels": {ORIGIN_NAMESPACE_LABEL: rig.namespace, ORIGIN_NAME_LABEL: "app"}}});
        rig.api.apply(&merged(own.clone(), &labelled)).await?;
        try_join_all(credentials.iter().chain(&flux).map(|object| in_use(rig, object, true))).await?;

        rig.api.delete(&path_of(&credentials[1])).await?.ok()?;
        disappears(rig, &credentials[1]).await?;
        for object in others.iter().chain([&own, &object(RBAC, "ClusterRole", "", "cluster-admin")]) {
            assert!(!has_finalizer(&rig.api.read(&path_of(object)).await?, IN_USE), "{object}");
        }
        app.orphan().await?;
        in_use(rig, &credentials[0], false).await?;
        assert_eq!(stage.sidecar.logged("needs attention"), [Value::Null; 0]);
        Ok(())
    })
}

/// Alone, since every sidecar lets go of a credential whose time is up.
#[test]
fn an_uninstall_that_never_ends_frees_its_credentials_on_record() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let hold = json!({"credentialHold": {"timeout": "9s", "defaultServiceAccount": "fallback"}});
        let (stage, credentials) = (Stage::set_with(rig, hold).await?, account(&rig.namespace, "deployer"));
        let fallback = object("v1", "ServiceAccount", &rig.namespace, "fallback");
        rig.git().await?.commit(std::slice::from_ref(&fallback)).await?;
        let app = as_deployer(rig, "app");
        stage.git.commit(&[&credentials[..], std::slice::from_ref(&app)].concat()).await?;
        let releases = installed(rig, &[&app]).await?;
        in_use(rig, &credentials[0], true).await?;
        let prune = async {
            stage.git.commit(&credentials[1..]).await?;
            disappears(rig, &credentials[0]).await?;
            rig.cli("why app").await?.ok()
        };
        let why = with_flux_late(&releases, prune).await?;
        let freed = format!("let go of ServiceAccount {}/deployer at its timeout", rig.namespace);
        assert_has(why, &freed);
        assert_has(&stage.guard.event("CredentialTimedOut").await?["note"], "after 9s");
        let record = stage.guard.record(&releases[0]).await?;
        assert_eq!(record["outcome"], "leaked");
        assert_has(&record["reason"], &freed);

        in_use(rig, &fallback, false).await?;
        rig.seed("nameless", json!({})).await?;
        in_use(rig, &fallback, true).await
    })
}
