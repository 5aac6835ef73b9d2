//! The routes that an agent calls.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
