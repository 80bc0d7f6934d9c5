//! The quick bound. `make model` goes deeper.

use helmrelease_guard_policy::rules::Rule;
use rig_model::{
    Action, Disturbance, NO_HARM, NO_SKIP, ORPHANS_KEPT, PROTECTED_KEPT, Protocol, Removed, Setup,
};
use stateright::Model;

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
        (Removed::AwaitSidecar, Setup::BothUnmarked, NO_HARM),
        (Removed::AwaitSidecar, Setup::BothAwaiting, NO_HARM),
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

/// Four disturbances are beyond the quick bound, so this follows the one path.
#[test]
fn an_orphan_over_a_stamp_in_an_outage_is_refused_and_would_else_be_lost() {
    let harms = |removed: Option<Removed>| {
        let protocol = Protocol { setup: Setup::PolicyOnly, disturbances: 4, removed };
        let [claim, outage, orphan, resume] =
            [Disturbance::Claim, Disturbance::WebhookOutage, Disturbance::OrphanOn, Disturbance::Resume]
                .map(Action::Disturb);
        let path = [
            claim,
            outage,
            orphan,
            Action::WebhookReturns,
            resume,
            Action::Delete,
            Action::FluxSyncsCache,
            Action::FluxSteps,
        ];
        let start = protocol.init_states().pop()?;
        let end = path.into_iter().try_fold(start, |world, action| protocol.next_state(&world, action))?;
        Some(!(protocol.property(NO_HARM).condition)(&protocol, &end))
    };
    assert_eq!((harms(None), harms(Some(Removed::StampFailsClosed))), (None, Some(true)));
}
