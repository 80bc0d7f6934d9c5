//! Deletes the planned releases, and no namesakes of them, until they are gone or time is up.

use std::time::Duration;

use helmrelease::text::printable;
use tokio::time::{Instant, sleep, timeout};

use super::order::blocker;
use crate::cli::args::Teardown;
use crate::cli::session::Session;
use crate::cli::suspension::orphan_edit;
use crate::cli::{output, why};
use crate::cluster::{ApiResult, releases};
use crate::engine::Engine;
use crate::plan::{Config, Ending, Plan, Reason, Step};
use crate::release::Release;
use crate::selector::Selector;
use crate::timing::age;

pub const POLL: Duration = Duration::from_millis(500);

pub struct Execution<'a> {
    session: &'a Session,
    args: &'a Teardown,
    labels: &'a str,
    total: usize,
    /// As last seen, in the plan's order.
    left: Vec<Release>,
    /// Local releases that went, to check that they were uninstalled.
    gone: Vec<Release>,
    last_error: Option<String>,
    started: Instant,
}

impl<'a> Execution<'a> {
    pub fn new(session: &'a Session, args: &'a Teardown, labels: &'a str, planned: Vec<Release>) -> Self {
        let total = planned.len();
        Self {
            session,
            args,
            labels,
            total,
            left: planned,
            gone: Vec::new(),
            last_error: None,
            started: Instant::now(),
        }
    }

    pub async fn run(&mut self) {
        let _ = timeout(self.args.timeout, async {
            loop {
                let error = self.advance().await.err().map(|error| error.message);
                if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
                    self.say(&format!("will try again: {error}"));
                }
                self.last_error = error;
                if self.left.is_empty() {
                    return;
                }
                sleep(POLL).await;
            }
        })
        .await;
    }

    async fn advance(&mut self) -> ApiResult<()> {
        self.refresh().await?;
        // One that has failed waits in Flux's backoff, and holds no worker.
        let is_busy = |release: &&Release| {
            release.deleting && release.has_flux_finalizer() && release.uninstall_error().is_none()
        };
        let room = self.args.concurrency.get().saturating_sub(self.left.iter().filter(is_busy).count());
        let free =
            self.left.iter().filter(|release| !release.deleting && blocker(release, &self.left).is_none());
        for release in free.take(room) {
            self.delete(release).await?;
            self.say(&format!("deleting {}", release.name));
        }
        Ok(())
    }

    async fn refresh(&mut self) -> ApiResult<()> {
        let cluster = &self.session.cluster;
        let mut listed = cluster.releases(Some(&self.session.namespace), self.labels).await?;
        for index in (0..self.left.len()).rev() {
            let planned = &self.left[index];
            let current = match listed.iter().position(|release| release.uid == planned.uid) {
                Some(place) => Some(listed.swap_remove(place)),
                // It may only have lost its labels.
                None => cluster.release(&planned.key()).await?.filter(|release| release.uid == planned.uid),
            };
            match current {
                Some(current) => self.left[index] = current,
                None => {
                    let release = self.left.remove(index);
                    self.say(&format!("{} is gone", release.name));
                    self.gone
                        .extend(Some(release).filter(|release| !release.is_remote() && !release.is_orphan()));
                }
            }
        }
        Ok(())
    }

    /// Lets go of every remote release that is left, each on record first. False if there is none.
    pub async fn abandon_remote(&mut self, records: &str) -> anyhow::Result<bool> {
        let session = self.session;
        let engine =
            Engine::new(session.cluster.clone(), records, Selector::default(), &session.owner_annotations);
        let remote: Vec<&Release> = self.left.iter().filter(|release| release.is_remote()).collect();
        for release in &remote {
            let user = session.user().await?;
            let mut tries = 0;
            while let Err(error) = self.abandon(&engine, release, &user).await {
                tries += 1;
                anyhow::ensure!(
                    error.is_conflict() && tries < 5,
                    "cannot abandon HelmRelease {}: {error}",
                    release.id()
                );
            }
            self.say(&format!("abandoned {}, on record in namespace {records}", release.name));
        }
        Ok(!remote.is_empty())
    }

    async fn abandon(&self, engine: &Engine, planned: &Release, user: &str) -> ApiResult<()> {
        let cluster = &self.session.cluster;
        let read = async || {
            ApiResult::Ok(cluster.release(&planned.key()).await?.filter(|release| release.uid == planned.uid))
        };
        let reason = format!(
            "{user} ran teardown --abandon, and it was not uninstalled within {}",
            age(self.args.timeout)
        );
        let ending = Ending::abandoned(&reason);
        // One that never had its turn becomes an orphan first, so that Flux starts no uninstall.
        if let Some(release) = read().await?.filter(|release| !release.deleting) {
            engine.report(&release, &ending).await?;
            cluster.edit(&release, &orphan_edit(self.session, &release, user)).await?;
            self.delete(&release).await?;
        }
        match read().await? {
            Some(release) => {
                let plan = Plan { step: Step::Abandon(ending), reason: Reason::Ended };
                engine.apply(&release, &plan).await
            }
            None => Ok(()),
        }
    }

    /// Says what is stuck or was left installed, and why. True if nothing is.
    pub async fn report(&self) -> anyhow::Result<bool> {
        let session = self.session;
        let config = Config { owner_annotations: session.owner_annotations.clone(), ..Config::default() };
        let mut text = String::new();
        for release in &self.left {
            text += &match (release.deleting, blocker(release, &self.left)) {
                (true, _) => format!(
                    "{} is stuck.\n{}\n",
                    release.name,
                    why::holds::text(&why::explain(session, &config, release).await)
                ),
                (false, Some(blocker)) => {
                    format!("{} was not deleted: it waits for {}.\n", release.name, blocker.name)
                }
                (false, None) => {
                    let cause = self.last_error.as_deref().unwrap_or("its turn did not come");
                    format!("{} was not deleted: {}.\n", release.name, printable(cause))
                }
            };
        }
        // Without the policy and the sidecar, Flux skips the uninstall of a suspended release.
        for release in self.gone.iter().filter(|release| release.has_run()) {
            let newest = session.cluster.newest_revision(&release.storage()).await;
            let is_installed = newest.is_ok_and(|newest| newest.is_some_and(|revision| revision.is_live()));
            if is_installed && session.cluster.rival(release).await.is_ok_and(|rival| rival.is_none()) {
                let audit =
                    session.command(&format!("helmrelease-guard audit -n {}", release.storage().namespace));
                text += &format!(
                    "{} is gone, but its Helm release is still installed. See:\n  {audit}\n",
                    release.name
                );
            }
        }
        output::print(&text)?;
        Ok(text.is_empty())
    }

    async fn delete(&self, release: &Release) -> ApiResult<()> {
        self.session.cluster.delete(&releases::path(&release.key()), &release.uid, false).await
    }

    fn say(&self, what: &str) {
        let done = self.total - self.left.len();
        output::note(&format!("[{done}/{} {}] {}", self.total, age(self.started.elapsed()), printable(what)));
    }
}
