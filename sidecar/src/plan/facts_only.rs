//! The planner for callers that have [`Facts`] and a [`Config`] and no more.

use jiff::Timestamp;

use super::findings::{Answer, Findings, Need};
use super::{Config, Decided, Ending, Facts, Plan, Question, Settings, outcome};
use crate::release::Release;

/// [`super::decide`], with the policy's default settings.
pub fn next(release: &Release, facts: &Facts, config: &Config, now: Timestamp) -> Decided<Plan> {
    on(facts, |findings| super::decide(release, findings, &Settings::from(config.clone()), now))
}

/// [`super::ending`].
pub fn judge(release: &Release, facts: &Facts) -> Decided<Ending> {
    on(facts, |findings| outcome::ending(release, findings))
}

/// The outcome when a sweep runs out of time. `cause` is what it last waited for or failed at.
pub fn give_up(release: &Release, facts: &Facts, cause: &str) -> Decided<Ending> {
    on(facts, |findings| outcome::out_of_time(release, findings, cause))
}

fn on<T>(facts: &Facts, decision: impl Fn(&Findings) -> Answer<T>) -> Decided<T> {
    decision(&Findings::from(facts.clone())).map_err(|need| match need {
        Need::Fact(question) => question,
        Need::Successor => Question::Authorship,
    })
}
