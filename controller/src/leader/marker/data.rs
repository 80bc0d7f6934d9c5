//! Takes in data objects, says which marks each change of one or of an approval may affect, and finishes the deletions
//! that an upgrade was made to skip.

use std::collections::BTreeSet;

use helmrelease::keys;
use kube::runtime::events::EventType;

use super::kinds::{Changed, Edition, Event, Events};
use super::watch::Effects;
use super::{Job, Marker};
use guard_client::ApiResult;
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::Key;
use guard_model::stakes::summary::Datum;
use guard_model::stakes::{World, approvals, custody, graph, left_behind, may_destroy, words};

/// All that a holder says about what is beneath it.
#[derive(Default, PartialEq)]
pub struct Say {
    entries: Option<String>,
    rest: String,
}

impl Marker<'_> {
    pub(super) fn note_data(
        &self,
        target: Target,
        now: Option<Marked>,
        world: &mut World,
        effects: &mut Effects,
    ) {
        if !self.settings.protects() {
            return;
        }
        let was_guarded = world.is_guarded(&target);
        let before = world.data.set(&target, now);
        // An operator's own resources change all the time, and matter only as the owners of claims.
        let is_idle = !before.iter().chain(world.data.get(&target)).any(Marked::is_of_interest);
        if is_idle
            && (target.kind == Kind::Volume
                || (matches!(target.kind, Kind::Other(_)) && world.claims.going_with(&target).is_empty()))
        {
            return;
        }
        let above_before = before.iter().flat_map(|it| it.above().chain(it.node().owner()));
        // Its labels may have changed. What is above it now follows from its own turn.
        effects.others.extend(above_before.map(Job::Mark));
        let has_odd_owners = target.kind == Kind::Claim
            && world
                .claims
                .get(&target.key)
                .is_some_and(|it| it.owners.iter().any(|owner| !owner.is_a_stateful_set));
        if has_odd_owners && (was_guarded || world.is_guarded(&target)) {
            effects.others.push(Job::Owners(target.key.namespace.clone()));
        }
        if target.kind == Kind::Crd
            && [Kind::Release, Kind::Kustomization].iter().any(|it| approvals::loses_its_crd(world, it))
        {
            effects.below.extend(world.data.all().map(|(kind, key, _)| kind.named(key.clone())));
        }
        // A CRD waits for the rest of its release's data.
        let release =
            before.as_ref().and_then(|it| it.node().owner()).and_then(|owner| world.release(&owner));
        let summary =
            release.and_then(|it| world.summary(it)).filter(|it| it.has_crds && target.kind != Kind::Crd);
        let crds = summary.into_iter().flat_map(|it| &it.data).filter(|it| it.object.is_crd());
        effects.others.extend(crds.map(|it| Job::Mark(Target::of(&it.object))));
        effects.own = Some(target);
    }

    /// A CRD has changed, or with `None` has gone.
    pub(super) fn follow_crd(
        &self,
        name: &str,
        edition: Option<Edition>,
        events: &mut Events,
    ) -> Vec<Effects> {
        let changed = {
            let (data, kinds) =
                (&mut self.engine.cache.borrow_mut().world.data, &mut self.kinds.borrow_mut());
            match edition.filter(|_| self.settings.may_define_data(name)) {
                Some(edition) if kinds.is_new(name, &edition) => {
                    events.push(kinds.start(name, edition, &self.engine.cluster, data));
                    Vec::new()
                }
                Some(_) => Vec::new(),
                None => kinds.stop(name, data),
            }
        };
        self.note_all(changed)
    }

    pub(super) fn take_in_kind(&self, crd: &str, event: Event, events: &mut Events) -> Vec<Effects> {
        let (changed, is_listed_now) = {
            let (data, kinds) =
                (&mut self.engine.cache.borrow_mut().world.data, &mut self.kinds.borrow_mut());
            if let (Event::TryAgain, Some(edition)) = (&event, kinds.edition(crd)) {
                events.push(kinds.start(crd, edition, &self.engine.cluster, data));
            }
            let was_unlisted = data.unlisted.contains(crd);
            (kinds.take_in(crd, event, self.settings, data), was_unlisted && !data.unlisted.contains(crd))
        };
        let own = is_listed_now
            .then(|| Effects { own: Some(Kind::Crd.named(Key::new("", crd))), ..Effects::default() });
        self.note_all(changed).into_iter().chain(own).collect()
    }

    fn note_all(&self, changed: Changed) -> Vec<Effects> {
        let note = |(target, now): (Target, Option<Marked>)| {
            let mut effects = Effects::default();
            self.note_data(target, now, &mut self.engine.cache.borrow_mut().world, &mut effects);
            effects
        };
        changed.into_iter().map(note).collect()
    }

    /// If what a holder approves has changed: all that is beneath it, and what its entries name or named.
    pub(super) fn reached_by_approvals(&self, holder: &Target, world: &World) -> Vec<Target> {
        let (now, known) = (say_of(world, holder), &mut self.known.borrow_mut());
        let before = known.says.remove(holder).unwrap_or_default();
        let mut reached = BTreeSet::new();
        if before != now && known.has_started && self.settings.protects() {
            let entries =
                [&before, &now].into_iter().flat_map(|it| may_destroy::entries(it.entries.as_deref()));
            let named = entries.flat_map(|entry| may_destroy::named_by(world, entry).unwrap_or_default());
            for top in named.chain([holder.clone()]) {
                if !reached.contains(&top) {
                    reached.extend(approvals::reach(&top, |it| below(world, it)));
                }
            }
        }
        known.says.extend((now != Say::default()).then(|| (holder.clone(), now)));
        Vec::from_iter(reached)
    }

    /// Only workloads can say whether a dropped claim is still used, and no watch shows them.
    pub(super) async fn is_left_behind(&self, target: &Target) -> ApiResult<bool> {
        let is_dropped = {
            let world = &self.engine.cache.borrow().world;
            left_behind::is_still_dropped(world, target)
                && left_behind::owner(world, target)
                    .is_some_and(|it| self.view(world).looks_after(&it) == Some(true))
        };
        Ok(is_dropped && !(target.kind == Kind::Claim && self.engine.cluster.is_mounted(&target.key).await?))
    }

    /// The only DELETE of data that the sidecar ever sends. `read` is the version that was judged.
    pub(super) async fn finish_deletion(&self, target: &Target, read: &Marked) -> ApiResult<()> {
        let owner = {
            let world = &self.engine.cache.borrow().world;
            let is_due = left_behind::is_dropped(world, target)
                && left_behind::is_to_be_finished(&self.view(world), target);
            // A revert may have adopted it again since the summary was made.
            let is_current =
                |owner: &Target| world.release(owner).is_none_or(|it| self.unread_stamp(it, world).is_none());
            left_behind::owner(world, target)
                .filter(|owner| is_due && is_current(owner) && !self.engine.dry_run)
        };
        if let Some((owner, path)) = owner.zip(self.path(target))
            && self.engine.cluster.delete_as_read(&path, read).await?
        {
            self.tell(
                &owner,
                EventType::Normal,
                "LeftBehindDeleted",
                &format!("{target} was left behind, and is deleted as approved"),
            )
            .await;
        }
        Ok(())
    }

    pub(super) async fn tell_of_left_behind(&self, target: &Target) {
        let (owner, has_a_successor) = {
            let world = &self.engine.cache.borrow().world;
            let owner = left_behind::owner(world, target).filter(|_| !approvals::is_named(world, target));
            (owner, world.release(target).is_some_and(|it| it.successor().is_some()))
        };
        if let Some(owner) = owner {
            let way = match has_a_successor {
                true => "make it an orphan".to_owned(),
                false => format!("annotate this with {}", words::approval_of(target)),
            };
            let note = format!(
                "{target} was dropped, and is left behind with its data. If this is a mistake, revert it. Otherwise {way}"
            );
            self.tell(&owner, EventType::Warning, "DataSaved", &note).await;
        }
    }

    pub(super) async fn tell(&self, holder: &Target, type_: EventType, reason: &str, note: &str) {
        let uid = self.engine.cache.borrow().world.node(holder).map(|it| it.uid.to_owned());
        tracing::info!(
            object = holder.to_string(),
            event = reason,
            note = helmrelease::text::printable(note),
            "told"
        );
        if let Some(uid) = uid.filter(|_| !self.engine.dry_run) {
            self.engine.events.tell((holder, &uid), type_, reason, note).await;
        }
    }
}

fn say_of(world: &World, holder: &Target) -> Say {
    let Some(node) = world.node(holder) else { return Say::default() };
    let is_namespace = holder.kind == Kind::Namespace;
    let matters = |(key, value): &(&String, &String)| {
        [keys::DELETION_POLICY, keys::FREED, keys::MAY_DESTROY_UIDS].contains(&key.as_str())
            || (is_namespace && key.starts_with(keys::BLOCKERS) && value.contains("\"kept\""))
    };
    let mut rest: String = node.annotations.iter().filter(matters).map(|(_, value)| value.as_str()).collect();
    rest += if is_namespace && world.out_of_scope.contains(&holder.key.name) { "out of scope" } else { "" };
    // Whether an approval passes through it, or outlasts its source.
    let keeps_all = world.spares_all(holder) || world.release(holder).is_some_and(|it| it.is_orphan());
    rest += if keeps_all { "keeps all" } else { "" };
    rest += if node.is_deleting { "deleting" } else { "" };
    Say { entries: node.annotation(keys::MAY_DESTROY).map(String::from), rest }
}

/// One step down: all whose marks may depend on this.
pub fn below(world: &World, target: &Target) -> Vec<Target> {
    let mut all: Vec<Target> = match target.kind {
        Kind::Release => {
            let summary = world.release(target).and_then(|it| world.summary(it));
            let children = world.index.children(target.key.clone()).map(|it| Target::release(it.key()));
            // One that it has dropped is in no summary.
            let is_its_own = |it: &Marked| it.origin.as_deref() == Some(&target.key);
            let namespaces = world
                .namespaces
                .iter()
                .filter(|(_, it)| is_its_own(it))
                .map(|(name, _)| Target::namespace(name));
            let kustomizations = world
                .kustomizations
                .values()
                .filter(|it| is_its_own(&it.marked))
                .map(|it| Target::kustomization(it.key.clone()));
            summary
                .into_iter()
                .flat_map(|it| it.lists())
                .map(Target::of)
                .chain(children)
                .chain(namespaces)
                .chain(kustomizations)
                .collect()
        }
        Kind::Kustomization => {
            world.kustomizations.get(&target.key).into_iter().flat_map(|it| &it.targets).cloned().collect()
        }
        Kind::Namespace => {
            let data = world.data.inside(&target.key.name).map(|(kind, key, _)| kind.named(key.clone()));
            graph::beneath(world, target).into_iter().chain(data).collect()
        }
        _ => Vec::new(),
    };
    all.extend(world.data.marked_for(target).cloned());
    let sets = all.iter().chain([target]).filter(|it| it.kind == Kind::StatefulSet);
    let claims: Vec<Target> = sets.flat_map(|it| claims_of(world, &it.key)).collect();
    all.extend(claims);
    all.retain(|it| world.node(it).is_some());
    all
}

/// By name alone.
pub fn claims_of(world: &World, set: &Key) -> Vec<Target> {
    let series =
        world.data.sets.get(set).into_iter().flat_map(|it| &it.prefixes).map(|it| Datum::Claims(it.clone()));
    let named = |datum: Datum| {
        Vec::from_iter(
            world
                .claims
                .named(&set.namespace, &datum)
                .map(|(name, _)| Kind::Claim.named(Key::new(&set.namespace, name))),
        )
    };
    series.flat_map(named).collect()
}

/// What a data object blocks directly, besides what its labels name.
pub fn blocked_by(world: &World, target: &Target) -> Vec<Target> {
    let listers = world.listers(target).map(|it| Target::release(it.key()));
    let owners =
        world.node(target).and_then(|it| it.owner()).into_iter().chain(custody::set_of(world, target));
    listers.chain(owners).chain(world.data.crd_of(&target.kind)).collect()
}

/// An owner reference is kept as a hash, so it cannot be followed upwards. Few guarded claims have one.
pub fn possible_owners<'a>(world: &'a World, namespace: &'a str) -> impl Iterator<Item = Target> + 'a {
    let resources = world.data.inside(namespace).filter(|(kind, ..)| matches!(kind, Kind::Other(_)));
    let is_there = move |it: &Target| it.key.namespace == namespace;
    let kustomizations = world.kustomizations.values().filter(move |it| it.targets.iter().any(is_there));
    (resources.map(|(kind, key, _)| kind.named(key.clone())))
        .chain(kustomizations.map(|it| Target::kustomization(it.key.clone())))
        .chain(graph::residents(world, namespace).into_iter().map(|it| Target::release(it.key())))
}
