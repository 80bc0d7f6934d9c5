//! The arguments of `suspend`, `handover` and `resume`.

use std::time::Duration;

use clap::{ArgGroup, Args};

use super::Format;
use super::names::{not_blank, pausable_name};
use guard_model::duration::parse_duration;
use guard_model::object::Kind;
use guard_model::pause::Pause;
use guard_model::selector::Selector;

const CHOICES: [&str; 4] = ["names", "selector", "all", "all_namespaces"];

fn choice(further: &[&'static str]) -> ArgGroup {
    ArgGroup::new("choice").required(true).multiple(true).args(CHOICES.iter().chain(further))
}

#[derive(Args)]
pub struct Pauses {
    /// HelmReleases and Kustomizations in the namespace, as NAME, hr/NAME or ks/NAME
    #[arg(value_parser = pausable_name, conflicts_with_all = &CHOICES[1..])]
    pub names: Vec<(Kind, String)>,
    /// Those with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<Selector>,
    /// All in the namespace
    #[arg(long)]
    pub all: bool,
    /// All in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Also change a pause that is not yours. An Event tells its owner
    #[arg(long)]
    pub force: bool,
    /// Only say what would change
    #[arg(long)]
    pub dry_run: bool,
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: Format,
}

#[derive(Args, Default)]
pub struct PauseFilter {
    /// Only the pauses of this owner
    #[arg(long, value_parser = not_blank)]
    pub owner: Option<String>,
    /// Only the pauses with exactly this reason
    #[arg(long, value_parser = not_blank)]
    pub reason: Option<String>,
}

#[derive(Args)]
#[command(group = choice(&[]))]
pub struct Suspend {
    #[command(flatten)]
    pub pauses: Pauses,
    /// Also the Kustomizations that apply the chosen releases, in any namespace
    #[arg(long)]
    pub with_kustomizations: bool,
    /// Why it is paused
    #[arg(long, value_parser = not_blank)]
    pub reason: String,
    /// How long it should last. Passing the deadline raises an alert, and never resumes
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub duration: Option<Duration>,
    /// Clear the deadline that it has
    #[arg(long, conflicts_with = "duration")]
    pub no_deadline: bool,
    /// The user or the group that owns the pause [default: you]
    #[arg(long, value_parser = not_blank)]
    pub owner: Option<String>,
}

#[derive(Args)]
#[command(group = choice(&["owner", "reason"]))]
pub struct Handover {
    #[command(flatten)]
    pub pauses: Pauses,
    #[command(flatten)]
    pub filter: PauseFilter,
    /// The new owner: a user or a group
    #[arg(long, value_name = "OWNER", value_parser = not_blank)]
    pub to: String,
    /// The new deadline, from now [default: none]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub duration: Option<Duration>,
}

#[derive(Args)]
#[command(group = choice(&["owner", "reason"]))]
pub struct Resume {
    #[command(flatten)]
    pub pauses: Pauses,
    #[command(flatten)]
    pub filter: PauseFilter,
    /// Do not ask before a resume that leads to an uninstall. Needed when there is no terminal
    #[arg(short, long)]
    pub yes: bool,
    /// How long to wait for all of them to be Ready
    #[arg(long, default_value = "5m", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Duration,
    /// Do not wait for them to be Ready
    #[arg(long, conflicts_with = "timeout")]
    pub no_wait: bool,
}

impl PauseFilter {
    pub fn is_given(&self) -> bool {
        self.owner.is_some() || self.reason.is_some()
    }

    /// With a filter, only a pause can pass.
    pub fn passes(&self, pause: Option<&Pause>) -> bool {
        !self.is_given() || pause.is_some_and(|it| it.matches(self.owner.as_deref(), self.reason.as_deref()))
    }
}
