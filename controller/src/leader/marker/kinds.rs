//! Watches the objects of each data kind for as long as its CRD is there.

use std::collections::{HashMap, HashSet};

use futures::future::ready;
use futures::stream::{self, AbortHandle, LocalBoxStream, SelectAll, StreamExt};
use tokio::time::{Instant, sleep};

use super::schedule::Queues;
use super::{Marker, RETRY};
use guard_client::objects::Served;
use guard_client::watch::{Change, Scope};
use guard_client::{Cluster, MetadataOnly};
use guard_model::object::{Kind, Target};
use guard_model::settings;
use guard_model::world::{Group, Observed};

pub enum Event {
    /// `None` when it defines another kind, or serves no version.
    Defines(Option<Served>),
    Changed(Change<Box<MetadataOnly>>),
    /// The CRD could not be read.
    TryAgain,
}

/// A CRD's uid and generation.
type Edition = (Option<String>, Option<i64>);

struct Watch {
    edition: Edition,
    stop: AbortHandle,
    served: Option<Served>,
    /// What an earlier watch has reported, and this one has not yet.
    unseen: HashSet<Target>,
    has_answered: bool,
    failing_since: Option<Instant>,
}

/// By the CRD's name.
#[derive(Default)]
pub struct Kinds(HashMap<String, Watch>);

pub type Events = SelectAll<LocalBoxStream<'static, (String, Event)>>;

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
}

impl Marker<'_> {
    /// A CRD has changed, or with `None` has gone.
    pub(super) fn follow_crd(
        &self,
        crd: &str,
        now: Option<&Observed>,
        events: &mut Events,
        queues: &mut Queues,
    ) {
        let Some(Observed::Metadata(_, metadata)) = now.filter(|_| self.settings.may_define_data(crd)) else {
            return self.stop_watching(crd, queues);
        };
        let edition = (metadata.uid.clone(), metadata.generation);
        if self.kinds.borrow().0.get(crd).is_none_or(|watch| watch.edition != edition) {
            self.start_watching(crd, edition, events);
        }
    }

    pub(super) fn take_in_kind(&self, crd: &str, event: Event, events: &mut Events, queues: &mut Queues) {
        let mut kinds = self.kinds.borrow_mut();
        let Some(watch) = kinds.0.get_mut(crd) else { return };
        let is_data = |it: &Served| settings::lists(&self.settings.data_kinds, it.kind().group(), &it.kind);
        match (event, watch.served.as_ref().map(Served::kind)) {
            (Event::Defines(Some(served)), _) if is_data(&served) => watch.served = Some(served),
            (Event::Defines(_), _) => {
                drop(kinds);
                self.stop_watching(crd, queues);
            }
            (Event::TryAgain, _) => {
                let edition = watch.edition.clone();
                drop(kinds);
                self.start_watching(crd, edition, events);
            }
            (Event::Changed(Change::Set(key, object)), Some(kind)) => {
                let target = kind.named(key);
                watch.unseen.remove(&target);
                self.apply(target, Some(Observed::Metadata(kind, Box::new(object.metadata))), queues);
            }
            (Event::Changed(Change::Gone(key, _)), Some(kind)) => self.apply(kind.named(key), None, queues),
            (Event::Changed(Change::Listed), Some(kind)) => {
                (watch.has_answered, watch.failing_since) = (true, None);
                self.engine.cache.borrow_mut().world.data_kinds.set(crd.to_owned(), Some(Some(kind)));
                watch.unseen.drain().for_each(|target| self.apply(target, None, queues));
            }
            (Event::Changed(Change::Failed(_)), _) => {
                // One that has listed picks up where it was, and says nothing when it does.
                let is_blind = self.engine.cache.borrow().world.kind_defined_by(crd).is_none();
                (watch.has_answered, watch.failing_since) =
                    (true, watch.failing_since.or(is_blind.then(Instant::now)));
            }
            _ => {}
        }
    }

    fn start_watching(&self, crd: &str, edition: Edition, events: &mut Events) {
        let (name, (stream, stop)) =
            (crd.to_owned(), stream::abortable(events_of(crd, &self.engine.cluster)));
        let before = self.kinds.borrow_mut().0.remove(crd).inspect(|watch| watch.stop.abort());
        let (served, has_answered, failing_since) =
            before.map_or((None, false, None), |it| (it.served, it.has_answered, it.failing_since));
        let unseen = self.objects_of(served.as_ref());
        let world = &mut self.engine.cache.borrow_mut().world;
        world.data_kinds.set(name.clone(), Some(world.kind_defined_by(crd).cloned()));
        self.kinds
            .borrow_mut()
            .0
            .insert(name.clone(), Watch { edition, stop, served, unseen, has_answered, failing_since });
        events.push(stream.map(move |event| (name.clone(), event)).boxed_local());
    }

    fn stop_watching(&self, crd: &str, queues: &mut Queues) {
        self.engine.cache.borrow_mut().world.data_kinds.set(crd.to_owned(), None);
        let served = self
            .kinds
            .borrow_mut()
            .0
            .remove(crd)
            .inspect(|watch| watch.stop.abort())
            .and_then(|watch| watch.served);
        self.objects_of(served.as_ref()).into_iter().for_each(|target| self.apply(target, None, queues));
    }

    fn objects_of(&self, served: Option<&Served>) -> HashSet<Target> {
        let world = &self.engine.cache.borrow().world;
        served.into_iter().flat_map(|served| world.members(&Group::OfKind(served.kind()))).cloned().collect()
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
            let changes =
                watching.watch::<MetadataOnly>(&scope).map(|change| Event::Changed(change.map(Box::new)));
            one(Event::Defines(Some(served))).chain(changes).boxed_local()
        }
        Ok(None) => one(Event::Defines(None)).boxed_local(),
        Err(error) => {
            tracing::warn!(%error, "cannot read the CRD of a data kind, and will try again");
            one(Event::Changed(Change::Failed(error)))
                .chain(stream::once(sleep(RETRY)).map(|()| Event::TryAgain))
                .boxed_local()
        }
    };
    stream::once(async move { asking.defined_by(&crd).await }).flat_map(follow).boxed_local()
}
