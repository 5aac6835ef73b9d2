//! The bodies of `/fleet/v1`, which the server, the command line and `/openapi.json` share. Their doc
//! comments are the descriptions in that document.
//!
//! A view that a client reads has its hints as a type parameter, so that the client can keep them as
//! JSON: a later release may have codes that this one cannot parse.

mod audit;
mod batch;
mod catalogue;
mod cluster;
mod group;
mod imported;
mod instance;
mod node;
mod rollout;
mod stack;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::audit::*;
pub use self::batch::*;
pub use self::catalogue::*;
pub use self::cluster::*;
pub use self::group::*;
pub use self::imported::*;
pub use self::instance::*;
pub use self::node::*;
pub use self::rollout::*;
pub use self::stack::*;
use crate::Timestamp;

// A timestamp with a schema, which schemars has only for another major version of jiff.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Time(#[schemars(with = "String")] pub Timestamp);
