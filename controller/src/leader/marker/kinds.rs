//! Watches the objects of each data kind for as long as its CRD is there.

use std::collections::{HashMap, HashSet};

use futures::future::ready;
use futures::stream::{self, AbortHandle, LocalBoxStream, SelectAll, StreamExt};
use tokio::time::{Instant, sleep};

use super::RETRY;
use guard_client::objects::Served;
use guard_client::watch::{Change, Scope};
use guard_client::{Cluster, MetadataOnly};
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::Key;
use guard_model::settings::{self, Settings};
use guard_model::stakes::data::Data;

pub enum Event {
    /// `None` when it defines another kind, or serves no version.
    Defines(Option<Served>),
    Changed(Change<Box<Marked>>),
    /// The CRD could not be read.
    TryAgain,
}

/// A CRD's uid and generation.
pub type Edition = (String, Option<i64>);

struct Watch {
    edition: Edition,
    stop: AbortHandle,
    served: Option<Served>,
    /// What an earlier watch has reported, and this one has not yet.
    unseen: HashSet<Key>,
    has_answered: bool,
    failing_since: Option<Instant>,
}

/// By the CRD's name.
#[derive(Default)]
pub struct Kinds(HashMap<String, Watch>);

pub type Events = SelectAll<LocalBoxStream<'static, (String, Event)>>;
/// Each object that has changed, or with `None` has gone.
pub type Changed = Vec<(Target, Option<Marked>)>;

impl Kinds {
    /// A kind that cannot be listed must not keep every other mark from being written, so only its first try is waited for.
    pub fn are_listed(&self) -> bool {
        self.0.values().all(|it| it.has_answered)
    }

    pub fn failing_since(&self) -> Option<Instant> {
        self.0.values().filter_map(|it| it.failing_since).min()
    }

    pub fn served(&self, kind: &Kind) -> Option<&Served> {
        self.0.values().filter_map(|it| it.served.as_ref()).find(|it| it.kind() == *kind)
    }

    /// Whether this edition of a CRD has yet to be watched.
    pub fn is_new(&self, crd: &str, edition: &Edition) -> bool {
        self.0.get(crd).is_none_or(|it| it.edition != *edition)
    }

    pub fn start(
        &mut self,
        crd: &str,
        edition: Edition,
        cluster: &Cluster,
        data: &mut Data,
    ) -> LocalBoxStream<'static, (String, Event)> {
        let (name, (events, stop)) = (crd.to_owned(), stream::abortable(events_of(crd, cluster)));
        let before = self.0.remove(crd).inspect(|it| it.stop.abort());
        let (served, has_answered, failing_since) =
            before.map_or((None, false, None), |it| (it.served, it.has_answered, it.failing_since));
        let unseen =
            served.iter().flat_map(|it| data.of_kind(&it.kind())).map(|(key, _)| key.clone()).collect();
        data.unlisted.extend((!data.kinds.contains_key(crd)).then(|| name.clone()));
        self.0.insert(name.clone(), Watch { edition, stop, served, unseen, has_answered, failing_since });
        events.map(move |event| (name.clone(), event)).boxed_local()
    }

    pub fn stop(&mut self, crd: &str, data: &mut Data) -> Changed {
        data.unlisted.remove(crd);
        data.kinds.remove(crd);
        let kind =
            self.0.remove(crd).inspect(|it| it.stop.abort()).and_then(|it| it.served).map(|it| it.kind());
        kind.iter()
            .flat_map(|kind| data.of_kind(kind).map(|(key, _)| (kind.named(key.clone()), None)))
            .collect()
    }

    pub fn edition(&self, crd: &str) -> Option<Edition> {
        self.0.get(crd).map(|it| it.edition.clone())
    }

    pub fn take_in(&mut self, crd: &str, event: Event, settings: &Settings, data: &mut Data) -> Changed {
        let Some(watch) = self.0.get_mut(crd) else { return Vec::new() };
        let is_data = |it: &Served| settings::lists(&settings.data_kinds, it.kind().group(), &it.kind);
        let kind = watch.served.as_ref().map(Served::kind);
        match (event, kind) {
            (Event::Defines(Some(served)), _) if is_data(&served) => watch.served = Some(served),
            (Event::Defines(_), _) => return self.stop(crd, data),
            (Event::Changed(Change::Set(key, marked)), Some(kind)) => {
                watch.unseen.remove(&key);
                return vec![(kind.named(key), Some(*marked))];
            }
            (Event::Changed(Change::Gone(key, _)), Some(kind)) => return vec![(kind.named(key), None)],
            (Event::Changed(Change::Listed), Some(kind)) => {
                (watch.has_answered, watch.failing_since) = (true, None);
                data.unlisted.remove(crd);
                data.kinds.insert(crd.to_owned(), kind.clone());
                return watch.unseen.drain().map(|key| (kind.named(key), None)).collect();
            }
            (Event::Changed(Change::Failed(error)), _) => {
                tracing::warn!(kind = crd, %error, "a watch failed, and will start again");
                // One that has listed picks up where it was, and says nothing when it does.
                let is_blind = data.unlisted.contains(crd);
                (watch.has_answered, watch.failing_since) =
                    (true, watch.failing_since.or(is_blind.then(Instant::now)));
            }
            _ => {}
        }
        Vec::new()
    }
}

fn events_of(crd: &str, cluster: &Cluster) -> LocalBoxStream<'static, Event> {
    let (crd, asking, watching) = (crd.to_owned(), cluster.clone(), cluster.clone());
    let one = |event: Event| stream::once(ready(event));
    let follow = move |defined| match defined {
        Ok(Some(served @ Served { .. })) => {
            // A new CRD is served a moment later.
            let scope = Scope {
                api_version: &served.api_version,
                plural: &served.plural,
                is_optional: true,
                ..Scope::default()
            };
            let changes = watching.watch::<MetadataOnly>(&scope);
            let changes =
                changes.map(|change| Event::Changed(change.map(|it| Box::new(Marked::of(it.metadata)))));
            one(Event::Defines(Some(served))).chain(changes).boxed_local()
        }
        Ok(None) => one(Event::Defines(None)).boxed_local(),
        Err(error) => one(Event::Changed(Change::Failed(error)))
            .chain(stream::once(sleep(RETRY)).map(|()| Event::TryAgain))
            .boxed_local(),
    };
    stream::once(async move { asking.defined_by(&crd).await }).flat_map(follow).boxed_local()
}
