//! Answers the planner's questions.

use std::cell::RefCell;

use jiff::Timestamp;

use super::cache::Cache;
use guard_client::contents::Reading;
use guard_client::objects::Finder;
use guard_client::survey::Surveyor;
use guard_client::tenant::provider_state;
use guard_client::{ApiError, ApiResult, Cluster, storage};
use guard_model::contents::{Contents, Rank, Rules};
use guard_model::helm::Revision;
use guard_model::plan::{
    self, Answer, Authorship, Facts, Lookup, Objects, Outcome, Plan, Question, Sighting, State, Terminating,
};
use guard_model::progress::{Progress, Source};
use guard_model::release::{Key, Release};
use guard_model::settings::Settings;

#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    /// Where outcome records are, if that is known.
    pub records: Option<&'a str>,
    /// Without it, everything is read live.
    pub cache: Option<&'a RefCell<Cache>>,
}

impl Observer<'_> {
    pub async fn plan(&self, release: &Release) -> Plan {
        self.decide(release, |facts| plan::decide(release, facts, self.settings, Timestamp::now())).await
    }

    /// `None` when a live release's plan depends on Helm's revisions, which nothing urgent does.
    pub async fn plan_if_urgent(&self, release: &Release) -> Option<Plan> {
        let decision = |facts: &Facts| match plan::decide(release, facts, self.settings, Timestamp::now()) {
            Err(Question::Newest) if !release.deleting => Ok(None),
            answer => answer.map(Some),
        };
        self.decide(release, decision).await
    }

    pub async fn plan_given(&self, release: &Release, newest: Lookup<Option<Revision>>) -> Plan {
        let facts = Facts { newest: Some(newest), ..Facts::default() };
        self.decide_from(facts, release, |facts| {
            plan::decide(release, facts, self.settings, Timestamp::now())
        })
        .await
    }

    /// Looks up what `decision` asks for until it decides. It asks each question at most once.
    pub async fn decide<T>(&self, release: &Release, decision: impl Fn(&Facts) -> Answer<T>) -> T {
        self.decide_from(Facts::default(), release, decision).await
    }

    async fn decide_from<T>(
        &self,
        mut facts: Facts,
        release: &Release,
        decision: impl Fn(&Facts) -> Answer<T>,
    ) -> T {
        if self.cache.is_some() && release.deleting {
            facts.successor = Some(self.successor(release).await.map_err(|error| error.message));
        }
        let mut payload = None;
        loop {
            match decision(&facts) {
                Ok(decided) => return decided,
                Err(question) => self.look_up(question, release, &mut facts, &mut payload).await,
            }
        }
    }

    /// `payload` is the newest revision's, which two questions need.
    async fn look_up(
        &self,
        question: Question,
        release: &Release,
        facts: &mut Facts,
        payload: &mut Option<Vec<u8>>,
    ) {
        let cause = |error: ApiError| error.message;
        match (question, facts.newest.clone()) {
            (Question::Successor, _) => facts.successor = Some(self.successor(release).await.map_err(cause)),
            (Question::Contents, _) if release.is_remote() => {
                let inventory =
                    release.status.inventory.references().or((!release.has_history()).then(Vec::new));
                facts.contents =
                    Some(Ok(Contents::of_inventory(inventory, &Rules::of(release, self.settings))));
            }
            (Question::Newest, _) | (Question::Authorship | Question::Contents, None) => {
                facts.newest = Some(self.cluster.newest_revision(&release.storage()).await.map_err(cause));
            }
            (Question::Authorship, Some(newest)) => {
                facts.authorship =
                    Some(self.authorship(release, newest.ok().flatten(), payload).await.map_err(cause));
            }
            (Question::Contents, Some(Ok(newest))) => {
                facts.contents = Some(self.contents(release, newest, payload).await.map_err(cause))
            }
            (Question::Contents, Some(Err(cause))) => facts.contents = Some(Err(cause)),
            (Question::IsGivenUp, _) => {
                facts.is_given_up =
                    Some(Surveyor::new(self.cluster, self.settings).is_given_up(release).await)
            }
            (Question::Objects, _) => facts.objects = Some(self.objects(release).await),
            (Question::Sightings, _) => facts.sightings = Some(self.sightings(release).await),
            (Question::Terminating, _) => facts.terminating = Some(self.terminating(release).await),
        }
    }

    /// A release that was last seen before its deletion has no inventory, so one object stands for all.
    async fn objects(&self, release: &Release) -> Objects {
        let finder = Finder::new(self.cluster);
        let witness = self.cache.and_then(|cache| cache.borrow().world.summary(release)?.witness.clone());
        let gone_witness = match witness.filter(|_| release.inventory().is_empty()) {
            Some(witness) => matches!(finder.metadata(&witness).await, Ok(None)).then(|| witness.to_string()),
            None => None,
        };
        Objects { gone_witness, ..finder.look_at_inventory(release.inventory()).await }
    }

    /// The other HelmReleases that resolve to its Helm release.
    async fn rivals(&self, release: &Release) -> ApiResult<impl Iterator<Item = Release>> {
        let claimants: Vec<Release> = match self.cache {
            Some(cache) => cache.borrow().world.releases.claimants(&release.identity()).cloned().collect(),
            None => self.cluster.claimants(&release.identity()).await?,
        };
        Ok(claimants.into_iter().filter(|other| other.uid != release.uid))
    }

    pub async fn successor(&self, release: &Release) -> ApiResult<Option<Key>> {
        Ok(self.rivals(release).await?.find(|other| !other.deleting).map(|other| other.key()))
    }

    async fn payload(&self, revision: &Revision, known: &mut Option<Vec<u8>>) -> ApiResult<Vec<u8>> {
        if known.is_none() {
            *known = self.cluster.payload(revision).await?;
        }
        known.clone().ok_or_else(went)
    }

    async fn authorship(
        &self,
        release: &Release,
        revision: Option<Revision>,
        payload: &mut Option<Vec<u8>>,
    ) -> ApiResult<Authorship> {
        let revision = revision.ok_or_else(went)?;
        let header = storage::header(&revision, self.payload(&revision, payload).await?).await?;
        Ok(Authorship { header, rival: self.rivals(release).await?.next().map(|rival| rival.key()) })
    }

    /// Read afresh, since a summary may lag. Helm deletes only the newest revision's manifest.
    async fn contents(
        &self,
        release: &Release,
        newest: Option<Revision>,
        payload: &mut Option<Vec<u8>>,
    ) -> ApiResult<Contents> {
        let Some(revision) = newest.filter(Revision::is_live) else { return Ok(Contents::default()) };
        let (secret, payload) = (revision.secret_key(), self.payload(&revision, payload).await?);
        let reading =
            Reading::default().add(secret, payload, Rank::NEWEST, Rules::of(release, self.settings)).await;
        Ok(Finder::new(self.cluster).scoped(reading.contents).await)
    }

    /// A look-up that fails shows nothing to be terminating, and then nothing is uninstalled on that ground.
    async fn terminating(&self, release: &Release) -> Terminating {
        if !self.settings.namespace_teardown {
            return Terminating::default();
        }
        let watched = |name: &str| self.cache.map(|cache| cache.borrow().is_terminating(name));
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
        if let Some(name) = self.settings.provider(release) {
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
            Some(cache) => cache.borrow().world.releases.get(key).map(provider_state),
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

fn went() -> ApiError {
    ApiError::unanswered("it went while it was being read")
}
