//! Who the caller is.

use ironlease_types::fleet::LoginView;

use crate::call::{Call, ok};
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    let show = async |call: Call| {
        let user = call.origin.user.as_deref().map(Into::into);
        Ok(ok(&LoginView { user, role: call.role, project: call.own_project() }))
    };
    vec![get("/fleet/v1/login", Rule::OWN, show, "Show the caller's name and role").answers::<LoginView>()]
}
