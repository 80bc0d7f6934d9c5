//! Joins the planner to the cluster: it answers the planner's questions and carries out its steps.

mod aftermath;
mod apply;
pub mod cache;
mod observe;
mod records;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::sync::Notify;

pub use observe::Observer;

use self::cache::Cache;
use guard_client::events::Events;
use guard_client::{Cluster, lease};
use guard_model::plan::Outcome;
use guard_model::record::Record;
use guard_model::release::{Key, Release};
use guard_model::settings::Settings;

pub type OutcomeCounters = Family<[(&'static str, &'static str); 1], Counter>;

/// The process runs on one thread, so its state needs no locks.
pub struct Engine {
    pub cluster: Cluster,
    pub events: Events,
    /// Where the Lease and the outcome records live.
    pub lease: Key,
    pub settings: Settings,
    /// Empty, except in a sidecar that leads.
    pub cache: RefCell<Cache>,
    pub dry_run: bool,
    pub outcomes: OutcomeCounters,
    /// Outcome records that could not be written when they were due.
    pub record_failures: Counter,
    pub recorded: Notify,
    /// By uid: deletions whose record was sent, with no answer yet.
    being_recorded: RefCell<HashSet<String>>,
    /// By uid: outcome records that are still to be written.
    unwritten: RefCell<HashMap<String, Record>>,
    /// By uid: releases that this process has resumed.
    resumed: RefCell<HashSet<String>>,
    /// By uid: what its Kustomization was applying when its deletion was first seen.
    revisions: RefCell<HashMap<String, Option<String>>>,
    /// By uid, so that a deletion that ends at the fence is not counted again when the object goes.
    reported: RefCell<HashMap<String, Outcome>>,
    /// By uid: versions to which a fence was sent, with no answer. It may still land.
    unconfirmed_fences: RefCell<HashMap<String, Release>>,
}

impl Engine {
    pub fn new(cluster: Cluster, namespace: &str, settings: Settings) -> Self {
        let lease = lease::key(namespace, &settings.shard);
        Self {
            events: Events::new(&cluster, &lease),
            cluster,
            lease,
            settings,
            cache: RefCell::default(),
            dry_run: false,
            outcomes: OutcomeCounters::default(),
            record_failures: Counter::default(),
            recorded: Notify::new(),
            being_recorded: RefCell::default(),
            resumed: RefCell::default(),
            unwritten: RefCell::default(),
            reported: RefCell::default(),
            revisions: RefCell::default(),
            unconfirmed_fences: RefCell::default(),
        }
    }

    pub fn for_dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// One that reads everything live.
    pub fn observer(&self) -> Observer<'_> {
        Observer {
            cluster: &self.cluster,
            settings: &self.settings,
            records: Some(&self.lease.namespace),
            cache: None,
        }
    }

    pub fn reported(&self, uid: &str) -> Option<Outcome> {
        self.reported.borrow().get(uid).copied()
    }

    /// Drops what is remembered of a release that is gone.
    pub fn forget(&self, uid: &str) {
        self.reported.borrow_mut().remove(uid);
        self.resumed.borrow_mut().remove(uid);
        self.revisions.borrow_mut().remove(uid);
        self.unconfirmed_fences.borrow_mut().remove(uid);
    }
}
