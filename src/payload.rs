//! Reads what Kubewarden sends. The SDK's request type would parse `spec.values` twice and
//! quote it in its errors.

use helmrelease::{HelmRelease, keys};
use k8s_openapi::api::authentication::v1::UserInfo;

use crate::document::{self, NamingFields};
use crate::fields::Object;
use crate::json::Json;
use crate::request::{Operation, Request, User};
use crate::settings::Settings;

pub struct Payload<'a> {
    pub request: Request,
    /// Of the old and the new object, where a rule needs them.
    pub namings: [NamingFields; 2],
    pub settings: Settings,
    pub is_dry_run: bool,
    /// The new object as it was sent. Null for a DELETE.
    pub object: &'a Json<'a>,
}

impl<'a> Payload<'a> {
    /// `None` for other kinds and for subresources. An error never quotes the request.
    pub fn read(payload: &'a Json<'a>) -> Result<Option<Self>, String> {
        let request = payload.section("payload", "request")?;
        let text = |key: &str| request.field::<String>("request", key, "a string");
        let kind = request.section("request", "kind")?;
        let name: String =
            kind.get("kind").and_then(Json::parse).ok_or("request.kind.kind must be a string")?;
        let group: String = kind.field("request.kind", "group", "a string")?;
        if group != keys::GROUP || name != keys::KIND || !text("subResource")?.is_empty() {
            return Ok(None);
        }
        let settings = Settings::read(payload.get("settings"))?;

        let present = |key: &'static str| match request.section("request", key)? {
            absent if absent.is_null() => Err(format!("{key} is missing")),
            object => Ok(Object::new(object, key)),
        };
        let old = || document::stored(present("oldObject")?);
        let new = || -> Result<HelmRelease, String> {
            let mut new = document::desired(present("object")?)?;
            if new.namespace.is_empty() {
                new.namespace = text("namespace")?;
            }
            Ok(new)
        };
        let operation = match text("operation")?.as_str() {
            "CREATE" => Operation::Create(new()?),
            "UPDATE" => Operation::Update { old: old()?, new: new()? },
            "DELETE" => Operation::Delete(old()?),
            _ => return Err("request.operation must be CREATE, UPDATE or DELETE".to_owned()),
        };
        let naming = |key: &'static str| NamingFields::read(present(key)?, present("oldObject")?);
        let namings = match &operation {
            Operation::Update { old, new } if old.suspend || old.is_at_stake() || new.is_at_stake() => {
                [naming("oldObject")?, naming("object")?]
            }
            _ => Default::default(),
        };
        let user: UserInfo = request.field("request", "userInfo", "a user")?;
        let field_manager = request.get("options").and_then(|options| options.get("fieldManager")?.parse());
        let user = User {
            name: user.username.unwrap_or_default(),
            groups: user.groups.unwrap_or_default(),
            field_manager: field_manager.unwrap_or_default(),
        };
        Ok(Some(Self {
            request: Request { operation, user },
            namings,
            settings,
            is_dry_run: request.field("request", "dryRun", "true or false")?,
            object: request.section("request", "object")?,
        }))
    }
}
