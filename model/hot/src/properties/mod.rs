//! Resource properties: their schemas, their typed form, and what follows from them.

mod change;
pub mod check;
mod local;
mod mime;
mod rules;
pub mod schema;
pub mod types;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Kind;
use crate::error::{Result, TemplateError, Under};
use crate::expr::Node;
pub use change::Change;
use check::Checker;
use types::*;

#[derive(Clone, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
pub enum Properties {
    Server(Box<Server>),
    Port(Port),
    Net(Net),
    Subnet(Subnet),
    KeyPair(KeyPair),
    SecurityGroup(SecurityGroup),
    ServerGroup(ServerGroup),
    RandomString(RandomString),
    Value(TypedValue),
    None,
    CloudConfig(CloudConfig),
    SoftwareConfig(SoftwareConfig),
    MultipartMime(MultipartMime),
    Container,
}

impl Properties {
    /// Reads the evaluated `properties` of a definition that has no `external_id`.
    pub fn parse(kind: Kind, properties: &Value) -> Result<Self> {
        match kind {
            Kind::None => return Ok(Self::None),
            Kind::Container => return Ok(Self::Container),
            _ => crate::limits::check_depth(properties)?,
        }
        // The compiler has seen the top keys. Deeper ones may have come from a hidden parameter since.
        let checker = Checker { may_quote: &|key| properties.get(key).is_some(), external: false };
        let checked = checker.properties(kind, Node::Value(properties.clone())).under("properties")?;
        let variant = crate::python::text(&json!(kind));
        serde_json::from_value(json!({ variant: checked }))
            .map_err(|_| TemplateError::new(format!("these are not the properties of a {kind:?}")))
    }

    /// `None` for the kinds that have none.
    pub fn tags(&self) -> Option<&[String]> {
        match self {
            Self::Server(server) => Some(&server.tags),
            Self::Port(Port { tags, .. })
            | Self::Net(Net { tags, .. })
            | Self::Subnet(Subnet { tags, .. }) => Some(tags),
            _ => None,
        }
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Properties::{}(..)", <&str>::from(self))
    }
}
