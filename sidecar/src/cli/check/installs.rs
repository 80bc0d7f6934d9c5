//! What `check` says of the installs, with the way to mend each fault.

use helmrelease::text::shell_word;
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::session::Session;
use guard_model::clock::between;
use guard_model::duration::age;
use guard_model::enforcement::cover::Install;
use guard_model::enforcement::{Fault, Fix, State};
use guard_model::release::Key;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    #[serde(flatten)]
    key: Key,
    state: State,
    tested_at: Option<Timestamp>,
    marks_behind_seconds: Option<u64>,
}

#[derive(Serialize)]
pub struct Problem {
    pub cause: String,
    pub fix: String,
    pub command: Option<String>,
}

impl Health {
    pub fn line(&self) -> String {
        let Some(tested_at) = self.tested_at else { return format!("Sidecar {}: no report", self.key) };
        let marks = match self.marks_behind_seconds.unwrap_or_default() {
            0 => "up to date".to_owned(),
            seconds => format!("{seconds} s behind"),
        };
        format!(
            "Sidecar {}: reported {} ago, with its marks {marks}",
            self.key,
            age(between(tested_at, Timestamp::now()))
        )
    }
}

/// Of those that act in this namespace, or of all.
pub fn examine(session: &Session, scope: Option<&str>) -> (State, Vec<Health>, Vec<Problem>) {
    let cover = &session.cover;
    let installs: Vec<&Install> = match scope {
        Some(namespace) => cover.installs_for(namespace).collect(),
        None => cover.installs.iter().collect(),
    };
    let (mut states, mut healths, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    if installs.is_empty() || (scope.is_none() && cover.unread.is_some()) {
        let lapse = cover.vacancy(scope.unwrap_or_default());
        let fix = match (&cover.unread, cover.installs.is_empty()) {
            (Some(_), _) => "Apply its chart again: that lets every user read them.",
            _ if cover.lost.is_some() => {
                "Install it again under the same name. To be rid of it, uninstall it then."
            }
            (None, true) => {
                "Install it as docs/install.md says. Until then, one bad merge can destroy the data above."
            }
            (None, false) => "Give the Namespace the labels that it selects.",
        };
        states.push(lapse.state);
        problems.push(Problem { cause: lapse.cause, fix: fix.to_owned(), command: None });
    }
    for install in installs {
        let ((state, faults), test) = (install.examine(cover.read_at), install.test.as_ref());
        states.push(state);
        healths.push(Health {
            key: install.key.clone(),
            state,
            tested_at: test.map(|it| it.tested_at),
            marks_behind_seconds: test.map(|it| it.marks_behind_seconds),
        });
        // Faults that have one fix are one problem.
        for same in faults.chunk_by(|a: &Fault, b: &Fault| a.fix == b.fix) {
            let causes: Vec<&str> = same.iter().map(|it| it.cause.as_str()).collect();
            let (fix, command) = remedy(install, &same[0].fix);
            problems.push(Problem {
                cause: causes.join(". "),
                fix,
                command: command.map(|it| session.command(&it)),
            });
        }
    }
    (states.into_iter().max().unwrap_or(State::Absent), healths, problems)
}

fn remedy(install: &Install, fix: &Fix) -> (String, Option<String>) {
    let [namespace, name] = [&install.key.namespace, &install.key.name].map(|it| shell_word(it));
    let restore = match (&install.origin, &install.helm_release) {
        (Some(own), _) => {
            format!(
                "flux reconcile helmrelease -n {} {} --force",
                shell_word(&own.namespace),
                shell_word(&own.name)
            )
        }
        (None, release) => {
            format!(
                "helm upgrade -n {namespace} {} CHART --reset-then-reuse-values",
                shell_word(release.as_deref().unwrap_or("NAME"))
            )
        }
    };
    match fix {
        Fix::Restore => ("Apply the guard's chart again:".to_owned(), Some(restore)),
        Fix::Server(server) => {
            let pods = shell_word(&format!("kubewarden/policy-server={server}"));
            let look = format!("See why with: kubectl get pods -A -l {pods}, and their logs");
            (format!("{look}. Correct policy.module or policy.server. If they are right:"), Some(restore))
        }
        Fix::Sidecar => (
            format!(
                "See that the sidecar runs, and read its log: kubectl -n {namespace} logs deployment/{name}. If it was scaled down or changed:"
            ),
            Some(restore),
        ),
        Fix::Enforce => {
            ("Set policy.mode to protect, and turn on policy.enabled or protection.enabled.".to_owned(), None)
        }
    }
}
