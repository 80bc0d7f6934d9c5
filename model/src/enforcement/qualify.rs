//! A verdict says what the rules object to. This notes on it where admission would not act on that.

use helmrelease::keys;

use super::cover::{Cover, Lapse};
use crate::object::Target;
use crate::verdict::report::{Action, Verdict};
use crate::world::View;

impl Cover {
    pub fn qualify(&self, verdict: &mut Verdict, view: &View<'_>) {
        for forecast in verdict.releases.iter_mut().filter(|it| !it.refusal.is_empty()) {
            let lapse = match (view.world.releases.get(&forecast.release), forecast.action) {
                (Some(release), Action::Reinstall) => self.of_edit(release),
                _ => self.of_deleting(&Target::release(forecast.release.clone()), view),
            };
            forecast.refusal.lapse = lapse.map(|it| it.cause);
        }
        let entries =
            verdict.lists_mut().flat_map(|lists| lists.destroys.iter_mut().chain(&mut lists.removes));
        for entry in entries.filter(|it| !it.refusal.is_empty()) {
            entry.refusal.lapse = self.of_deleting(&Target::of(&entry.object), view).map(|it| it.cause);
        }
    }

    /// Admission goes by marks, and the verdict may know better already.
    fn of_deleting(&self, target: &Target, view: &View<'_>) -> Option<Lapse> {
        let (lapse, is_marked) = match view.world.release(target) {
            Some(release) => (self.of_release(release), view.settings.deletion_refusal(release).is_some()),
            None => {
                let is_blocked =
                    view.world.node(target).is_none_or(|it| it.annotation(keys::BLOCKED_BY).is_some());
                (self.of_object(target), is_blocked || view.world.is_guarded(target))
            }
        };
        lapse.or_else(|| (!is_marked).then(Lapse::unmarked))
    }
}
