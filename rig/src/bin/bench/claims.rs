//! What the guard adds to a write to a claim, and to the DELETE of one that has no mark.

use std::time::{Duration, Instant};

use anyhow::Result;
use rig::api::{JSON, collection, path_of};
use rig::cluster::Cluster;
use rig::guard::of_kind;
use rig::{Rig, isolated};
use serde_json::{Value, json};

use crate::{claim, median};

const BLOCKS: usize = 20;
const EACH: usize = 100;

/// One control plane, on which the chart's admission policies are put in and taken out by turns: two differ by more
/// than the guard adds. No sidecar runs, since its work is no part of a request.
pub fn run() -> Result<()> {
    isolated(Cluster::without_volumes(), async |rig| {
        let guard = rig.guard(json!({"policy": {"enabled": false}})).await?;
        let bindings: Vec<&Value> = of_kind(&guard.objects, "ValidatingAdmissionPolicyBinding").collect();
        let policies: Vec<&Value> = of_kind(&guard.objects, "ValidatingAdmissionPolicy").collect();
        let mut times: [[Vec<Duration>; 2]; 2] = Default::default();
        for block in 0..2 * BLOCKS {
            let is_guarded = matches!(block % 4, 1 | 2);
            for object in policies.iter().chain(&bindings) {
                match is_guarded {
                    true => drop(rig.api.apply(object).await?),
                    false => drop(rig.api.delete(&path_of(object)).await?),
                }
            }
            guard.admission_policies_loaded().await?;
            for kind in ["ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"] {
                let all = collection(rig::policy_server::ADMISSION, kind, "");
                for sentinel in rig
                    .api
                    .list(&all)
                    .await?
                    .iter()
                    .filter_map(|it| it["metadata"]["name"].as_str())
                    .filter(|it| it.starts_with("rig-"))
                {
                    rig.api.delete(&format!("{all}/{sentinel}")).await?;
                }
            }
            measure(rig, &mut times[usize::from(is_guarded)]).await?;
        }
        let [plain, guarded] = times.map(|side| side.map(median));
        for (index, what) in ["a write to a claim", "the DELETE of an unmarked claim"].into_iter().enumerate()
        {
            let (with, without) = (guarded[index], plain[index]);
            println!(
                "{what}: {with:.2?} against {without:.2?}, {:.2}x (median of {})",
                with.div_duration_f64(without),
                BLOCKS * EACH
            );
        }
        Ok(())
    })
}

async fn measure(rig: &Rig, [writes, deletions]: &mut [Vec<Duration>; 2]) -> Result<()> {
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
    Ok(())
}
