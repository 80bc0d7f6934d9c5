//! The quick bound. `make model` goes deeper.

use helmrelease_guard_policy::rules::Rule;
use rig_model::{NO_HARM, NO_SKIP, ORPHANS_KEPT, PROTECTED_KEPT, Protocol, Removed, Setup};

#[test]
fn the_shipped_rules_hold_under_any_two_disturbances() {
    for setup in Setup::ALL {
        let verdict = Protocol { setup, disturbances: 2, removed: None }.check();
        assert_eq!(verdict.counterexamples, [], "{setup:?}");
        assert!(verdict.states > 1000, "{setup:?} explored only {} states", verdict.states);
    }
}

#[test]
fn removing_a_rule_gives_a_counterexample() {
    for (removed, setup, property) in [
        (Removed::Lift, Setup::PolicyOnly, NO_SKIP),
        (Removed::Denial(Rule::Hold), Setup::PolicyOnly, NO_SKIP),
        (Removed::Denial(Rule::Keep), Setup::PolicyOnly, NO_SKIP),
        (Removed::Denial(Rule::Stay), Setup::PolicyOnly, ORPHANS_KEPT),
        (Removed::Rearm, Setup::BothFenced, NO_SKIP),
        (Removed::Holds, Setup::BothProtected, PROTECTED_KEPT),
        (Removed::Reinstall, Setup::BothProtected, PROTECTED_KEPT),
        (Removed::LookFirst, Setup::Both, NO_HARM),
        (Removed::Successor, Setup::Both, NO_HARM),
        (Removed::Labels, Setup::Both, NO_HARM),
        (Removed::Age, Setup::Both, NO_HARM),
        (Removed::DoubtInTheSidecar, Setup::SidecarOnly, NO_HARM),
        (Removed::DoubtInTheLift, Setup::PolicyOnly, NO_HARM),
        (Removed::Confirm, Setup::PolicyOnly, NO_HARM),
        (Removed::ResumeKeepsTheMark, Setup::PolicyOnly, NO_HARM),
        (Removed::Denial(Rule::Intent), Setup::PolicyOnly, NO_HARM),
        (Removed::Denial(Rule::Stay), Setup::PolicyOnly, NO_HARM),
    ] {
        let verdict = Protocol { setup, disturbances: 2, removed: Some(removed) }.check();
        let broken: Vec<_> = verdict.counterexamples.iter().map(|(name, _)| *name).collect();
        assert!(broken.contains(&property), "without {removed:?}, only {broken:?} fail");
    }
}
