//! Every scenario, in one binary so that they can share a control plane.

mod alerts;
mod backstop;
mod chart;
mod cli;
mod conditions;
mod crashes;
mod drain;
mod fence;
mod manual;
mod namespaces;
mod orderings;
mod outage;
mod outcomes;
mod policy;
mod recovery;
mod sweep;
mod teardown;
mod tenants;
mod why;
mod writers;

mod support;
