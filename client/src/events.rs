//! Events. Repeats fold into one series, and a failure to publish never fails the work.

use helmrelease::keys;
use helmrelease::text::{clipped, printable};
use k8s_openapi::api::core::v1::{Event as StoredEvent, ObjectReference};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};

use super::{ApiResult, Cluster, FIELD_MANAGER, PAGE_SIZE, Path, WHOLE, releases, within_deadline};
use guard_model::object::Target;
use guard_model::release::{Key, Release};

/// The API server refuses a longer note.
const LONGEST_NOTE: usize = 1024;

pub struct Events {
    cluster: Cluster,
    recorder: Recorder,
    /// What an Event is about when it is about no one release.
    lease: ObjectReference,
}

impl Events {
    pub fn new(cluster: &Cluster, lease: &Key) -> Self {
        Self {
            cluster: cluster.clone(),
            recorder: recorder(cluster),
            lease: reference("coordination.k8s.io/v1", "Lease", lease),
        }
    }

    pub async fn about(&self, release: &Release, type_: EventType, reason: &str, note: &str) {
        let mut result = self.publish(&subject(release), None, type_, reason, note).await;
        // A namespace that is terminating, or gone, takes no Events.
        if result.as_ref().is_err_and(|error| error.is_forbidden() || error.is_not_found()) {
            let note = format!("HelmRelease {}: {note}", release.id());
            result = self.publish(&self.lease, Some(subject(release)), type_, reason, &note).await;
        }
        log_failure(reason, result);
    }

    /// On a HelmRelease, a Kustomization or a Namespace, with its uid. It starts a series of its own: folded into an
    /// earlier one about another object, its note would be lost.
    pub async fn tell(&self, subject: (&Target, &str), type_: EventType, reason: &str, note: &str) {
        log_failure(reason, self.cluster.publish_event(subject, type_, reason, note).await);
    }

    pub async fn warn(&self, reason: &str, note: &str) {
        log_failure(reason, self.publish(&self.lease, None, EventType::Warning, reason, note).await);
    }

    async fn publish(
        &self,
        subject: &ObjectReference,
        secondary: Option<ObjectReference>,
        type_: EventType,
        reason: &str,
        note: &str,
    ) -> ApiResult<()> {
        within_deadline(self.recorder.publish(&event(secondary, type_, reason, note), subject)).await
    }
}

impl Cluster {
    /// On an object with this uid, as a series of its own.
    pub async fn publish_event(
        &self,
        (target, uid): (&Target, &str),
        type_: EventType,
        reason: &str,
        note: &str,
    ) -> ApiResult<()> {
        let subject = ObjectReference {
            uid: Some(uid.to_owned()),
            ..reference(target.kind.api_version(), target.kind.name(), &target.key)
        };
        within_deadline(recorder(self).publish(&event(None, type_, reason, note), &subject)).await
    }

    /// The text of the guard's newest Event about an object.
    pub async fn last_event(&self, kind: &str, key: &Key) -> ApiResult<Option<String>> {
        let fields = format!(
            "involvedObject.kind={kind},involvedObject.name={},reportingComponent={FIELD_MANAGER}",
            key.name
        );
        let (path, mut all) = (Path::of("v1", Some(&key.namespace), "events"), Vec::new());
        self.pages(&path, ("fieldSelector", &fields), WHOLE, PAGE_SIZE, |it: StoredEvent| all.push(it))
            .await?;
        Ok(all
            .into_iter()
            .max_by_key(|it| it.event_time.clone().map(|time| time.0))
            .and_then(|it| it.message))
    }
}

fn recorder(cluster: &Cluster) -> Recorder {
    let reporter =
        Reporter { controller: FIELD_MANAGER.to_owned(), instance: std::env::var("HOSTNAME").ok() };
    Recorder::new(cluster.client.clone(), reporter)
}

fn event(secondary: Option<ObjectReference>, type_: EventType, reason: &str, note: &str) -> Event {
    let note = Some(clipped(&printable(note), LONGEST_NOTE));
    Event { type_, reason: reason.to_owned(), note, action: "Guard".to_owned(), secondary }
}

fn subject(release: &Release) -> ObjectReference {
    ObjectReference {
        uid: Some(release.uid.clone()),
        ..reference(releases::API_VERSION, keys::KIND, &release.key())
    }
}

fn reference(api_version: &str, kind: &str, key: &Key) -> ObjectReference {
    ObjectReference {
        api_version: Some(api_version.to_owned()),
        kind: Some(kind.to_owned()),
        namespace: Some(key.namespace.clone()).filter(|name| !name.is_empty()),
        name: Some(key.name.clone()),
        ..ObjectReference::default()
    }
}

fn log_failure(reason: &str, result: ApiResult<()>) {
    if let Err(error) = result {
        tracing::warn!(event = reason, %error, "cannot publish an Event");
    }
}
