//! Joins the planner to the cluster: it answers the planner's questions and carries out its steps.

mod apply;
pub mod cache;
mod observe;
mod records;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::sync::Notify;

pub use observe::Observer;

use crate::aftermath::FullRecord;
use crate::cluster::events::Events;
use crate::cluster::{Cluster, lease};
use crate::marks::summary::Summary;
use crate::plan::{Outcome, Settings};
use crate::release::{Key, Release};
use crate::selector::Selector;

pub type OutcomeCounters = Family<[(&'static str, &'static str); 1], Counter>;

/// The process runs on one thread, so its state needs no locks.
pub struct Engine {
    pub cluster: Cluster,
    pub events: Events,
    /// Where the Lease and the outcome records live.
    pub lease: Key,
    pub selector: Selector,
    pub owner_annotations: Vec<String>,
    pub dry_run: bool,
    pub outcomes: OutcomeCounters,
    /// Outcome records that could not be written when they were due.
    pub record_failures: Counter,
    pub recorded: Notify,
    /// By uid: deletions whose record was sent, with no answer yet.
    being_recorded: RefCell<HashSet<String>>,
    /// By uid: outcome records that are still to be written.
    unwritten: RefCell<HashMap<String, FullRecord>>,
    /// By uid: the contents of releases that are going, if they are known. Helm purges its own copy.
    expected: RefCell<HashMap<String, Rc<Summary>>>,
    /// By uid: releases that this process has resumed.
    resumed: RefCell<HashSet<String>>,
    /// By uid, so that a deletion that ends at the fence is not counted again when the object goes.
    reported: RefCell<HashMap<String, Outcome>>,
    /// By uid: versions to which a fence was sent, with no answer. It may still land.
    unconfirmed_fences: RefCell<HashMap<String, Release>>,
}

impl Engine {
    pub fn new(cluster: Cluster, namespace: &str, selector: Selector, owner_annotations: &[String]) -> Self {
        let lease = lease::key(namespace, &selector);
        Self {
            events: Events::new(&cluster, &lease),
            cluster,
            lease,
            selector,
            owner_annotations: owner_annotations.to_vec(),
            dry_run: false,
            outcomes: OutcomeCounters::default(),
            record_failures: Counter::default(),
            recorded: Notify::new(),
            being_recorded: RefCell::default(),
            expected: RefCell::default(),
            resumed: RefCell::default(),
            unwritten: RefCell::default(),
            reported: RefCell::default(),
            unconfirmed_fences: RefCell::default(),
        }
    }

    pub fn for_dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// One that reads everything live.
    pub fn observer<'a>(&'a self, config: &'a Settings) -> Observer<'a> {
        Observer { cluster: &self.cluster, config, records: Some(&self.lease.namespace), cache: None }
    }

    pub fn expect(&self, uid: &str, contents: Option<Rc<Summary>>) {
        let mut expected = self.expected.borrow_mut();
        let known = expected.entry(uid.to_owned()).or_default();
        // One that was read during the uninstall may have found nothing.
        if let Some(contents) = contents.filter(|_| known.stamp.is_empty()) {
            *known = contents;
        }
    }

    pub fn has_reported(&self, uid: &str) -> bool {
        self.reported.borrow().contains_key(uid)
    }

    /// Drops what is remembered of a release that is gone.
    pub fn forget(&self, uid: &str) {
        self.reported.borrow_mut().remove(uid);
        self.expected.borrow_mut().remove(uid);
        self.resumed.borrow_mut().remove(uid);
        self.unconfirmed_fences.borrow_mut().remove(uid);
    }
}
