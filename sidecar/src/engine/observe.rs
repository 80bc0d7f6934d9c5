//! Answers the planner's questions.

use std::cell::RefCell;

use jiff::Timestamp;

use super::cache::Cache;
use crate::cluster::tenant::provider_state;
use crate::cluster::{ApiError, ApiResult, Cluster};
use crate::plan::{
    self, Authorship, Config, Decided, Facts, Outcome, Plan, Question, Sighting, State, Terminating,
};
use crate::progress::{Progress, Source};
use crate::release::{Key, Release};

#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub cluster: &'a Cluster,
    pub config: &'a Config,
    /// Where outcome records are, if that is known.
    pub records: Option<&'a str>,
    /// Without it, everything is read live.
    pub cache: Option<&'a RefCell<Cache>>,
}

impl Observer<'_> {
    pub async fn plan(&self, release: &Release) -> Plan {
        self.decide(release, |facts| plan::next(release, facts, self.config, Timestamp::now())).await
    }

    /// Looks up what `decision` asks for until it decides. It asks each question at most once.
    pub async fn decide<T>(&self, release: &Release, decision: impl Fn(&Facts) -> Decided<T>) -> T {
        let mut facts = Facts::default();
        loop {
            match decision(&facts) {
                Ok(decided) => return decided,
                Err(Question::Newest) => {
                    let newest = self.cluster.newest_revision(&release.storage()).await;
                    facts.newest = Some(newest.map_err(|error| error.message));
                }
                Err(Question::Authorship) => {
                    facts.authorship =
                        Some(self.authorship(release, &facts).await.map_err(|error| error.message));
                }
                Err(Question::Objects) => {
                    facts.objects = Some(self.cluster.look_at_inventory(release.inventory()).await)
                }
                Err(Question::Sightings) => facts.sightings = Some(self.sightings(release).await),
                Err(Question::Terminating) => facts.terminating = Some(self.terminating(release).await),
            }
        }
    }

    async fn authorship(&self, release: &Release, facts: &Facts) -> ApiResult<Authorship> {
        let contents = match &facts.newest {
            Some(Ok(Some(revision))) => self.cluster.contents(revision).await?,
            _ => None,
        };
        let contents = contents.ok_or_else(|| ApiError::unanswered("it went while it was being read"))?;
        let rival = match self.cache {
            Some(cache) => cache.borrow().rival(release),
            None => self.cluster.rival(release).await?,
        };
        Ok(Authorship { contents, rival })
    }

    async fn terminating(&self, release: &Release) -> Terminating {
        let look = async |namespace: &str| match self.cache {
            Some(cache) => cache.borrow().terminating_namespaces.contains(namespace),
            None => self.cluster.is_terminating(namespace).await.unwrap_or(false),
        };
        Terminating { own: look(&release.namespace).await, target: look(release.target_namespace()).await }
    }

    async fn sightings(&self, release: &Release) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        if let Some(name) = self.config.provider(release) {
            let state =
                self.provider(release, &Key::new(&release.namespace, name)).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "cannot look for teardown evidence");
                    State::Unknown
                });
            sightings.push(Sighting { source: Source::HelmRelease, name: name.to_owned(), state });
        }
        if release.deleting {
            sightings.extend(self.cluster.tenant_sightings(release).await);
        }
        sightings
    }

    /// A live child only takes notes, so the cache will do. A deleting one may be abandoned on this.
    async fn provider(&self, child: &Release, key: &Key) -> ApiResult<State> {
        let present = match self.cache.filter(|_| !child.deleting) {
            Some(cache) => cache.borrow().releases.get(key).map(|provider| provider_state(provider)),
            None => self.cluster.release(key).await?.as_ref().map(provider_state),
        };
        if let Some(state) = present.or_else(|| self.cache?.borrow().last_state(key)) {
            return Ok(state);
        }
        // It may have been made an orphan after it was noted, while another process led.
        if let Some((noted, namespace)) = Progress::of(child).noted(Source::HelmRelease).zip(self.records)
            && child.deleting
            && let Some(record) = self.cluster.record(namespace, &noted.uid).await?
            && record.outcome == Outcome::Orphaned
        {
            return Ok(State::Staying);
        }
        Ok(State::Gone)
    }
}
