//! The sidecar and `restore` are each killed before and after every write.

use rig::process::{Daemon, command, scratch_file};
use rig::proxy::Proxy;
use rig::sidecar::Launch;

use super::*;

fn is_a_write(call: &Call) -> bool {
    call.is_write() && (call.path.contains("/persistentvolume") || call.path.contains("/pods/"))
}

/// Holds the write with this number, or else its answer, for good. The result says whether that has happened.
fn stop_at(proxy: &Proxy, number: usize, is_after: bool) -> impl Fn() -> bool {
    let (mut count, before) = (0, proxy.calls(is_a_write).len());
    proxy.set_rule(move |call| {
        count += usize::from(is_a_write(call));
        match is_after {
            _ if count != number + 1 || !is_a_write(call) => Fault::None,
            true => Fault::HoldAnswer(Gate::default()),
            false => Fault::Delay(Gate::default()),
        }
    });
    move || proxy.calls(is_a_write).get(before + number).is_some_and(|call| !is_after || call.code != 0)
}

/// Runs the story, and replaces the sidecar once that write is reached. False if it never is.
async fn with_a_crash(
    guard: &Guard<'_>,
    launch: &Launch<'_>,
    (number, is_after): (usize, bool),
    story: impl Future<Output = Result<()>>,
) -> Result<bool> {
    let end = async |sidecar: &Sidecar| {
        sidecar.daemon.kill().await?;
        guard.rig.api.delete(&path_of(&guard.lease().await?)).await.map(drop)
    };
    let (is_reached, mut story) = (stop_at(&launch.proxy, number, is_after), std::pin::pin!(story));
    let mut sidecar = launch.spawn().await?;
    let is_told = tokio::select! {
        told = &mut story => told.map(|()| true)?,
        reached = wait_until("the write", async || Ok(is_reached())) => reached.map(|()| false)?,
    };
    if !is_told {
        end(&sidecar).await?;
        sidecar = launch.spawn().await?;
        tokio::try_join!(story, sidecar.leads())?;
    }
    end(&sidecar).await.map(|()| is_reached())
}

#[test]
fn the_sidecar() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = rig.guard(alone(json!({}))).await?;
        let launch = guard.prepare_sidecar().await?;
        for (number, is_after) in (0..).flat_map(|number| [(number, false), (number, true)]) {
            let name = format!("data-{number}-{is_after}");
            let story = async {
                let disk = made_and_deleted(rig, &claim(&rig.namespace, &name)).await?;
                let to = format!("{}-{name}", rig.namespace);
                rig.cli(&format!("restore {name} --to {to}/data")).await?.ok()?;
                rig.api.create(&claim(&rig.add_namespace(&format!("-{name}")).await?, "data")).await?.ok()?;
                assert_restored(rig, &claim(&to, "data"), &disk, &name).await
            };
            if !with_a_crash(&guard, &launch, (number, is_after), story).await? {
                assert!(number >= 5, "it made {number} writes");
                break;
            }
        }
        let launch = guard.prepare_sidecar_with(&["--undo-keep=1s"]).await?;
        for is_after in [false, true] {
            let story = async {
                let data = claim(&rig.namespace, &format!("expires-{is_after}"));
                let disk = made(rig, &data).await?;
                rig.api.delete(&path_of(&data)).await?.ok()?;
                disk.destroyed().await
            };
            assert!(with_a_crash(&guard, &launch, (3, is_after), story).await?);
        }
        Ok(())
    })
}

/// With a namesake that a Pod holds, and no sidecar to help.
#[test]
fn restore() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (_guard, ns) = (rig.guard(alone(json!({}))).await?, &rig.namespace);
        rig.api.apply(&object("v1", "ServiceAccount", ns, "default")).await?;
        for (number, is_after) in (0..).flat_map(|number| [(number, false), (number, true)]) {
            let name = format!("data-{number}-{is_after}");
            let data = merged(claim(ns, &name), &json!({"metadata": {"finalizers": [UNDO]}}));
            let disk = made(rig, &data).await?.write("rows")?;
            rig.api.delete(&path_of(&data)).await?.ok()?;
            rig.cli("unmark --marks=undo").await?.ok()?;
            kept(rig, &disk).await?;
            let displaced = made(rig, &data).await?;
            let spec = json!({"spec": {
                "nodeName": "none", "terminationGracePeriodSeconds": 0, "containers": [{"name": "none", "image": "none"}],
                "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
            }});
            rig.api.create(&merged(object("v1", "Pod", ns, &name), &spec)).await?.ok()?;

            let proxy = Proxy::start(rig.api.clone()).await?;
            let (is_reached, mut first) =
                (stop_at(&proxy, number, is_after), command(rig::tools::guard_binary()?));
            first
                .args(["-n", ns, "restore", &name, "--yes"])
                .env("KUBECONFIG", scratch_file("kubeconfig", proxy.kubeconfig().to_string())?);
            let first = Daemon::spawn("restore", first)?;
            wait_until("the write", async || Ok(is_reached() || first.exit_status().is_some())).await?;
            first.kill().await?;
            rig.cli(&format!("restore {name} --yes")).await?.ok()?;
            assert_restored(rig, &data, &disk, "rows").await?;
            kept(rig, &displaced).await?;
            assert_eq!(displaced.read().await?, name);
            if !is_reached() {
                assert!(number >= 9, "it made {number} writes");
                break;
            }
        }
        Ok(())
    })
}
