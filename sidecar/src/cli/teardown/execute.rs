//! Deletes the planned releases, and no namesakes of them, until they are gone or time is up.

use std::collections::HashMap;
use std::time::Duration;

use helmrelease::identity::Identity;
use helmrelease::intent::Intent;
use helmrelease::text::printable;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::cli::args::Teardown;
use crate::cli::pauses::courtesy::Notice;
use crate::cli::session::Session;
use crate::cli::{edit, explain, output};
use guard_client::{ApiError, ApiResult};
use guard_controller::engine::Engine;
use guard_model::duration::age;
use guard_model::plan::{Edit, Ending, Plan, Reason, Step};
use guard_model::release::Release;
use guard_model::stakes::order;
use guard_model::world::{View, World};

pub const POLL: Duration = Duration::from_millis(500);

pub struct Execution<'a> {
    session: &'a Session,
    args: &'a Teardown,
    labels: &'a str,
    /// By uid: what the plan said that deleting each release would do, and to which Helm release.
    agreed: HashMap<String, (Intent, Identity)>,
    /// As last seen, in the plan's order.
    left: Vec<Release>,
    /// The same, for their order.
    world: World,
    /// Local releases that went, to check that they were uninstalled.
    gone: Vec<Release>,
    last_error: Option<String>,
    started: Instant,
}

pub fn world_of(releases: &[Release]) -> World {
    let mut world = World::default();
    releases.iter().for_each(|release| world.releases.insert(release.clone()));
    world
}

impl<'a> Execution<'a> {
    pub fn new(session: &'a Session, args: &'a Teardown, labels: &'a str, planned: Vec<Release>) -> Self {
        let agreed =
            planned.iter().map(|it| (it.uid.clone(), (session.settings.intent(it), it.identity()))).collect();
        Self {
            session,
            args,
            world: world_of(&planned),
            labels,
            agreed,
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
                let may_yet_go = |release: &Release| release.deleting || self.is_free(release);
                if self.last_error.is_none() && !self.left.iter().any(may_yet_go) {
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
        for release in self.left.iter().filter(|it| self.is_free(it) && it.needed_by().is_none()).take(room) {
            // After a conflict, the next round looks at it again.
            if self.session.cluster.delete_unchanged(release).await? {
                self.say(&format!("deleting {}", release.name));
                if let Some(pause) = release.pause(&self.session.settings.owner_annotations)
                    && let Ok(caller) = self.session.caller().await
                {
                    let target = release.target();
                    Notice::by_deletion(&pause, &caller).publish(self.session, &target, &release.uid).await;
                }
            }
        }
        Ok(())
    }

    fn is_free(&self, release: &Release) -> bool {
        !release.deleting && self.is_as_agreed(release) && self.blocker(release).is_none()
    }

    /// A release that must go first.
    fn blocker<'b>(&'b self, release: &'b Release) -> Option<&'b Release> {
        order::goes_after(
            release,
            &View { world: &self.world, settings: &self.session.settings, now: Timestamp::now() },
        )
        .first()
        .copied()
    }

    fn is_as_agreed(&self, release: &Release) -> bool {
        release.unreadable.is_none()
            && self.agreed.get(&release.uid)
                == Some(&(self.session.settings.intent(release), release.identity()))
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
        self.world = world_of(&self.left);
        Ok(())
    }

    /// Lets go of every remote release that is left, each on record if that can be written. False if there is none.
    pub async fn abandon_remote(&mut self, records: &str) -> anyhow::Result<bool> {
        let session = self.session;
        let engine = session.engine(records);
        let remote: Vec<&Release> = self.left.iter().filter(|release| release.is_remote()).collect();
        for release in &remote {
            let user = session.caller().await?.name;
            let mut tries = 0;
            while let Err(error) = self.abandon(&engine, release, &user).await {
                tries += 1;
                anyhow::ensure!(
                    error.is_conflict() && tries < 5,
                    "cannot abandon HelmRelease {}: {error}",
                    release.id()
                );
            }
            match output::unwritten(engine.unwritten_record(&release.uid)) {
                true => self.say(&format!("abandoned {}", release.name)),
                false => self.say(&format!("abandoned {}, on record in namespace {records}", release.name)),
            }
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
            engine.report(&release, &ending).await;
            cluster
                .edit(&release, &Edit::making(edit::orphaning(self.session, &release, user), &release))
                .await?;
            let marked = read().await?.filter(|release| release.is_orphan());
            let changed = ApiError { code: Some(409), message: "it keeps changing".to_owned() };
            if !cluster.delete_unchanged(&marked.ok_or(changed.clone())?).await? {
                return Err(changed);
            }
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
        let mut text = String::new();
        for release in &self.left {
            text += &match (release.deleting, self.blocker(release)) {
                (true, _) => format!(
                    "{} is stuck.\n{}\n",
                    release.name,
                    explain::text(&explain::deletion(session, release).await)
                ),
                (false, _) if !self.is_as_agreed(release) => format!(
                    "{} was not deleted: deleting it would no longer do what the plan said.\n",
                    release.name
                ),
                (false, Some(blocker)) => {
                    format!("{} was not deleted: it waits for {}.\n", release.name, blocker.name)
                }
                (false, None) if release.needed_by().is_some() => {
                    let dependents = printable(release.needed_by().unwrap_or_default());
                    format!("{} was not deleted: it is needed by {dependents}.\n", release.name)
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

    fn say(&self, what: &str) {
        let total = self.agreed.len();
        let done = total - self.left.len();
        output::note(&format!("[{done}/{total} {}] {}", age(self.started.elapsed()), printable(what)));
    }
}
