//! The arguments of `preview` and `diff`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueEnum};

use super::Data;
use super::names::{namespaced_name, release_name};
use guard_model::release::Key;
use guard_model::selector::Selector;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PreviewFormat {
    Table,
    Json,
    Yaml,
    Markdown,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FailOn {
    /// A loss that nobody has approved, and not one that is approved
    Unapproved,
    /// Also whatever could not be checked
    Unknown,
}

#[derive(Args)]
#[command(group = ArgGroup::new("choice").required(true).multiple(true).args(["names", "selector", "all", "all_namespaces", "kustomization", "filename"]))]
pub struct Preview {
    /// HelmReleases in the namespace, as NAME or hr/NAME
    #[arg(value_parser = release_name, conflicts_with_all = ["selector", "all", "all_namespaces"])]
    pub names: Vec<String>,
    /// The releases with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<Selector>,
    /// All of the namespace's releases
    #[arg(long)]
    pub all: bool,
    /// The releases of every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// The deletion of this Kustomization. With -f, the owner of the objects that have no labels of Flux's
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespaced_name, conflicts_with_all = ["names", "selector", "all"])]
    pub kustomization: Option<Key>,
    /// The merge of this rendered tree: a file, a folder, or - for standard input
    #[arg(short, long, value_name = "PATH", conflicts_with_all = ["names", "selector", "all"])]
    pub filename: Option<PathBuf>,
    /// What fails it, comma-separated [default: any loss, and what cannot be read]
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    pub fail_on: Vec<FailOn>,
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: PreviewFormat,
    #[command(flatten)]
    pub data: Data,
}

#[derive(Args)]
pub struct Diff {
    /// What is rendered before the change: a file, a folder, or - for standard input
    pub before: PathBuf,
    /// The same after it
    pub after: PathBuf,
    /// Both are folders, and each file or folder in them is a cluster of its own
    #[arg(long)]
    pub environments: bool,
    /// What fails it, comma-separated
    #[arg(long, value_name = "WHAT", value_delimiter = ',', default_value = "unapproved")]
    pub fail_on: Vec<FailOn>,
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: PreviewFormat,
    #[command(flatten)]
    pub data: Data,
}
