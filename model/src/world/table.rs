//! The tables that the world is made of. They note what is read and what changes, so that the sidecar recomputes
//! exactly the marks that a change can affect, and no rule has to say which those are.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::rc::Rc;

/// Stands for one row of one table. Two rows may share a topic, which only costs a needless recomputation.
pub type Topic = u32;

#[derive(Default)]
pub struct Journal {
    tables: Cell<u8>,
    /// `None` while nobody records.
    reads: RefCell<Option<Vec<Topic>>>,
    changes: RefCell<Vec<Topic>>,
}

/// How much of a table a reader depends on.
#[derive(Hash)]
enum Part<'a, K: ?Sized> {
    Row(&'a K),
    /// Also the changes that the table's comparison ignores.
    EveryVersionOf(&'a K),
    Whole,
}

/// One table's share of the journal.
struct Notes {
    journal: Rc<Journal>,
    table: u8,
}

pub struct Table<K, V> {
    rows: HashMap<K, V>,
    /// Whether two versions of a row lead to the same decisions.
    is_equivalent: fn(&V, &V) -> bool,
    notes: Notes,
}

/// For each key, a sorted set of values.
pub struct Links<K, V> {
    rows: HashMap<K, Vec<V>>,
    notes: Notes,
}

/// Which readers have read which topics.
pub struct Readers<R> {
    ids: HashMap<Rc<R>, (u32, Box<[Topic]>)>,
    by_id: HashMap<u32, Rc<R>>,
    reads: BTreeSet<(Topic, u32)>,
    next_id: u32,
}

impl Journal {
    /// Returns what `decide` returns, and the topics that it has read.
    pub fn record<T>(&self, decide: impl FnOnce() -> T) -> (T, Vec<Topic>) {
        self.reads.replace(Some(Vec::new()));
        let decision = decide();
        (decision, distinct(self.reads.take().unwrap_or_default()))
    }

    /// The topics that have changed since the last call.
    pub fn take_changes(&self) -> Vec<Topic> {
        distinct(self.changes.take())
    }
}

fn distinct(mut topics: Vec<Topic>) -> Vec<Topic> {
    topics.sort_unstable();
    topics.dedup();
    topics
}

impl Notes {
    fn new(journal: &Rc<Journal>) -> Self {
        Self { journal: journal.clone(), table: journal.tables.replace(journal.tables.get() + 1) }
    }

    fn topic<K: Hash + ?Sized>(&self, part: Part<'_, K>) -> Topic {
        BuildHasherDefault::<DefaultHasher>::default().hash_one((self.table, part)) as Topic
    }

    fn read<K: Hash + ?Sized>(&self, part: Part<'_, K>) {
        if let Some(reads) = self.journal.reads.borrow_mut().as_mut() {
            reads.push(self.topic(part));
        }
    }

    fn change<K: Hash + ?Sized>(&self, part: Part<'_, K>) {
        self.journal.changes.borrow_mut().push(self.topic(part));
    }
}

impl<K: Eq + Hash, V> Table<K, V> {
    pub fn new(journal: &Rc<Journal>, is_equivalent: fn(&V, &V) -> bool) -> Self {
        Self { rows: HashMap::new(), is_equivalent, notes: Notes::new(journal) }
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.notes.read(Part::Row(key));
        self.rows.get(key)
    }

    /// Makes the reader depend on every version of a row, such as a change of Flux's conditions.
    pub fn follow(&self, key: &K) {
        self.notes.read(Part::EveryVersionOf(key));
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.notes.read::<K>(Part::Whole);
        self.rows.iter()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// Sets a row, or with `None` removes it. Returns the version that it replaces.
    pub fn set(&mut self, key: K, value: Option<V>) -> Option<V> {
        let is_news = match (self.rows.get(&key), &value) {
            (None, None) => return None,
            (Some(before), Some(now)) => !(self.is_equivalent)(before, now),
            _ => true,
        };
        self.notes.change(Part::EveryVersionOf(&key));
        if is_news {
            self.notes.change(Part::Row(&key));
            self.notes.change::<K>(Part::Whole);
        }
        match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        }
    }
}

impl<K: Eq + Hash, V: Ord + Clone> Links<K, V> {
    pub fn new(journal: &Rc<Journal>) -> Self {
        Self { rows: HashMap::new(), notes: Notes::new(journal) }
    }

    pub fn of<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> &[V]
    where
        K: Borrow<Q>,
    {
        self.notes.read(Part::Row(key));
        self.rows.get(key).map(Vec::as_slice).unwrap_or_default()
    }

    /// Moves a value from the keys that it had `before` to those that it has `now`.
    pub fn relink(
        &mut self,
        value: &V,
        before: impl IntoIterator<Item = K>,
        now: impl IntoIterator<Item = K>,
    ) {
        let mut dropped = HashSet::<K>::from_iter(before);
        for key in now {
            dropped.remove(&key);
            if let Err(place) = self.rows.get(&key).map_or(Err(0), |values| values.binary_search(value)) {
                self.notes.change(Part::Row(&key));
                // Most keys have one value.
                self.rows.entry(key).or_insert_with(|| Vec::with_capacity(1)).insert(place, value.clone());
            }
        }
        for key in dropped {
            let Some(values) = self.rows.get_mut(&key) else { continue };
            if let Ok(place) = values.binary_search(value) {
                values.remove(place);
                self.notes.change(Part::Row(&key));
            }
            if values.is_empty() {
                self.rows.remove(&key);
            }
        }
    }
}

impl<R> Default for Readers<R> {
    fn default() -> Self {
        Self { ids: HashMap::new(), by_id: HashMap::new(), reads: BTreeSet::new(), next_id: 0 }
    }
}

impl<R: Clone + Eq + Hash> Readers<R> {
    /// Replaces what a reader depends on. With no topics, the reader is forgotten.
    pub fn set(&mut self, reader: &R, topics: Vec<Topic>) {
        if self.ids.get(reader).is_some_and(|(_, before)| **before == *topics) {
            return;
        }
        if let Some((id, before)) = self.ids.remove(reader) {
            self.by_id.remove(&id);
            before.iter().for_each(|topic| _ = self.reads.remove(&(*topic, id)));
        }
        if !topics.is_empty() {
            let (reader, id) = (Rc::new(reader.clone()), self.next_id);
            self.next_id = id.wrapping_add(1);
            self.reads.extend(topics.iter().map(|topic| (*topic, id)));
            self.by_id.insert(id, reader.clone());
            self.ids.insert(reader, (id, topics.into()));
        }
    }

    /// The readers of any of these topics. One may come more than once.
    pub fn of(&self, topics: Vec<Topic>) -> impl Iterator<Item = &R> {
        let reads = topics.into_iter().flat_map(|topic| self.reads.range((topic, 0)..=(topic, u32::MAX)));
        reads.filter_map(|(_, id)| self.by_id.get(id).map(Rc::as_ref))
    }
}

#[test]
fn a_change_reaches_exactly_those_who_read_it() {
    let journal = Rc::default();
    let mut table = Table::<&str, (u8, u8)>::new(&journal, |before, now| before.0 == now.0);
    let (mut links, mut readers) = (Links::<&str, u8>::new(&journal), Readers::default());
    readers.set(&"row", journal.record(|| table.get("a").is_some()).1);
    readers.set(&"versions", journal.record(|| table.follow(&"a")).1);
    readers.set(&"links", journal.record(|| links.of("a").len()).1);
    let reached = || Vec::from_iter(BTreeSet::from_iter(readers.of(journal.take_changes()).copied()));

    table.set("a", Some((1, 1)));
    assert_eq!(reached(), ["row", "versions"]);
    table.set("a", Some((1, 2)));
    table.set("b", Some((1, 1)));
    assert_eq!(reached(), ["versions"]);
    links.relink(&1, [], ["a"]);
    assert_eq!(reached(), ["links"]);
    links.relink(&1, ["a"], ["a", "b"]);
    assert!(reached().is_empty());
    links.relink(&1, ["a", "b"], ["b"]);
    assert_eq!((reached(), links.of("a"), links.of("b")), (vec!["links"], &[][..], &[1][..]));
}
