//! Key pairs.

use axum::routing::get;
use ironlease_model::Fleet;
use ironlease_model::keypair::KeyPair;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shown, created, delete, list_all, show};
use crate::Routes;
use crate::call::Call;
use crate::error::Answer;

pub fn routes() -> Routes {
    Routes::new()
        .route("/fleet/v1/keypairs", get(list_all::<KeyPair>).post(create))
        .route("/fleet/v1/keypairs/{id}", get(show::<KeyPair>).delete(delete::<KeyPair>))
}

impl Shown for KeyPair {
    const PLURAL: &str = "keypairs";

    fn view(&self, _: &Fleet) -> Value {
        json!({"uuid": self.id, "name": self.name, "public_key": self.public_key, "stack": self.stack, "created_at": self.created_at})
    }
}

async fn create(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        name: String,
        public_key: String,
    }
    call.allow_params(&[])?;
    let Body { name, public_key } = call.json()?;
    created(&call, call.transact_once(|draft| KeyPair::create(draft, &name, &public_key, None)).await?)
}
