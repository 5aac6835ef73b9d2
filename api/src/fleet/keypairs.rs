//! Key pairs.

use ironlease_model::{Fleet, KeyPair};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shown, created, list_all, remove, show};
use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/keypairs", Rule::OWN, list_all::<KeyPair>, "List key pairs").pages::<KeyPair>(),
        post("/fleet/v1/keypairs", Rule::OWN, create, "Add a public key").body::<NewKeyPair>().status(201),
        get("/fleet/v1/keypairs/{id}", Rule::own::<KeyPair>(), show::<KeyPair>, "Show a key pair"),
        delete("/fleet/v1/keypairs/{id}", Rule::own::<KeyPair>(), remove::<KeyPair>, "Delete a key pair"),
    ]
}

impl Shown for KeyPair {
    const PLURAL: &str = "keypairs";

    fn view(&self, _: &Fleet) -> Value {
        json!({"uuid": self.id, "name": self.name, "public_key": self.public_key, "stack": self.stack, "created_at": self.created_at})
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewKeyPair {
    name: String,
    public_key: String,
}

async fn create(call: Call) -> Answer {
    let NewKeyPair { name, public_key } = call.json()?;
    created(&call, call.transact_once(|draft| KeyPair::create(draft, &name, &public_key, None)).await?)
}
