//! The ISO that a BMC mounts to boot an agent.

mod area;
mod wrap;

pub use area::{MARK as PARAMETER_MARK, ParameterArea, has_parameter_area};
pub use wrap::{makes_signed_isos, wrap_in_iso};
