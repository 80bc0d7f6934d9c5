//! A user who reads what the guard prints, and does as it says. What to write comes from the text alone.

use super::history::Intent;
use super::repository::{Commit, Part};
use super::side::Side;
use super::state::{Live, Troubles, fails_to_uninstall, is_deleting};
use crate::prunes::try_deleting;
use crate::support::*;

/// Nobody would go on for longer.
const MOST_REMEDIES: usize = 5;
const PREFIX: &str = "helmrelease-guard.io/";

#[derive(Debug, PartialEq)]
enum Remedy {
    /// Put back what was removed, with this patch on these parts, and remove it again.
    InGit(Vec<Part>, Value),
    Command(Part, String),
}

/// Each refusal in a message of Flux's, with the name of what was refused.
fn refusals(message: &str) -> Vec<(String, String)> {
    let message = message.replace("denied the request: ", "denied request: ");
    let pieces: Vec<&str> = message.split("denied request: ").collect();
    let subject = |before: &str, refusal: &str| match refusal.strip_prefix("HelmRelease ") {
        Some(rest) => Some(rest.split(' ').next()?.rsplit('/').next()?.to_owned()),
        None => Some(before.rsplit_once("\" is forbidden")?.0.rsplit('"').next()?.to_owned()),
    };
    pieces.windows(2).filter_map(|pair| Some((subject(pair[0], pair[1])?, pair[1].to_owned()))).collect()
}

/// The patches that a text offers to commit. Each deletion policy begins another.
fn patches(refusal: &str) -> Vec<Value> {
    let mut patches: Vec<Value> = Vec::new();
    let pieces: Vec<&str> = refusal.split(PREFIX).collect();
    for pair in pieces.windows(2) {
        let Some((key, rest)) = pair[1].split_once(": ").filter(|(key, _)| !key.contains([' ', '=', '"']))
        else {
            continue;
        };
        let value: String =
            rest.trim_start_matches('"').chars().take_while(char::is_ascii_alphanumeric).collect();
        let key = format!("{PREFIX}{key}");
        let patch = json!({"metadata": {"annotations": {&key: value}}});
        match patches.last_mut().filter(|_| key != DELETION_POLICY) {
            Some(last) => json_patch::merge(last, &patch),
            None if pair[0].contains("spec.suspend: true") => patches.push(suspended(&patch, true)),
            None => patches.push(patch),
        }
    }
    patches
}

fn changes_something(command: &str) -> bool {
    [" annotate ", " patch ", " orphan "].iter().any(|verb| command.contains(verb))
}

impl Remedy {
    fn says(&self, word: &str) -> bool {
        match self {
            Self::InGit(_, patch) => patch.to_string().contains(word),
            Self::Command(_, command) => command.contains(word),
        }
    }
}

impl Side<'_> {
    /// Waits, and follows remedies, until it has no trouble that plain Flux has not.
    pub async fn do_as_well_as(&mut self, excused: &Troubles) -> Result<()> {
        let mut followed: Vec<Remedy> = Vec::new();
        loop {
            let next = wait_for("the guard to end as well as plain Flux, or to say what to do", async || {
                let live = self.at_rest().await?;
                let worse: Troubles = self.troubles_in(&live).await?.difference(excused).copied().collect();
                if worse.is_empty() {
                    return Ok(Some(None));
                }
                let said = self.complaints(&live);
                anyhow::ensure!(self.remedy(&live).await?.is_some(), "it has {worse:?}, and says {said:?}");
                // The refusal may be about to end by itself.
                self.let_the_guard_look().await?;
                Ok(self.remedy(&self.at_rest().await?).await?.map(Some))
            });
            let Some(remedy) = next.await.with_context(|| format!("after following {followed:?}"))? else {
                return Ok(());
            };
            if followed.len() == MOST_REMEDIES {
                let said = self.complaints(&self.live().await?);
                followed.dedup();
                anyhow::bail!("the remedies did not work: {followed:?}. It still says {said:?}");
            }
            self.follow(&remedy).await.with_context(|| format!("following {remedy:?}"))?;
            followed.push(remedy);
        }
    }

    /// For a refusal that kubectl printed.
    pub async fn follow_the_command_in(&mut self, refusal: &str) -> Result<()> {
        let start = refusal.find("kubectl ").with_context(|| format!("no remedy in {refusal:?}"))?;
        let command = refusal[start..].lines().next().unwrap_or_default();
        self.follow(&Remedy::Command(Part::Home, command.to_owned())).await
    }

    /// What Flux and the namespace controller show of refusals. After a rollback, only Released still has it.
    fn complaints(&self, live: &Live) -> Vec<String> {
        let of = |object: &Value| {
            let (kind, status) = match text(&object["kind"]) {
                KIND => ("Released", "False"),
                "Namespace" => ("NamespaceDeletionContentFailure", "True"),
                _ => ("Ready", "False"),
            };
            let failed = condition(object, kind);
            (failed["status"] == status).then(|| text(&failed["message"]).to_owned())
        };
        live.values().filter_map(of).collect()
    }

    /// One for the innermost object that is refused: from the refusal, or else from `why`.
    async fn remedy(&self, live: &Live) -> Result<Option<Remedy>> {
        let refused: Vec<(String, String)> =
            self.complaints(live).iter().flat_map(|it| refusals(it)).collect();
        for part in self.git.parts() {
            let mut own = refused.iter().filter(|(name, _)| self.git.part_named(name) == Some(part));
            let (refusal, object) = (own.next().map(|(_, refusal)| refusal), live.get(&part));
            let stays = self.was_left(part) && !live.get(&Part::Home).is_some_and(is_deleting);
            let is_stuck = match object.filter(|_| !self.git.head.contains_key(&part) && !stays) {
                Some(object) => fails_to_uninstall(object) || self.refuses_to_delete(object).await?,
                None => false,
            };
            let waits_in_silence = object.is_some_and(|it| it["kind"] == KIND)
                && live.get(&Part::Holder).is_some_and(is_deleting)
                || object.is_some_and(|it| {
                    fails_to_uninstall(it) || it["metadata"]["annotations"][LEFT_BEHIND].is_string()
                });
            let offers = match refusal {
                Some(refusal)
                    if is_stuck
                        && ["settle those first", "(taken over"].iter().any(|it| refusal.contains(it)) =>
                {
                    self.offers_to_settle(part, refusal).await?
                }
                Some(refusal) if is_stuck || self.git.head.contains_key(&part) => self.offers(part, refusal),
                None if is_stuck && waits_in_silence => self.offers_on_asking(part).await?,
                _ => continue,
            };
            if let Some(remedy) = self.choose(offers) {
                return Ok(Some(remedy));
            }
        }
        Ok(None)
    }

    /// The other releases that a refusal names.
    fn named_in(&self, part: Part, refusal: &str) -> Vec<Part> {
        let is_named = |other: &Part| {
            let id = format!("{}/{}", self.git.home, text(&self.git.manifest(*other)["metadata"]["name"]));
            *other != part && refusal.contains(&id)
        };
        self.git.parts().filter(is_named).collect()
    }

    /// A Kustomization's refusal offers to keep all that it applied, or names what to settle.
    async fn offers_to_settle(&self, part: Part, refusal: &str) -> Result<Vec<Remedy>> {
        if self.intent == Intent::Keep && refusal.contains("spec.deletionPolicy: Orphan") {
            return Ok(vec![Remedy::InGit(vec![part], json!({"spec": {"deletionPolicy": "Orphan"}}))]);
        }
        let blockers = self.named_in(part, refusal.split(". ").next().unwrap_or_default());
        Ok(try_join_all(blockers.into_iter().map(|it| self.offers_on_asking(it)))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    fn offers(&self, part: Part, refusal: &str) -> Vec<Remedy> {
        let parts = if refusal.contains("on each of") { self.named_in(part, refusal) } else { vec![part] };
        let in_git = patches(refusal).into_iter().map(|patch| Remedy::InGit(parts.clone(), patch));
        let typed = commands(refusal).into_iter().filter(|command| changes_something(command));
        in_git
            .chain(typed.map(|command| Remedy::Command(part, command.trim_end_matches(';').to_owned())))
            .collect()
    }

    /// What `why` says of a release, and then what a dry run of its deletion does.
    async fn offers_on_asking(&self, part: Part) -> Result<Vec<Remedy>> {
        let release = self.git.manifest(part);
        let ask =
            format!("helmrelease-guard -n {} why {} -o json", self.git.home, release["metadata"]["name"]);
        let why = self.rig.shell(&ask).await?.json()?;
        let trial = try_deleting(self.rig, &release).await?;
        let of_why = items(&why["holds"]).iter().map(|hold| text(&hold["command"]));
        let offered = of_why.chain(commands(trial.message())).filter(|it| changes_something(it));
        Ok(offered.map(|it| Remedy::Command(part, it.to_owned())).collect())
    }

    /// The one that fits the intent, or else the first. Dependents that are going too are waited for.
    fn choose(&self, mut offers: Vec<Remedy>) -> Option<Remedy> {
        let dependents_stay = [Part::Db, Part::Successor].iter().any(|it| self.git.head.contains_key(it));
        offers.retain(|offer| dependents_stay || !offer.says(IGNORE_DEPENDENTS));
        let word = if self.intent == Intent::Keep { "orphan" } else { "uninstall" };
        let fitting = offers.iter().position(|offer| offer.says(word));
        offers.into_iter().nth(fitting.unwrap_or(0))
    }

    async fn follow(&mut self, remedy: &Remedy) -> Result<()> {
        let parts = match remedy {
            Remedy::InGit(parts, _) => parts.as_slice(),
            Remedy::Command(part, _) => std::slice::from_ref(part),
        };
        // Whoever approves a predecessor's deletion has not given up the successor's data.
        let has_successor =
            self.before.contains_key(&Part::Successor) || self.git.head.contains_key(&Part::Successor);
        let covers_the_data = |part: &Part| *part != Part::Operator && !(*part == Part::Db && has_successor);
        self.loss_is_approved |= remedy.says("uninstall") && parts.iter().any(covers_the_data);
        self.chose_to_keep |= remedy.says("orphan");
        self.chose_to_leave_the_releases |= remedy.says(r#""Orphan""#);
        self.remedies_followed += 1;
        match remedy {
            Remedy::Command(part, command) if command.contains("--local") => {
                let mut words = command.split(' ').map(|word| word.trim_matches('\''));
                let pair = words.find(|word| word.starts_with(PREFIX)).and_then(|it| it.split_once('='));
                let (key, value) = pair.context("it names no annotation")?;
                let mut next = self.git.head.clone();
                next.entry(*part).and_modify(|patch| *patch = annotated(patch, json!({key: value})));
                self.git.commit(next).await
            }
            Remedy::Command(Part::Home, command) => run(self.rig, command).await.map(drop),
            Remedy::Command(_, command) => {
                let said = self.rig.shell(command).await?;
                // Someone else has paused it, and the refusal says how to go on once they agree.
                match said.code != 0 && said.stderr.contains("--force overrides this") {
                    true => run(self.rig, &format!("{command} --force")).await?,
                    false => said.ok().context(command.clone())?,
                };
                self.git.retry().await
            }
            Remedy::InGit(_, patch) => self.put_back_and_remove_again(parts, patch).await,
        }
    }

    async fn put_back_and_remove_again(&mut self, parts: &[Part], patch: &Value) -> Result<()> {
        for part in parts {
            self.before.entry(*part).and_modify(|own| json_patch::merge(own, patch));
        }
        let (live, after) = (self.live().await?, self.git.head.clone());
        // A release that has gone as it should is not brought back.
        let is_back = |part: &Part| live.contains_key(part) || matches!(part, Part::Account | Part::Binding);
        let mut back: Commit = after.clone();
        back.extend(self.before.clone().into_iter().filter(|(part, _)| is_back(part)));
        if !back.contains_key(&Part::Home) {
            back.retain(|part, _| !matches!(part, Part::Account | Part::Binding));
        }
        self.git.commit(back).await?;
        self.rest().await?;
        self.let_the_guard_look().await?;
        self.git.commit(after).await
    }
}
