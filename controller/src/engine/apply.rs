//! Carries out one step.

use helmrelease::keys;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use super::Engine;
use guard_client::{ApiError, ApiResult, found, releases};
use guard_model::plan::{Edit, Outcome, Plan, Step};
use guard_model::progress::Progress;
use guard_model::release::Release;

fn stale(message: &str) -> ApiError {
    ApiError { code: Some(409), message: message.to_owned() }
}

impl Engine {
    pub async fn apply(&self, release: &Release, plan: &Plan) -> ApiResult<()> {
        let (id, step, reason) = (release.id(), plan.step.name(), plan.reason.to_string());
        if self.dry_run {
            tracing::info!(release = id, step, reason, "dry run: would act");
            return Ok(());
        }
        let mut announcement = None;
        match &plan.step {
            Step::Rearm(revision, header) => {
                self.confirm_no_rival(release).await?;
                let status = releases::path(&release.key()).join("status");
                self.cluster.patch(&status, &Edit::rearm_patch(release, revision, header)).await?;
            }
            Step::Repair(revision) => {
                self.confirm_no_rival(release).await?;
                self.confirm_unchanged(release).await?;
                self.cluster.mark_failed(revision).await?;
            }
            Step::Conclude(ending) | Step::Abandon(ending) => {
                if ending.outcome != Outcome::Uninstalled {
                    self.confirm_unchanged(release).await?;
                }
                announcement = self.account_for(release, ending).await;
            }
            _ => {}
        }
        if plan.step == Step::Resume {
            self.resumed.borrow_mut().insert(release.uid.clone());
        }
        let written = self.write(release, &plan.step).await;
        // A deletion waits for its record, and not for its Event.
        self.announce(release, announcement).await;
        // Losing a race to Flux's last write is ordinary, and no error to count.
        found(written)?.ok_or_else(|| stale("the release has gone since it was read"))?;
        tracing::info!(release = id, step, reason, "acted");
        let event = match plan.step {
            Step::Resume => "ResumedToUninstall",
            Step::Rearm(..) => "Rearmed",
            Step::Repair(_) => "Repaired",
            Step::DisableHooks => "HooksDisabled",
            _ => return Ok(()),
        };
        self.events.about(release, EventType::Normal, event, &reason).await;
        Ok(())
    }

    async fn write(&self, release: &Release, step: &Step) -> ApiResult<()> {
        let Some(edit) = Edit::of(step, release, &self.settings.owner_annotations) else { return Ok(()) };
        match step {
            Step::Fence => self.fence(release, &edit).await,
            // Flux's last status write would win the race for the version, and nothing can undo an uninstall.
            Step::Conclude(ending)
                if ending.outcome == Outcome::Uninstalled && release.finalizers == [keys::FENCE] =>
            {
                self.cluster.remove_last_finalizer(release).await
            }
            _ => self.cluster.edit(release, &edit).await,
        }
    }

    /// Makes sure that no fence that was sent can still land, by moving each release past the
    /// version that the write requires. Waiting would not do: a network can hold a request for any time.
    pub async fn settle_fences(&self) -> ApiResult<()> {
        let unconfirmed: Vec<Release> = self.unconfirmed_fences.borrow().values().cloned().collect();
        let settle = async |release: Release| {
            let mut progress = Progress::of(&release);
            progress.next_request(Timestamp::now());
            match self.cluster.edit(&release, &Edit::default().set(keys::PROGRESS, &progress.to_json())).await
            {
                Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error),
                _ => self.unconfirmed_fences.borrow_mut().remove(&release.uid),
            };
            Ok(())
        };
        futures::future::join_all(unconfirmed.into_iter().map(settle)).await.into_iter().collect()
    }

    /// The releases on which a fence may still land.
    pub fn unconfirmed_fences(&self) -> Vec<String> {
        self.unconfirmed_fences.borrow().values().map(|release| release.id()).collect()
    }

    async fn fence(&self, release: &Release, edit: &Edit) -> ApiResult<()> {
        let earlier = self.unconfirmed_fences.borrow_mut().insert(release.uid.clone(), release.clone());
        let result = self.cluster.edit(release, edit).await;
        // A refusal of this write says nothing about an earlier one that is still on its way.
        if result.as_ref().map_or_else(|error| error.is_refusal() && earlier.is_none(), |()| true) {
            self.unconfirmed_fences.borrow_mut().remove(&release.uid);
        }
        result
    }

    /// A write to another object cannot carry this release's preconditions, and the cache may lag.
    async fn confirm_unchanged(&self, release: &Release) -> ApiResult<()> {
        let now = self.cluster.get_metadata(&releases::path(&release.key())).await?;
        match now.and_then(|metadata| metadata.resource_version) {
            Some(version) if version == release.resource_version => Ok(()),
            _ => Err(stale("the release has changed since it was read")),
        }
    }

    async fn confirm_no_rival(&self, release: &Release) -> ApiResult<()> {
        match self.cluster.rival(release).await? {
            Some(rival) => Err(stale(&format!("HelmRelease {rival} resolves to the same Helm release"))),
            None => Ok(()),
        }
    }
}
