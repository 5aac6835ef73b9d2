//! Key pairs.

use ironlease_model::{Fleet, KeyPair};
use ironlease_types::Id;
use ironlease_types::fleet::{KeyPairView, NewKeyPair, Time};

use super::{HasView, created, list_all, remove, show};
use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, delete, post};

pub fn routes() -> Vec<Route> {
    vec![
        list_all::<KeyPair>("/fleet/v1/keypairs", Rule::OWN, "List key pairs"),
        post("/fleet/v1/keypairs", Rule::OWN, create, "Add a public key")
            .body::<NewKeyPair>()
            .status(201)
            .answers::<KeyPairView>(),
        show::<KeyPair>("/fleet/v1/keypairs/{id}", Rule::own::<KeyPair>(), "Show a key pair"),
        delete("/fleet/v1/keypairs/{id}", Rule::own::<KeyPair>(), remove::<KeyPair>, "Delete a key pair"),
    ]
}

impl HasView for KeyPair {
    const PLURAL: &str = "keypairs";
    type View = KeyPairView;

    fn view(&self, _: &Fleet) -> KeyPairView {
        KeyPairView {
            uuid: self.id.uuid(),
            name: self.name.clone(),
            public_key: self.public_key.clone(),
            stack: self.stack.map(Id::uuid),
            created_at: Time(self.created_at),
        }
    }
}

async fn create(call: Call) -> Answer {
    let NewKeyPair { name, public_key } = call.json()?;
    created(&call, call.transact_once(|draft| KeyPair::create(draft, &name, &public_key, None)).await?)
}
