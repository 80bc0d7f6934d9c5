//! Every call to the API server, each with a deadline.
//!
//! kube-rs brings the connection and the credentials. Bodies are parsed here, because its typed
//! calls log a body that they cannot parse, and ours hold values and Secrets.

pub mod config_maps;
pub mod contents;
pub mod data;
pub mod deployment;
pub mod enforcement;
pub mod events;
pub mod installs;
pub mod kustomizations;
pub mod lease;
pub mod marks;
pub mod objects;
pub mod records;
pub mod releases;
pub mod storage;
pub mod summaries;
pub mod survey;
pub mod tenant;
pub mod undo;
pub mod watch;

use std::error::Error;
use std::fmt;
use std::time::Duration;

use helmrelease::keys::FIELD_MANAGER;
use helmrelease::text::clipped;
use http::{Method, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use kube::client::AuthError;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use guard_model::timing::CALL_TIMEOUT;

/// Small, because a page of HelmReleases holds all their values.
pub const PAGE_SIZE: u32 = 100;
const METADATA_PAGE_SIZE: u32 = 500;
/// Between tries, when the API server asks for a pause.
const FIRST_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

const WHOLE: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone)]
pub struct Cluster {
    pub client: kube::Client,
    /// What the audit log says that a call is from.
    pub user_agent: &'static str,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// `None` when no answer came, so a write may still land.
    pub code: Option<u16>,
    pub message: String,
}

pub type ApiResult<T> = Result<T, ApiError>;

/// A URL path whose segments are escaped, since names come from objects that tenants write.
#[derive(Clone, Debug)]
pub struct Path(String);

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct MetadataOnly {
    pub metadata: ObjectMeta,
}

impl Path {
    /// `api_version` is `v1` or `group/version`.
    pub fn api(api_version: &str) -> Self {
        let root = Self(if api_version == "v1" { "/api" } else { "/apis" }.to_owned());
        api_version.splitn(2, '/').fold(root, |path, segment| path.join(segment))
    }

    pub fn groups() -> Self {
        Self("/apis".to_owned())
    }

    /// A resource in one namespace, or with `None` in all or in none.
    pub fn of(api_version: &str, namespace: Option<&str>, resource: &str) -> Self {
        match namespace {
            Some(namespace) => Self::api(api_version).join("namespaces").join(namespace).join(resource),
            None => Self::api(api_version).join(resource),
        }
    }

    pub fn join(&self, segment: &str) -> Self {
        Self(format!("{}/{}", self.0, escaped(segment)))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl ApiError {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into() }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// A create was refused because its namespace is gone or terminating.
    pub fn lacks_namespace(&self) -> bool {
        self.is_not_found() || (self.is_forbidden() && self.message.contains("being terminated"))
    }

    /// The write is known not to have landed.
    pub fn is_refusal(&self) -> bool {
        self.code.is_some_and(|code| (400..500).contains(&code))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                // A patch that does not apply comes back with the whole object quoted.
                let message = status.message.split("Invalid value: \"{").next().unwrap_or_default();
                Self { code: Some(status.code), message: clipped(message.trim(), 2000) }
            }
            kube::Error::SerdeError(_) => Self::unanswered("the API server's answer cannot be read"),
            error => Self::unanswered(auth_failure(&error).unwrap_or_else(|| {
                format!("cannot reach the API server: {}", anyhow::Error::from(error).root_cause())
            })),
        }
    }
}

/// Why there are no credentials, if that is the error. kube-rs would quote a plugin's output, token and all.
pub fn auth_failure(error: &(dyn Error + 'static)) -> Option<String> {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    Some(match causes.find_map(|cause| cause.downcast_ref::<AuthError>())? {
        AuthError::AuthExecRun { cmd, out } => {
            format!("the kubeconfig's exec plugin {cmd} failed ({})", out.status)
        }
        AuthError::AuthExecParse(_) => {
            "the kubeconfig's exec plugin did not print an ExecCredential".to_owned()
        }
        error => format!("cannot get the kubeconfig's credentials: {error}"),
    })
}

/// Turns "not found" into `None`.
pub fn found<T>(result: ApiResult<T>) -> ApiResult<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

pub async fn by<T>(deadline: Instant, call: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
    timeout_at(deadline, call)
        .await
        .unwrap_or_else(|_| Err(ApiError::unanswered("the API server did not answer in time")))
}

async fn within_deadline<T>(call: impl Future<Output = kube::Result<T>>) -> ApiResult<T> {
    by(Instant::now() + CALL_TIMEOUT, async { Ok(call.await?) }).await
}

impl Cluster {
    pub async fn get<T: DeserializeOwned>(&self, path: &Path) -> ApiResult<Option<T>> {
        found(self.call(Method::GET, path.to_string(), WHOLE, None).await)
    }

    pub async fn get_metadata(&self, path: &Path) -> ApiResult<Option<ObjectMeta>> {
        let object = self.call::<MetadataOnly>(Method::GET, path.to_string(), METADATA, None).await;
        found(object.map(|object| object.metadata))
    }

    /// Hands over each item page by page, so that memory does not grow with the list.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &Path,
        labels: &str,
        each: impl FnMut(T),
    ) -> ApiResult<()> {
        self.pages(path, ("labelSelector", labels), WHOLE, PAGE_SIZE, each).await
    }

    /// For a kind whose objects are small.
    pub async fn list_in_large_pages<T: DeserializeOwned>(
        &self,
        path: &Path,
        labels: &str,
        each: impl FnMut(T),
    ) -> ApiResult<()> {
        self.pages(path, ("labelSelector", labels), WHOLE, METADATA_PAGE_SIZE, each).await
    }

    pub async fn list_metadata(
        &self,
        path: &Path,
        labels: &str,
        each: impl FnMut(ObjectMeta),
    ) -> ApiResult<()> {
        self.list_metadata_by(path, ("labelSelector", labels), each).await
    }

    /// `selector` is the parameter's name and its value.
    async fn list_metadata_by(
        &self,
        path: &Path,
        selector: (&str, &str),
        mut each: impl FnMut(ObjectMeta),
    ) -> ApiResult<()> {
        self.pages(path, selector, METADATA_LIST, METADATA_PAGE_SIZE, |item: MetadataOnly| {
            each(item.metadata)
        })
        .await
    }

    /// The first `count` that `pick` takes. It lists in small pages, and no further than it must.
    pub async fn first_metadata<T>(
        &self,
        path: &Path,
        labels: &str,
        count: usize,
        pick: impl Fn(ObjectMeta) -> Option<T>,
    ) -> ApiResult<Vec<T>> {
        let (mut found, mut next) = (Vec::new(), Some(String::new()));
        while let Some(from) = next.filter(|_| found.len() < count) {
            let items: Vec<MetadataOnly>;
            (items, next) =
                self.page(path, ("labelSelector", labels), METADATA_LIST, PAGE_SIZE, &from).await?;
            found.extend(items.into_iter().filter_map(|it| pick(it.metadata)).take(count - found.len()));
        }
        Ok(found)
    }

    /// Whether any object has these fields.
    pub async fn has_any(&self, path: &Path, fields: &str) -> ApiResult<bool> {
        let uri = format!("{path}?fieldSelector={}", escaped(fields));
        let page: Page<serde::de::IgnoredAny> = self.call(Method::GET, uri, METADATA_LIST, None).await?;
        Ok(page.items.is_some_and(|items| !items.is_empty()))
    }

    /// Shows whether that is allowed, and fetches nothing.
    pub async fn try_listing(&self, path: &Path) -> ApiResult<()> {
        self.has_any(path, "metadata.name=").await.map(drop)
    }

    /// Whichever object has that name, if any.
    pub async fn delete_any(&self, path: &Path) -> ApiResult<()> {
        found(self.write::<serde::de::IgnoredAny>(Method::DELETE, path, &serde_json::json!({})).await)
            .map(drop)
    }

    /// A merge patch.
    pub async fn patch(&self, path: &Path, patch: &Value) -> ApiResult<()> {
        self.write::<serde::de::IgnoredAny>(Method::PATCH, path, patch).await.map(drop)
    }

    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &Path,
        body: &Value,
    ) -> ApiResult<T> {
        let accept = if method == Method::PATCH && !path.0.ends_with("/scale") { METADATA } else { WHOLE };
        let uri = match method {
            Method::DELETE => path.to_string(),
            _ => format!("{path}?fieldManager={FIELD_MANAGER}"),
        };
        self.call(method, uri, accept, Some(body)).await
    }

    /// Deletes the object with this uid, and no namesake. It may be gone already.
    pub async fn delete(&self, path: &Path, uid: &str, dry_run: bool) -> ApiResult<()> {
        let dry_run: &[&str] = if dry_run { &["All"] } else { &[] };
        let options = serde_json::json!({"preconditions": {"uid": uid}, "dryRun": dry_run});
        match self.write::<serde::de::IgnoredAny>(Method::DELETE, path, &options).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        path: &Path,
        selector: (&str, &str),
        accept: &str,
        size: u32,
        mut each: impl FnMut(T),
    ) -> ApiResult<()> {
        let mut next = Some(String::new());
        while let Some(from) = next {
            let items: Vec<T>;
            (items, next) = self.page(path, selector, accept, size, &from).await?;
            items.into_iter().for_each(&mut each);
        }
        Ok(())
    }

    /// Its items, and where the next page starts.
    async fn page<T: DeserializeOwned>(
        &self,
        path: &Path,
        (parameter, selector): (&str, &str),
        accept: &str,
        size: u32,
        from: &str,
    ) -> ApiResult<(Vec<T>, Option<String>)> {
        let uri = format!("{path}?limit={size}&{parameter}={}&continue={}", escaped(selector), escaped(from));
        let page: Page<T> = self.call(Method::GET, uri, accept, None).await?;
        Ok((page.items.unwrap_or_default(), page.metadata.continue_.filter(|it| !it.is_empty())))
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        uri: String,
        accept: &str,
        body: Option<&Value>,
    ) -> ApiResult<T> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { WHOLE };
        let request = http::Request::builder()
            .method(method)
            .uri(uri)
            .header(header::ACCEPT, accept)
            .header(header::USER_AGENT, self.user_agent)
            .header(header::CONTENT_TYPE, content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .map_err(kube::Error::HttpError)?;
        // A 429 was not carried out, so even a write may be sent again. The deadline covers every try.
        let patiently = async {
            let mut pause = FIRST_PAUSE;
            loop {
                match self.client.request_text(request.clone()).await {
                    Err(kube::Error::Api(status)) if status.code == 429 && pause <= LONGEST_PAUSE => {
                        let asked_for = status.details.map_or(0, |details| details.retry_after_seconds);
                        sleep(pause.max(Duration::from_secs(asked_for.into()).min(LONGEST_PAUSE))).await;
                        pause *= 2;
                    }
                    answer => return answer,
                }
            }
        };
        let text = within_deadline(patiently).await?;
        Ok(serde_json::from_str(&text).map_err(kube::Error::SerdeError)?)
    }
}
