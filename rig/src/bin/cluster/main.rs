//! `make test-cluster`: the guard's whole life on a real cluster, with real Pods. CONTRIBUTING.md has its variables.
//! usage: cluster [--only-look] [data] [faults] [undo] [removal] [upgrade]

mod database;
mod faults;
mod lifecycle;
mod site;
mod undo;
mod watchdog;

use anyhow::{Result, ensure};

use self::site::{Site, step};

const PARTS: [&str; 5] = ["data", "faults", "undo", "removal", "upgrade"];

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    rig::block_on(async {
        let site = Site::open().await?;
        if chosen == ["--only-look"] {
            return Ok(());
        }
        ensure!(chosen.iter().all(|it| PARTS.contains(&it.as_str())), "the parts are {}", PARTS.join(", "));
        let result = run(&site, |part| chosen.is_empty() || chosen.iter().any(|it| it == part)).await;
        if result.is_err() {
            let state = site
                .shell("kubectl get pods,helmreleases,kustomizations -A; helmrelease-guard check")
                .await?;
            eprintln!("{}{}", state.stdout, state.stderr);
        }
        result
    })
}

async fn run(site: &Site, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    let _registry = site.publish().await?;
    site.install_flux().await?;
    database::install(site).await?;
    if ["data", "faults", "undo", "removal"].into_iter().any(&is_chosen) {
        let before = lifecycle::everything(site).await?;
        lifecycle::install(site).await?;
        if is_chosen("data") {
            database::accidents(site).await?;
        }
        if is_chosen("faults") {
            faults::bad_upgrades(site).await?;
            faults::outages(site).await?;
        }
        if is_chosen("undo") {
            undo::run(site).await?;
        }
        lifecycle::remove_the_guard(site).await?;
        if is_chosen("faults") {
            faults::an_install_that_cannot_pull_its_module(site).await?;
        }
        if is_chosen("removal") {
            lifecycle::with_helm_and_by_hand(site).await?;
        }
        lifecycle::remove_the_rest(site, &before).await?;
    }
    if is_chosen("upgrade") {
        lifecycle::upgrade(site).await?;
    }
    step("All passed");
    Ok(())
}
