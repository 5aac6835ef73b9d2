//! Heat Orchestration Templates (HOT), from text to a flat list of resources.
//!
//! [`compile`] does all that can be done before a resource exists: it binds parameters, decides
//! conditions, flattens groups and nested templates, and checks every known property. What is left is
//! an [`Expr`] per resource, which the caller evaluates once its dependencies exist and reads with
//! [`Properties::parse`].
//!
//! Invariant: errors give places and names but never values, since any value may come from a hidden
//! parameter.

mod blueprint;
mod compile;
mod constraint;
mod document;
mod environment;
mod error;
mod expr;
mod format;
mod functions;
mod kind;
pub mod limits;
mod parameter;
mod pattern;
mod properties;
mod python;
mod source;
mod template;
mod version;

pub use blueprint::{
    Blueprint, Definition, DeletionPolicy, Lookup, LookupKind, Output, Pace, Pacing, Removals,
};
pub use compile::{compile, inspect};
pub use document::{Lines, read_data};
pub use error::TemplateError;
pub use expr::{Expr, Resolver};
pub use kind::{Kind, ResourceType, resource_types};
pub use properties::{Change, Properties, types::*};
pub use source::{Context, Source};
pub use version::{VERSIONS, Version, functions};
