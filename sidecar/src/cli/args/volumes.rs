//! The flags of `volumes`, `restore` and `purge`.

use std::time::Duration;

use clap::Args;

use super::{Format, object_name};
use guard_model::duration::parse_duration;

#[derive(Args)]
pub struct Volumes {
    /// Of claims in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: Format,
}

#[derive(Args)]
pub struct Picking {
    /// Deleted claims of the namespace, as NAME or pvc/NAME
    #[arg(value_parser = claim_name, value_name = "CLAIM", required_unless_present = "all", conflicts_with_all = ["all", "all_namespaces"])]
    pub claims: Vec<String>,
    /// All of the namespace's, or with -A of every namespace
    #[arg(long)]
    pub all: bool,
    /// Which volume, where a claim of that name was deleted more than once
    #[arg(long, value_name = "NAME", value_parser = object_name, conflicts_with = "all")]
    pub volume: Option<String>,
    /// Only show the plan
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first. Needed when there is no terminal
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub listing: Volumes,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    pub picking: Picking,
    /// Another name or namespace for the claim. Flux and Helm then do not adopt it
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = destination, conflicts_with = "all")]
    pub to: Option<(Option<String>, String)>,
    /// How long to wait for each claim to be bound
    #[arg(long, default_value = "5m", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Duration,
}

fn claim_name(text: &str) -> Result<String, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or(("pvc", text));
    match kind.to_ascii_lowercase().as_str() {
        "pvc" | "persistentvolumeclaim" | "persistentvolumeclaims" => object_name(name),
        _ => Err("write NAME or pvc/NAME, and give the namespace with -n"),
    }
}

fn destination(text: &str) -> Result<(Option<String>, String), &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) => Ok((Some(object_name(namespace)?), object_name(name)?)),
        None => Ok((None, object_name(text)?)),
    }
}
