//! `audit --objects` and `audit --stranded`.

use crate::support::*;

#[test]
fn objects_that_outlived_their_release_are_found_and_kept_ones_set_apart() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let here = rig.namespace.as_str();
        let kept = annotated(&claim(here, "kept"), json!({"helm.sh/resource-policy": "keep"}));
        let stored_elsewhere = json!({"spec": {"storageNamespace": rig.add_namespace("-storage").await?}});
        let (lost, clean, leak, _live) = tokio::try_join!(
            rig.install_with("lost", stateless()),
            rig.install_with("clean", with_objects(json!([kept]))),
            rig.install_with("leak", all([stored_elsewhere, rig.chart_in("chart")])),
            rig.install("live"),
        )?;
        rig.api.delete(&path_of(&lost.records().await?[0])).await?.ok()?;
        leak.change(suspension(json!({}))).await?;
        for release in [&lost, &clean, &leak] {
            release.delete().await?;
            release.gone().await?;
        }
        let theirs =
            json!({"metadata": {"labels": {ORIGIN_NAMESPACE_LABEL: "fleet", ORIGIN_NAME_LABEL: "agent"}}});
        rig.api.apply(&merged(object("v1", "ConfigMap", here, "agent"), &theirs)).await?;

        let output = rig.cli("audit -A --objects -o json").await?;
        let report = output.json()?;
        let mut expected = vec![format!("ConfigMap {here}/lost"), format!("ClusterRole /{here}.lost")];
        // A suspended deletion leaves the chart that the real Flux made.
        let made_a_chart = leak.manifest["metadata"]["labels"][flux::LABEL] == flux::REAL;
        expected.extend(made_a_chart.then(|| format!("HelmChart flux-system/{here}-leak")));
        assert_eq!((listed(&report["objects"]), output.code), (expected.clone(), 1));
        assert_eq!(listed(&report["keptObjects"]), [format!("PersistentVolumeClaim {here}/kept")]);
        assert_eq!(listed(&report["foreignObjects"]), [format!("ConfigMap {here}/agent")]);
        assert_eq!(listed(&report["findings"]).len(), 1);

        let said = rig.cli("audit --objects").await?.stdout;
        assert_eq!(commands(&said).len(), expected.len(), "{said}");
        for command in commands(&said) {
            run(rig, command).await?;
        }
        rig.cli("audit --objects").await?.ok()?;
        assert!(rig.cli("audit -o json").await?.json()?.get("objects").is_none());

        let garbage = json!({"data": {"release": "anVuaw=="}});
        rig.api.patch(&path_of(&leak.records().await?[0]), garbage).await?.ok()?;
        let output = rig.cli("audit --objects -o json").await?;
        assert_eq!((listed(&output.json()?["objects"]), output.code), (Vec::new(), 2));
        Ok(())
    })
}

#[test]
fn releases_that_their_owner_has_let_go_are_stranded() -> Result<()> {
    scenario(async |rig| {
        let light = |name: &str| rig.manifest(name, stateless());
        let (git, paused) = (rig.git().await?, rig.git().await?);
        let spared = annotated(&light("spared"), json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"}));
        let kept_child = annotated(&light("child"), json!({"helm.sh/resource-policy": "keep"}));
        let parent = merged(light("parent"), &with_objects(json!([kept_child])));
        git.commit(&[light("listed"), spared, parent.clone()]).await?;
        paused.install(&light("left")).await?;
        let parent = rig.find(&parent).await?.installed().await?;
        let remote = json!({"kustomize.toolkit.fluxcd.io/name": "fleet", "kustomize.toolkit.fluxcd.io/namespace": "elsewhere"});
        rig.seed("remote", json!({"metadata": {"labels": remote}})).await?;
        rig.cli("audit --stranded").await?.ok()?;

        git.commit(&[light("listed")]).await?;
        rig.api.patch(&path_of(&paused.kustomization), json!({"spec": {"suspend": true}})).await?.ok()?;
        rig.api.delete(&path_of(&paused.kustomization)).await?.ok()?;
        tokio::try_join!(parent.gone(), disappears(rig, &paused.kustomization))?;
        let output = rig.cli("audit --stranded -o json").await?;
        let report = output.json()?;
        let found: Value = items(&report["stranded"])
            .iter()
            .map(|it| (text(&it["name"]), it["cleanup"].is_string()))
            .collect();
        assert_eq!((found, output.code), (json!({"child": true, "left": true, "spared": false}), 1));
        assert_eq!(listed(&report["foreignReleases"]), [format!("HelmRelease {}/remote", rig.namespace)]);

        // A failed apply may have made it, and left the inventory as it was.
        let labels = rig.api.read(&path_of(&light("listed"))).await?["metadata"]["labels"].take();
        git.refused(&[light("listed"), object("v1", "ConfigMap", &rig.namespace, "Not Valid")]).await?;
        rig.create("new", all([json!({"metadata": {"labels": labels}}), served_by(flux::STOPPED)])).await?;
        let report = rig.cli("audit --stranded -o json").await?.json()?;
        let new = items(&report["stranded"]).iter().find(|it| it["name"] == "new").context("not shown")?;
        assert_eq!(new["cleanup"], Value::Null);
        Ok(())
    })
}
