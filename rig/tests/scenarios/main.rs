//! Every scenario, in one binary so that they can share a control plane.

mod alerts;
mod chart;
mod cli;
mod conditions;
mod crashes;
mod credentials;
mod decommission;
mod differential;
mod drain;
mod fence;
mod harm;
mod leftovers;
mod manual;
mod marks;
mod namespaces;
mod order;
mod orderings;
mod outage;
mod outcomes;
mod policy;
mod preview;
mod preview_git;
mod protection;
mod prunes;
mod recovery;
mod reinstall;
mod restarts;
mod sweep;
mod teardown;
mod tenants;
mod unrecorded;
mod why;
mod writers;

mod support;
