//! A Ready install can enforce nothing, so the sidecar keeps testing that it does.

use jiff::Timestamp;
use tokio::time::sleep;

use super::metrics::Metrics;
use crate::engine::Engine;
use guard_client::ApiResult;
use guard_client::enforcement::{Installed, Tester};
use guard_model::enforcement::{State, Test, rights};
use guard_model::release::Key;
use guard_model::stakes::coverage::{self, Coverage};
use guard_model::timing::{LEASE_RENEW, TEST_AGAIN, TEST_EVERY};

/// Returns once each rule is at work as this sidecar's own revision of the chart has it. Until then the Pod has not
/// started, so Helm waits, and an upgrade keeps the last Pod.
pub async fn await_enforcement(engine: &Engine, installed: &Installed) {
    let (mut tester, mut said) = (Tester::new(&engine.cluster, installed), None);
    loop {
        let rules = tester.test().await;
        let cause =
            match rules.iter().filter(|it| !installed.is_as_meant(it)).find_map(|it| it.fault.as_ref()) {
                Some(fault) => fault.cause.clone(),
                None if tester.is_outdated => {
                    "the policy server still runs an earlier module or earlier settings".to_owned()
                }
                None => return tracing::info!("admission is at work"),
            };
        if said.replace(cause.clone()).as_ref() != Some(&cause) {
            tracing::info!(cause, "waiting for admission");
        }
        sleep(LEASE_RENEW).await;
    }
}

/// The leader's. Never returns.
pub async fn keep_testing(engine: &Engine, installed: &Installed, metrics: &Metrics, config_map: &Key) {
    let (mut tester, mut said) = (Tester::new(&engine.cluster, installed), None);
    loop {
        let result = async {
            let test = run(&mut tester, engine, metrics).await?;
            metrics.set_test(Some(&test));
            if said.replace(test.state) != Some(test.state) {
                tracing::info!(state = test.state.name(), "tested admission");
            }
            tester.cluster.publish_test(config_map, &test).await?;
            ApiResult::Ok(
                test.rules.iter().all(|it| installed.is_as_meant(it)) && test.missing_rights.is_empty(),
            )
        };
        let is_well = result.await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot test admission and publish the result");
            metrics.set_test(None);
            false
        });
        count_data(engine, metrics);
        sleep(if is_well { TEST_EVERY } else { TEST_AGAIN }).await;
    }
}

async fn run(tester: &mut Tester<'_>, engine: &Engine, metrics: &Metrics) -> ApiResult<Test> {
    let granted = tester.cluster.own_rules().await?.resource_rules;
    let rules = tester.test().await;
    Ok(Test {
        tested_at: Timestamp::now(),
        state: State::of(&rules),
        rules,
        missing_rights: rights::missing(&engine.settings, &granted),
        marks_behind_seconds: metrics.marks_behind().as_secs(),
    })
}

fn count_data(engine: &Engine, metrics: &Metrics) {
    let (mut guarded, mut others) = (0, 0);
    for (_, coverage) in coverage::all(&engine.cache.borrow().world) {
        *if coverage == Coverage::Guarded { &mut guarded } else { &mut others } += 1;
    }
    metrics.set_data(guarded, others);
}
