//! What one member does for all: the sweep, the audit and the webhooks. None holds a reservation, so a panic in
//! one costs no lease. It is only started again.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use actix::prelude::*;
use futures_util::FutureExt;

use crate::conductor::Shared;

/// Runs a duty until it returns or the session ends, and again after each panic.
pub(crate) async fn keep_running(shared: Rc<Shared>, name: &str, duty: impl AsyncFn(&Shared)) {
    let restarting = async {
        let mut panics = 0_u32;
        while AssertUnwindSafe(duty(&shared)).catch_unwind().await.is_err() {
            panics = panics.saturating_add(1);
            tracing::error!(duty = name, panics, "an actor panicked; starting it again from its record");
            tokio::time::sleep(shared.count_panic(panics)).await;
        }
    };
    shared.session.while_member(restarting).await;
}

/// Records departures, and drops old events and records while this member is on duty for that.
pub(crate) struct Sweeper(pub Rc<Shared>);

impl Actor for Sweeper {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let sweep = async |shared: &Shared| shared.session.keep_sweeping(shared.conductor.retention).await;
        ctx.spawn(keep_running(self.0.clone(), "sweeper", sweep).into_actor(self));
        let record = async |shared: &Shared| shared.session.keep_recording_departures().await;
        ctx.spawn(keep_running(self.0.clone(), "departures", record).into_actor(self));
    }
}
