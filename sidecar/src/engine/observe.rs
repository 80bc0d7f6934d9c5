//! Answers the planner's questions.

use std::cell::RefCell;
use std::rc::Rc;

use jiff::Timestamp;

use super::cache::Cache;
use crate::cluster::objects::Finder;
use crate::cluster::tenant::provider_state;
use crate::cluster::{ApiError, ApiResult, Cluster};
use crate::helm::{Details, Revision};
use crate::plan::{
    self, Answer, Authorship, Findings, Lookup, Need, Outcome, Plan, Question, Settings, Sighting, State,
    Terminating,
};
use crate::progress::{Progress, Source};
use crate::release::{Key, Release};

#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub cluster: &'a Cluster,
    pub config: &'a Settings,
    /// Where outcome records are, if that is known.
    pub records: Option<&'a str>,
    /// Without it, everything is read live.
    pub cache: Option<&'a RefCell<Cache>>,
}

impl Observer<'_> {
    pub async fn plan(&self, release: &Release) -> Plan {
        self.decide(release, |findings| plan::decide(release, findings, self.config, Timestamp::now())).await
    }

    /// `None` when a live release's plan depends on Helm's revisions, which nothing urgent does.
    pub async fn plan_if_urgent(&self, release: &Release) -> Option<Plan> {
        let decision =
            |findings: &Findings| match plan::decide(release, findings, self.config, Timestamp::now()) {
                Err(Need::Fact(Question::Newest)) if !release.deleting => Ok(None),
                answer => answer.map(Some),
            };
        self.decide(release, decision).await
    }

    pub async fn plan_given(&self, release: &Release, newest: Lookup<Option<Revision>>) -> Plan {
        let mut findings = Findings::default();
        findings.facts.newest = Some(newest);
        self.decide_from(findings, release, |findings| {
            plan::decide(release, findings, self.config, Timestamp::now())
        })
        .await
    }

    /// Looks up what `decision` asks for until it decides. It asks each question at most once.
    pub async fn decide<T>(&self, release: &Release, decision: impl Fn(&Findings) -> Answer<T>) -> T {
        self.decide_from(Findings::default(), release, decision).await
    }

    async fn decide_from<T>(
        &self,
        mut findings: Findings,
        release: &Release,
        decision: impl Fn(&Findings) -> Answer<T>,
    ) -> T {
        if self.cache.is_some() && release.deleting {
            findings.successor = Some(self.successor(release).await.map_err(|error| error.message));
        }
        loop {
            match decision(&findings) {
                Ok(decided) => return decided,
                Err(need) => self.look_up(need, release, &mut findings).await,
            }
        }
    }

    async fn look_up(&self, need: Need, release: &Release, findings: &mut Findings) {
        let cause = |error: ApiError| error.message;
        let Findings { facts, details, successor } = findings;
        match need {
            Need::Successor => *successor = Some(self.successor(release).await.map_err(cause)),
            Need::Fact(Question::Newest) => {
                facts.newest = Some(self.cluster.newest_revision(&release.storage()).await.map_err(cause));
            }
            Need::Fact(Question::Authorship) => {
                let revision = facts.newest.as_ref().and_then(|newest| newest.as_ref().ok()?.as_ref());
                facts.authorship = Some(self.authorship(release, revision, details).await.map_err(cause));
            }
            Need::Fact(Question::Objects) => {
                facts.objects = Some(Finder::new(self.cluster).look_at_inventory(release.inventory()).await);
            }
            Need::Fact(Question::Sightings) => facts.sightings = Some(self.sightings(release).await),
            Need::Fact(Question::Terminating) => facts.terminating = Some(self.terminating(release).await),
        }
    }

    /// The other HelmReleases that resolve to its Helm release.
    async fn rivals(&self, release: &Release) -> ApiResult<impl Iterator<Item = Rc<Release>>> {
        let claimants: Vec<Rc<Release>> = match self.cache {
            Some(cache) => cache.borrow().index.claimants(&release.identity()).to_vec(),
            None => self.cluster.claimants(&release.identity()).await?.into_iter().map(Rc::new).collect(),
        };
        Ok(claimants.into_iter().filter(|other| other.uid != release.uid))
    }

    pub async fn successor(&self, release: &Release) -> ApiResult<Option<Key>> {
        Ok(self.rivals(release).await?.find(|other| !other.deleting).map(|other| other.key()))
    }

    async fn authorship(
        &self,
        release: &Release,
        revision: Option<&Revision>,
        details: &mut Details,
    ) -> ApiResult<Authorship> {
        let read = match revision {
            Some(revision) => self.cluster.contents(revision).await?,
            None => None,
        };
        let contents;
        (contents, *details) = read.ok_or_else(|| ApiError::unanswered("it went while it was being read"))?;
        Ok(Authorship { contents, rival: self.rivals(release).await?.next().map(|rival| rival.key()) })
    }

    /// A look-up that fails shows nothing to be terminating, and then nothing is uninstalled on that ground.
    async fn terminating(&self, release: &Release) -> Terminating {
        if !self.config.namespace_teardown {
            return Terminating::default();
        }
        let watched =
            |name: &str| self.cache.map(|cache| cache.borrow().terminating_namespaces.contains(name));
        let read = async |name: &str| self.cluster.is_terminating_or_gone(name).await.unwrap_or(false);
        let own = match watched(&release.namespace) {
            Some(terminating) => terminating,
            None => read(&release.namespace).await,
        };
        let name = release.target_namespace();
        let target = match watched(name) {
            _ if name == release.namespace => own,
            // The watch cannot show one that is wholly gone, which matters only once the release is going.
            Some(terminating) if terminating || !(release.deleting || own) => terminating,
            _ => read(name).await,
        };
        Terminating { own, target }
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
            Some(cache) => cache.borrow().index.releases().get(key).map(|provider| provider_state(provider)),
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
