//! Users' writes against Flux's read and its three writes. These need the stand-in's pause points.

use futures::{StreamExt, TryStreamExt};

use crate::policy::policy_alone;
use crate::support::*;

#[test]
fn a_stale_finalizer_patch_lands_after_the_resume() -> Result<()> {
    let window = async |rig: &Rig, name: &str| {
        let disk = rig.install_with(name, served_by(flux::STAND_IN)).await?;
        disk.suspend_as("repair-tool").await?;
        disk.handled().await?;
        let flux = rig.pause(&disk, Point::AfterRead);
        disk.delete().await?;
        flux.reached().await?;
        disk.resume().await?;
        drop(flux);
        disk.leftovers_after_deletion().await
    };
    scenario(async |rig| {
        assert_eq!(window(rig, "unguarded").await?, EVERYTHING);
        let _guard = rig.guard(policy_alone()).await?;
        assert_eq!(window(rig, "guarded").await?, [""; 0]);
        Ok(())
    })
}

/// Every interleaving of `writes` (Suspend, Delete, Resume, Edit) with Flux's four steps, written f.
fn orderings(writes: &str, flux_steps: usize) -> Vec<String> {
    let after = |first: char, rest: Vec<String>| rest.into_iter().map(move |rest| format!("{first}{rest}"));
    let mut all: Vec<String> = writes
        .chars()
        .flat_map(|write| after(write, orderings(&writes.replace(write, ""), flux_steps)))
        .collect();
    if flux_steps > 0 {
        all.extend(after('f', orderings(writes, flux_steps - 1)));
    }
    if all.is_empty() { vec![String::new()] } else { all }
}

/// A resume before the suspension writes nothing, so where it stands makes no difference.
fn distinct_orderings() -> Vec<String> {
    let all = orderings("sdre", 4);
    assert_eq!(all.len(), 1680);
    let without_no_op =
        |order: String| if order.find('r') < order.find('s') { order.replace('r', "") } else { order };
    all.into_iter().map(without_no_op).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

async fn leaks(rig: &Rig, order: &str) -> Result<bool> {
    let flux = rig.cluster.stand_in.pause(&path_of(&rig.manifest(order, json!({}))), Point::BeforeRead);
    let release = rig.seed(order, served_by(flux::STAND_IN)).await?;
    flux.reached().await?;
    let mut points =
        [Point::AfterRead, Point::AfterConditions, Point::AfterFinalizers, Point::AfterStatus].into_iter();
    for step in order.chars() {
        let reply = match step {
            's' => release.patch(suspension(json!({SUSPENDED_BY: "repair-tool"}))).await?,
            'r' => release.patch(json!({"spec": {"suspend": false}})).await?,
            'e' => release.patch(json!({"spec": {"interval": "2h"}})).await?,
            'd' => rig.api.delete(&release.path).await?,
            _ => {
                let point = points.next().context("too many steps")?;
                if point == Point::AfterRead {
                    flux.sees(release.get().await?.as_ref()).await?;
                }
                flux.advance_to(point).await?;
                continue;
            }
        };
        assert!([200, 404].contains(&reply.code), "{order}: {reply:?}");
    }
    drop(flux);
    Ok(!release.leftovers_after_deletion().await?.is_empty())
}

async fn leaking(rig: &Rig, orders: Vec<String>) -> Result<Vec<String>> {
    let check =
        async |order: String| Ok(leaks(rig, &order).await.with_context(|| order.clone())?.then_some(order));
    futures::stream::iter(orders)
        .map(check)
        .buffer_unordered(6)
        .try_filter_map(async |order| Ok(order))
        .try_collect()
        .await
}

#[test]
#[ignore = "it takes both cores, so `make test` runs it after the others"]
fn every_ordering_ends_uninstalled() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(policy_alone()).await?;
        let orders = distinct_orderings();
        assert_eq!(orders.len(), 1050);
        assert_eq!(leaking(rig, orders).await?, [""; 0]);
        Ok(())
    })
}

#[test]
fn the_same_orderings_leak_with_the_policy_off() -> Result<()> {
    scenario(async |rig| {
        let leaked = leaking(rig, distinct_orderings().into_iter().step_by(25).collect()).await?;
        assert!(!leaked.is_empty() && leaked.len() < 42, "{leaked:?}");
        Ok(())
    })
}
