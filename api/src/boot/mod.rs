//! What a machine boots from.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
