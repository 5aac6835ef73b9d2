//! The clean, deploy and service steps that a BMC carries out.

use super::{DriverStep, NodeSettings, Step};
use crate::verdict::Evidence;

/// `None` if the step is not the BMC's, so that the agent may have it. `Err` if its arguments are wrong.
/// A fake machine's steps are all its BMC's.
pub fn expand(_step: &DriverStep, _settings: &NodeSettings) -> Result<Option<Vec<Step>>, Evidence> {
    Ok(None)
}
