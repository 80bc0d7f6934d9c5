//! What a Namespace or a CRD takes with it, whichever release installed that and meant to leave it.

use std::collections::{BTreeMap, HashSet};

use helmrelease::intent::Choice;
use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::report::{Action, Entry, Forecast, Lists};
use super::{Deleter, Walk};
use crate::contents::is_data;
use crate::manifest::Reference;
use crate::release::{Key, origin};

pub struct Taken {
    object: Reference,
    reason: String,
    /// The release that its labels name.
    origin: Option<Key>,
}

fn id(object: &Reference) -> [String; 4] {
    object.id().map(String::from)
}

impl Walk<'_> {
    /// Every object of a namespace, and the kinds or API groups that could not be listed.
    pub(super) async fn objects_in(&self, namespace: &str) -> (Vec<(Reference, ObjectMeta)>, Vec<String>) {
        let (kinds, mut unread) =
            self.finder.kinds().await.unwrap_or_else(|error| (Vec::new(), vec![error.message]));
        let mut objects = Vec::new();
        for kind in kinds.iter().filter(|kind| kind.is_namespaced) {
            let keep = |object: Reference, metadata: ObjectMeta| {
                objects.push((object, ObjectMeta { annotations: None, managed_fields: None, ..metadata }));
            };
            if self.finder.each(kind, namespace, "", keep).await.is_err() {
                unread.push(kind.kind.clone());
            }
        }
        (objects, unread)
    }

    /// Returns whether any of what it takes is data.
    pub(super) async fn take_with_namespace(
        &mut self,
        entry: &mut Entry,
        metadata: Option<&ObjectMeta>,
        lists: &mut Lists,
    ) -> bool {
        let name = entry.object.name.clone();
        let (objects, unread) = self.objects_in(&name).await;
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for (object, _) in &objects {
            *counts.entry(&object.kind).or_default() += 1;
        }
        let kinds: Vec<String> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        entry.takes = Some(objects.len());
        entry.add(&format!("it takes {} objects with it ({})", objects.len(), kinds.join(", ")));
        if !unread.is_empty() {
            let some = helmrelease::text::clipped(&unread.join(", "), 200);
            lists.unknown.push(format!("what else Namespace {name} holds, of these: {some}"));
        }
        let annotation = |key: &str| metadata?.annotations.as_ref()?.get(key);
        let is_approved =
            annotation(keys::DELETION_POLICY).is_some_and(|text| Choice::parse(text) == Choice::Uninstall);
        entry.refusal =
            annotation(keys::BLOCKED_BY).filter(|_| !is_approved).map(|it| format!("it is blocked by {it}"));
        let has_data = objects.iter().any(|(object, _)| is_data(object, self.data_kinds));
        self.take(objects, &format!("it goes with Namespace {name}"));
        has_data
    }

    pub(super) async fn take_with_crd(&mut self, entry: &mut Entry) {
        let name = entry.object.name.clone();
        let (plural, group) = name.split_once('.').unwrap_or_default();
        let (kinds, _) = self.finder.kinds().await.unwrap_or_default();
        let kind =
            kinds.iter().find(|it| it.plural == plural && it.api_version.split('/').next() == Some(group));
        let mut objects = Vec::new();
        let keep = |object: Reference, metadata: ObjectMeta| {
            objects.push((object, ObjectMeta { labels: metadata.labels, ..ObjectMeta::default() }));
        };
        let is_counted = match kind {
            Some(kind) => self.finder.each(kind, "", "", keep).await.is_ok(),
            None => false,
        };
        entry.takes = is_counted.then_some(objects.len());
        entry.add(&format!(
            "it takes {} objects with it",
            entry.takes.map_or("an unknown number of".to_owned(), |it| it.to_string())
        ));
        self.take(objects, &format!("it goes with CRD {name}"));
    }

    fn take(&mut self, objects: Vec<(Reference, ObjectMeta)>, reason: &str) {
        for (object, metadata) in objects {
            self.follow(&object, reason, Deleter::Cascade);
            let origin = metadata.labels.as_ref().and_then(origin);
            self.taken.insert(id(&object), Taken { object, reason: reason.to_owned(), origin });
        }
    }

    /// Once everything is listed: what was to be left goes after all, and data that no list has gets an entry.
    pub(super) async fn settle_cascades(&mut self) {
        let (taken, mut preview) = (std::mem::take(&mut self.taken), std::mem::take(&mut self.preview));
        for lists in preview.lists_mut() {
            let overtaken: Vec<Entry> =
                lists.leaves.extract_if(.., |it| taken.contains_key(&id(&it.object))).collect();
            for found in overtaken.iter().filter_map(|entry| taken.get(&id(&entry.object))) {
                self.list_taken(found, lists).await;
            }
        }
        let listed: HashSet<[String; 4]> =
            preview.lists().flat_map(Lists::deleted).map(|entry| id(&entry.object)).collect();
        for found in taken
            .values()
            .filter(|it| is_data(&it.object, self.data_kinds) && !listed.contains(&id(&it.object)))
        {
            let Some(owner) = found.origin.as_ref().filter(|key| self.index.releases().contains_key(key))
            else {
                self.list_taken(found, &mut preview.objects).await;
                continue;
            };
            let place = preview.releases.iter().position(|it| it.release == *owner).unwrap_or_else(|| {
                preview.releases.push(damaged(owner));
                preview.releases.len() - 1
            });
            self.list_taken(found, &mut preview.releases[place].lists).await;
        }
        self.preview = preview;
    }

    async fn list_taken(&mut self, found: &Taken, lists: &mut Lists) {
        let mut entry = Entry::new(&found.object, &found.reason);
        if entry.object.is_claim() {
            self.describe_claim(&mut entry).await;
        }
        lists.deletes(entry, is_data(&found.object, self.data_kinds));
    }
}

fn damaged(release: &Key) -> Forecast {
    Forecast {
        release: release.clone(),
        action: Action::Damage,
        cause: "it stays, and some of its data goes with a Namespace or a CRD".to_owned(),
        refusal: None,
        waits_for: None,
        dependents: Vec::new(),
        successor: None,
        lists: Lists::default(),
    }
}
