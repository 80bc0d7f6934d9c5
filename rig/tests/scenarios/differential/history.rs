//! What a repository holds at first, and what people then do. All of it follows from a seed and an index.

use fastrand::Rng;
use rig::guard::preset;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Install {
    Default,
    Recommended,
    WithCredentialHold,
}

impl Install {
    pub const ALL: [Self; 3] = [Self::Default, Self::Recommended, Self::WithCredentialHold];

    pub fn values(self) -> Result<Value> {
        Ok(match self {
            Self::Default => json!({}),
            Self::Recommended => preset("recommended")?,
            Self::WithCredentialHold => {
                merged(preset("recommended")?, &json!({"credentialHold": {"enabled": true}}))
            }
        })
    }
}

/// What applies the releases.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Root,
    ChildKustomization,
    Umbrella { remediates: bool },
}

/// There is always a release `db`.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub holder: Holder,
    pub has_data: bool,
    /// A second release, on which it depends.
    pub has_operator: bool,
    /// It runs as a ServiceAccount that is removed with it.
    pub has_account: bool,
    /// It installs into a second namespace.
    pub installs_elsewhere: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    Db,
    Operator,
    /// With their credentials.
    Releases,
    Holder,
    Everything,
    /// The commit also adds a successor.
    Rename,
    /// By kubectl, while Git still holds it.
    Namespace,
}

/// Which remedy a user takes, where several are offered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// None: a revert follows.
    Mistake,
    Destroy,
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// Commits all that the shape has.
    Create {
        renders: bool,
    },
    /// By a person, who names an owner.
    Pause,
    /// By a tool that writes an annotation of its own.
    PauseInAUi,
    PauseInGit,
    Resume,
    /// These three commit a deletion policy.
    Approve,
    Confirm,
    Orphan,
    /// Adds a HelmRelease with the same release name.
    AddSuccessor,
    Remove(Removal, Intent),
    Revert,
}

#[derive(Debug)]
pub struct History {
    pub index: u64,
    pub install: Install,
    pub shape: Shape,
    pub acts: Vec<Act>,
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl History {
    pub fn new(seed: u64, index: u64) -> Self {
        let rng =
            &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        // Any twelve in a row have each install with each holder.
        let install = Install::ALL[[0, 1, 0, 2][index as usize % 4]];
        let umbrella = Holder::Umbrella { remediates: rng.u8(..3) > 0 };
        let holder = [Holder::Root, Holder::ChildKustomization, umbrella][index as usize % 3];
        // Without the hold, a prune races with the uninstall for the account, and either side may lose.
        let has_account = install == Install::WithCredentialHold;
        let shape = Shape {
            holder,
            has_data: rng.u8(..5) > 0,
            has_operator: rng.u8(..5) < if install == Install::Default { 1 } else { 3 },
            has_account,
            installs_elsewhere: !has_account && rng.bool(),
        };
        let mut history = Self { index, install, shape, acts: vec![Act::Create { renders: true }] };
        history.add_preparations(rng);
        history.add_removal(rng);
        if matches!(history.acts.last(), Some(Act::Remove(Removal::Db | Removal::Releases, _)))
            && !history.acts.contains(&Act::AddSuccessor)
            && rng.bool()
        {
            history.acts.push(Act::Create { renders: rng.bool() });
            history.add_removal(rng);
        }
        history
    }

    fn add_preparations(&mut self, rng: &mut Rng) {
        use Act::*;
        let mut choices = vec![Pause, Pause, PauseInAUi, Approve, Confirm, Orphan];
        // A chart's own pause is refused in the middle of an upgrade, which is for its author to mend.
        choices.extend((!matches!(self.shape.holder, Holder::Umbrella { .. })).then_some(PauseInGit));
        for _ in 0..one_of(rng, &[0, 1, 1, 1, 2]) {
            self.acts.push(one_of(rng, &choices));
            choices.push(Resume);
        }
        self.acts.extend((rng.u8(..5) == 0).then_some(AddSuccessor));
    }

    fn add_removal(&mut self, rng: &mut Rng) {
        use Removal::*;
        let has_successor = self.acts.contains(&Act::AddSuccessor);
        let mut choices = vec![Db, Db, Releases, Everything, Namespace];
        choices.extend(if has_successor { vec![Db; 5] } else { vec![Rename] });
        choices.extend(self.shape.has_operator.then_some([Operator, Releases]).into_iter().flatten());
        choices
            .extend((self.shape.holder != self::Holder::Root).then_some([Holder; 3]).into_iter().flatten());
        let removal = one_of(rng, &choices);
        let intent = match removal {
            Rename => Intent::Keep,
            _ => one_of(
                rng,
                &[Intent::Mistake, Intent::Mistake, Intent::Destroy, Intent::Destroy, Intent::Keep],
            ),
        };
        self.acts.push(Act::Remove(removal, intent));
        if intent == Intent::Mistake || removal == Namespace {
            // Resumed, the older of two would take the Helm release back.
            self.acts.extend((!has_successor && rng.u8(..3) == 0).then_some(Act::Resume));
            self.acts.push(Act::Revert);
        }
    }

    pub fn awaits_a_revert(&self, step: usize) -> bool {
        self.acts[step + 1..].iter().find(|act| **act != Act::Resume) == Some(&Act::Revert)
    }
}
