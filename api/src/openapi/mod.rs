//! The description of the API.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
