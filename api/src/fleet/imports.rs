//! Taking a fleet over.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
