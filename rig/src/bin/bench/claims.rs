//! What the guard adds to a write to a claim, and to the DELETE of one that has no mark.

use std::time::{Duration, Instant};

use anyhow::Result;
use rig::api::{JSON, collection, path_of, text};
use rig::cluster::Cluster;
use rig::guard::{Guard, of_kind};
use rig::policy_server::ADMISSION;
use rig::{Rig, isolated};
use serde_json::json;

use crate::{claim, median};

const BINDING: &str = "ValidatingAdmissionPolicyBinding";
const PAIRS: usize = 60;
const EACH: usize = 100;

/// One control plane, on which the chart's admission policies are bound and unbound by turns: two differ by more than
/// the guard adds. Its speed drifts, so each block is compared with its neighbour. No sidecar runs, since its work is
/// no part of a request.
pub fn run() -> Result<()> {
    isolated(Cluster::without_volumes(), async |rig| {
        let everywhere = json!({
            "policy": {"enabled": false, "namespaceSelector": null}, "namespaceHold": {"namespaceSelector": null},
        });
        let guard = rig.guard(everywhere).await?;
        let mut pairs: Vec<[[Duration; 2]; 2]> = Vec::new();
        for round in 0..PAIRS {
            let mut pair = [[Duration::ZERO; 2]; 2];
            for is_guarded in [round % 2 == 0, round % 2 == 1] {
                bind(&guard, is_guarded).await?;
                pair[usize::from(is_guarded)] = measure(rig).await?;
            }
            pairs.push(pair);
        }
        for (index, what) in ["a write to a claim", "the DELETE of an unmarked claim"].into_iter().enumerate()
        {
            let [without, with] = [0, 1].map(|side| median(pairs.iter().map(|it| it[side][index]).collect()));
            let mut ratios = Vec::from_iter(
                pairs.iter().map(|[plain, guarded]| guarded[index].div_duration_f64(plain[index])),
            );
            ratios.sort_by(f64::total_cmp);
            let [low, middle, high] = [1, 2, 3].map(|quarter| ratios[PAIRS * quarter / 4]);
            println!(
                "{what}: {with:.2?} against {without:.2?}, {middle:.3}x (median of {PAIRS} pairs, half of them from {low:.3} to {high:.3})"
            );
        }
        Ok(())
    })
}

/// The API server ignores a policy that has no binding, so the sentinels lose theirs.
async fn bind(guard: &Guard<'_>, is_bound: bool) -> Result<()> {
    let (api, all) = (&guard.rig.api, collection(ADMISSION, BINDING, ""));
    for binding in of_kind(&guard.objects, BINDING) {
        match is_bound {
            true => drop(api.apply(binding).await?),
            false => drop(api.delete(&path_of(binding)).await?),
        }
    }
    guard.admission_policies_loaded().await?;
    for binding in api.list(&all).await? {
        let name = text(&binding["metadata"]["name"]);
        if name.starts_with("rig-") {
            api.delete(&format!("{all}/{name}")).await?;
        }
    }
    Ok(())
}

/// The medians of a write and of a DELETE.
async fn measure(rig: &Rig) -> Result<[Duration; 2]> {
    let (mut writes, mut deletions) = (Vec::new(), Vec::new());
    for _ in 0..EACH {
        let claim = claim(&rig.namespace, &format!("c{}", rig::process::serial()));
        rig.api.create(&claim).await?.ok()?;
        let started = Instant::now();
        rig.api.patch(&path_of(&claim), json!({"metadata": {"labels": {"written": "yes"}}})).await?.ok()?;
        let written = Instant::now();
        rig.api.send("DELETE", &path_of(&claim), JSON, &json!({})).await?.ok()?;
        deletions.push(written.elapsed());
        writes.push(written - started);
    }
    Ok([writes, deletions].map(median))
}
