//! Ordering: an operator outlives the apps that depend on it.

use rig::guard::Guard;

use crate::crashes::kill_after_every_write;
use crate::marks::turn_off;
use crate::prunes::*;
use crate::support::*;

fn light(rig: &Rig, name: &str, patch: Value) -> Value {
    rig.manifest(name, all([stateless(), patch]))
}

/// Prunes with the first release's Flux late, and shows that the others wait for it, each for the one before.
async fn prune_in_order(
    stage: &Stage<'_>,
    releases: &[Release],
    prune: impl Future<Output = Result<()>>,
) -> Result<()> {
    for (dependent, needed) in releases.iter().zip(&releases[1..]) {
        assert_has(
            needed.marked(NEEDED_BY, true).await?,
            &format!("{}/{}", dependent.namespace, dependent.name),
        );
    }
    let mut prune = Some(prune);
    try_join_all(releases.iter().map(|release| release.label(flux::LABEL, flux::STOPPED))).await?;
    for (index, release) in releases.iter().enumerate() {
        futures::future::OptionFuture::from(prune.take()).await.transpose()?;
        deleted(stage.rig, &release.manifest).await?;
        for later in &releases[index + 1..] {
            assert!(
                stage.rig.api.uid_of(&later.manifest).await?.is_some(),
                "{} went before {}",
                later.name,
                release.name
            );
        }
        release.label(flux::LABEL, text(&release.manifest["metadata"]["labels"][flux::LABEL])).await?;
    }
    Ok(())
}

#[test]
fn an_operator_is_there_to_clear_its_apps_finalizer() -> Result<()> {
    scenario(async |rig| {
        let (stage, operator) = (Stage::set(rig).await?, light(rig, "operator", json!({})));
        let thing = merged(
            object("v1", "ConfigMap", &rig.namespace, "thing"),
            &json!({"metadata": {"finalizers": [SLOW]}}),
        );
        let app = light(rig, "app", all([depending_on(&operator), with_objects(json!([thing]))]));
        stage.git.commit(&[operator.clone(), app.clone()]).await?;
        let releases = installed(rig, &[&app, &operator]).await?;
        releases[1].marked(NEEDED_BY, true).await?;
        let refusal = with_flux_late(&releases[..1], stage.git.refused(&[])).await?;
        assert_has(refusal, &format!("needed by {}/app", rig.namespace));
        deleted(rig, &thing).await?;
        assert_eq!(releases[1].leftovers().await?, ["ConfigMap", "ClusterRole", "record"]);
        rig.api.patch(&path_of(&thing), json!({"metadata": {"finalizers": null}})).await?.ok()?;
        stage.ends_clean(&releases, &[thing]).await
    })
}

#[test]
fn a_chain_of_three_across_namespaces_goes_in_order_with_the_namespaces() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::set(rig).await?;
        let namespaces = ["-a", "-b", "-c"].map(|suffix| own_namespace(rig, suffix));
        let c = light(rig, "c", within(&namespaces[2]));
        let b = light(rig, "b", all([within(&namespaces[1]), depending_on(&c)]));
        let a = light(rig, "a", all([within(&namespaces[0]), depending_on(&b)]));
        stage.git.commit(&[&namespaces[..], &[a.clone(), b.clone(), c.clone()]].concat()).await?;
        let releases = installed(rig, &[&a, &b, &c]).await?;
        for (namespace, release) in namespaces.iter().zip(&releases).skip(1) {
            blocked_by(
                rig,
                namespace,
                &format!("{}/{} (other releases need it)", release.namespace, release.name),
            )
            .await?;
        }
        prune_in_order(&stage, &releases, async { stage.git.refused(&[]).await.map(drop) }).await?;
        stage.ends_clean(&releases, &namespaces).await
    })
}

#[test]
fn an_operator_keeps_its_account_while_its_prune_is_refused() -> Result<()> {
    scenario(async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let operator = light(rig, "operator", impersonating("deployer"));
        let app = light(rig, "app", depending_on(&operator));
        stage.git.commit(&[&credentials[..], &[operator.clone(), app.clone()]].concat()).await?;
        let releases = installed(rig, &[&app, &operator]).await?;
        let witness = stage.witness().await?;
        try_join_all(credentials.iter().map(|object| in_use(rig, object, true))).await?;
        let prune = async {
            stage.git.refused(&[]).await?;
            stage.outlasts_the_grace(&credentials, &witness).await
        };
        prune_in_order(&stage, &releases, prune).await?;
        stage.ends_clean(&releases, &credentials).await
    })
}

#[test]
fn an_app_blocks_its_own_namespace_only_for_an_operator_with_crds() -> Result<()> {
    scenario(async |rig| {
        let (stage, namespace) = (Stage::set(rig).await?, own_namespace(rig, "-both"));
        let operator = light(rig, "operator", within(&namespace));
        let app = light(rig, "app", all([within(&namespace), depending_on(&operator)]));
        stage.git.commit(&[namespace.clone(), operator.clone(), app.clone()]).await?;
        let releases = installed(rig, &[&app, &operator]).await?;
        releases[1].marked(NEEDED_BY, true).await?;
        rig.api.send("DELETE", &path_of(&namespace), JSON, &json!({"dryRun": ["All"]})).await?.ok()?;

        let operator = approved(&merged(operator, &with_objects(json!([thing_crd(rig)]))));
        stage.git.commit(&[namespace.clone(), operator, app]).await?;
        blocked_by(rig, &namespace, &format!("{}/operator (other releases need it)", releases[1].namespace))
            .await?;
        prune_in_order(&stage, &releases, async { stage.git.refused(&[]).await.map(drop) }).await?;
        stage.ends_clean(&releases, &[namespace, thing_crd(rig)]).await
    })
}

#[test]
fn children_go_in_order_and_may_depend_on_their_parent() -> Result<()> {
    scenario(async |rig| {
        let (stage, operator) = (Stage::set(rig).await?, light(rig, "operator", json!({})));
        let app =
            light(rig, "app", json!({"spec": {"dependsOn": [{"name": "operator"}, {"name": "parent"}]}}));
        let parent = light(rig, "parent", with_objects(json!([operator, app])));
        stage.git.commit(std::slice::from_ref(&parent)).await?;
        let releases = installed(rig, &[&app, &operator, &parent]).await?;
        prune_in_order(&stage, &releases[..2], stage.git.commit(&[])).await?;
        stage.ends_clean(&releases, &[]).await
    })
}

#[test]
fn a_parents_upgrade_that_drops_both_ends_in_order() -> Result<()> {
    scenario(async |rig| {
        let (stage, operator) = (Stage::set(rig).await?, light(rig, "operator", json!({})));
        let app = light(rig, "app", depending_on(&operator));
        let parent = light(rig, "parent", with_objects(json!([operator, app])));
        let installed_parent = stage.git.install(&parent).await?;
        let releases = installed(rig, &[&app, &operator]).await?;
        let upgrade = async {
            stage.git.commit(&[light(rig, "parent", json!({}))]).await?;
            installed_parent.failed().await.map(drop)
        };
        prune_in_order(&stage, &releases, upgrade).await?;
        try_join_all(releases.iter().map(Release::uninstalled)).await?;
        installed_parent.ready().await.map(drop)
    })
}

#[test]
fn deleting_the_kustomization_ends_clean_too() -> Result<()> {
    scenario(async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let operator = light(rig, "operator", impersonating("deployer"));
        let app = light(rig, "app", all([depending_on(&operator), impersonating("deployer")]));
        stage.git.commit(&[&credentials[..], &[operator.clone(), app.clone()]].concat()).await?;
        let releases = installed(rig, &[&app, &operator]).await?;
        try_join_all(credentials.iter().map(|object| in_use(rig, object, true))).await?;
        let kustomization = &stage.git.kustomization;
        prune_in_order(&stage, &releases, async {
            rig.api.delete(&path_of(kustomization)).await?.ok().map(drop)
        })
        .await?;
        stage.ends_clean(&releases, &[&credentials[..], std::slice::from_ref(kustomization)].concat()).await
    })
}

#[test]
fn a_cycle_a_stranger_and_a_release_that_never_installed_do_not_count() -> Result<()> {
    scenario(async |rig| {
        let _stage = Stage::set_with(rig, json!({"ordering": {"crossNamespace": false}})).await?;
        let (operator, stranger) =
            (rig.seed("operator", json!({})).await?, rig.add_namespace("-stranger").await?);
        let needs_it = depending_on(&operator.manifest);
        rig.seed("stranger", all([needs_it.clone(), json!({"metadata": {"namespace": stranger}})])).await?;
        rig.create("new", all([needs_it.clone(), served_by(flux::STOPPED)])).await?;
        let app = rig.seed("app", needs_it).await?;
        assert_eq!(operator.marked(NEEDED_BY, true).await?, format!("{}/app", rig.namespace));

        let refusal = rig.api.delete(&operator.path).await?.refused()?;
        assert_has(rig.cli("why operator").await?.ok()?, commands(&refusal)[0]);
        assert_has(rig.cli("status").await?.ok()?, "needed by");
        assert_has(rig.cli("preview operator").await?.ok()?, "would refuse: it is needed by");
        assert!(!rig.cli("preview operator app").await?.ok()?.contains("would refuse"));
        assert_has(rig.cli("delete operator --yes").await?.stderr, "so nothing was deleted");
        operator.change(depending_on(&app.manifest)).await?;
        operator.marked(NEEDED_BY, false).await?;
        assert_eq!(app.annotation(NEEDED_BY).await?, Value::Null);

        operator.change(json!({"spec": {"dependsOn": null}})).await?;
        operator.marked(NEEDED_BY, true).await?;
        run(rig, commands(&refusal)[0]).await?;
        operator.delete().await
    })
}

#[test]
fn delete_and_teardown_wait_for_the_mark() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::set(rig).await?;
        for command in ["delete operator app --yes", "teardown --yes"] {
            let operator = rig.install_with("operator", stateless()).await?;
            let app = rig.install_with("app", all([stateless(), depending_on(&operator.manifest)])).await?;
            operator.marked(NEEDED_BY, true).await?;
            rig.cli(command).await?.ok()?;
            tokio::try_join!(app.uninstalled(), operator.uninstalled())?;
        }
        assert_eq!(stage.guard.records().await?, [Value::Null; 0]);
        Ok(())
    })
}

#[test]
fn a_dead_tenants_releases_do_not_keep_the_release_of_their_cluster() -> Result<()> {
    scenario(async |rig| {
        let (stage, tenant) = (Stage::set_with(rig, short_graces()).await?, Tenant::shared(rig).await?);
        rig.git().await?.commit(std::slice::from_ref(&tenant.secret)).await?;
        let cluster = light(rig, "cluster", json!({}));
        let remote = json!({
            "metadata": {"labels": {CLUSTER_RELEASE_LABEL: "cluster"}},
            "spec": {"kubeConfig": {"secretRef": {"name": "tenant-kubeconfig"}}},
        });
        let child = light(rig, "child", all([remote, depending_on(&cluster)]));
        stage.git.commit(&[cluster.clone(), child.clone()]).await?;
        let releases = installed(rig, &[&child, &cluster]).await?;
        releases[1].marked(NEEDED_BY, true).await?;
        in_use(rig, &tenant.secret, true).await?;
        tenant.corrupt_kubeconfig(rig).await?;
        stage.git.push(&[]).await?;
        assert_eq!(stage.guard.record(&releases[0]).await?["outcome"], "abandoned");
        releases[1].uninstalled().await?;
        stage.git.ready().await?;
        in_use(rig, &tenant.secret, false).await
    })
}

#[test]
fn where_flux_drops_a_refused_prune_status_and_audit_give_the_command() -> Result<()> {
    scenario(async |rig| {
        let (_stage, git) = (Stage::set(rig).await?, rig.git_with(served_by(flux::LEGACY)).await?);
        let operator = light(rig, "operator", json!({}));
        let app = light(rig, "app", depending_on(&operator));
        git.commit(&[operator.clone(), app.clone()]).await?;
        let releases = installed(rig, &[&app, &operator]).await?;
        releases[1].marked(NEEDED_BY, true).await?;
        with_flux_late(&releases[..1], git.refused(&[])).await?;
        releases[1].marked(NEEDED_BY, false).await?;
        let command = format!("helmrelease-guard delete -n {} operator", rig.namespace);
        // Also once the next reconcile has wiped the refusal.
        for _ in 0..2 {
            let (status, audit) = (rig.cli("status").await?.ok()?, rig.cli("audit --stranded").await?.stdout);
            assert_has(&status, "WILL NOT RETRY PRUNING");
            assert_has(&audit, "Flux will not try to prune it again");
            [status, audit].into_iter().for_each(|said| assert_has(said, &command));
            git.retry().await?;
        }
        run(rig, &format!("{command} --yes")).await?;
        releases[1].uninstalled().await
    })
}

/// An operator with an account, and its app. It returns once every kind of mark is on.
async fn marked_pair(rig: &Rig, git: &rig::git::Git<'_>) -> Result<(Vec<Release>, [Value; 2])> {
    let (credentials, operator) =
        (account(&rig.namespace, "deployer"), light(rig, "operator", impersonating("deployer")));
    let app = light(rig, "app", depending_on(&operator));
    git.commit(&[&credentials[..], &[operator.clone(), app.clone()]].concat()).await?;
    let releases = installed(rig, &[&app, &operator]).await?;
    releases[1].marked(NEEDED_BY, true).await?;
    try_join_all(credentials.iter().map(|object| in_use(rig, object, true))).await?;
    held(rig, &rig.namespace, true).await?;
    Ok((releases, credentials))
}

async fn assert_unmarked(rig: &Rig, releases: &[Release], credentials: &[Value]) -> Result<()> {
    for object in
        releases.iter().map(|release| &release.manifest).chain(credentials).chain([&own_namespace(rig, "")])
    {
        let metadata =
            merged(rig.api.read(&path_of(object)).await?["metadata"].take(), &json!({"managedFields": null}));
        assert!(!metadata.to_string().contains("helmrelease-guard.io/"), "{metadata}");
    }
    Ok(())
}

/// Alone, since another scenario's sidecar would finish the work.
#[test]
fn killed_after_every_write_a_prune_still_ends_clean() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (guard, git) = (rig.guard(everything_on()?).await?, rig.git().await?);
        let story = async {
            let (releases, credentials) = marked_pair(rig, &git).await?;
            git.refused(&[]).await?;
            try_join_all(releases.iter().map(Release::uninstalled)).await?;
            try_join_all(credentials.iter().map(|object| disappears(rig, object))).await?;
            git.ready().await?;
            held(rig, &rig.namespace, false).await
        };
        assert!(kill_after_every_write(&guard, story).await? >= 6);
        assert_eq!(guard.records().await?, [Value::Null; 0]);
        Ok(())
    })
}

/// Alone, since these take every mark in the cluster.
#[test]
fn the_sweep_an_upgrade_and_removal_by_hand_each_leave_no_mark() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let values = merged(everything_on()?, &json!({"sidecar": {"selector": ""}}));
        let (guard, git) = (Guard::by_helm(rig, &values).await?, rig.git().await?);
        let every_object = [
            "HelmRelease NS/operator",
            "Namespace NS",
            "ServiceAccount NS/deployer",
            "RoleBinding NS/deployer",
        ];
        let accounts_for_each = |report: String| {
            let unmarked: Vec<&str> =
                report.lines().filter_map(|line| line.strip_prefix("Unmarked: ")).collect();
            assert_eq!(unmarked, every_object.map(|it| it.replace("NS", &rig.namespace)));
        };
        for way in ["by hand", "sweep", "upgrade"] {
            let sidecar = guard.sidecar().await?;
            let (releases, credentials) = marked_pair(rig, &git).await?;
            sidecar.stop().await?;
            match way {
                "by hand" => {
                    _ = run(rig, &rig::tools::block_after("docs/removal.md", "To remove the marks")?).await?
                }
                "sweep" => accounts_for_each(guard.prepare_sweep(&[]).await?.run().await?.ok()?),
                _ => {
                    let off = ["ordering", "credentialHold", "namespaceHold", "namespaceRefusal"]
                        .map(|it| format!("{it}.enabled=false"));
                    accounts_for_each(turn_off(&guard, &off.join(",")).await?);
                }
            }
            assert_unmarked(rig, &releases, &credentials).await?;
        }
        Ok(())
    })
}
