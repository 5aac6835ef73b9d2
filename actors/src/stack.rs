//! The actors of stacks, and of the objects that their snapshots keep in the image store.

use std::rc::Rc;

use ironlease_cluster::Error;
use ironlease_model::reconcile::{Ended, Task};
use ironlease_model::{Revision, Stack, Template, Upload};
use ironlease_types::{Cause, Evidence, Id};

use crate::reconcile::{Reconciler, RecordActor, record_actor};

/// Gives a stack's resources their goals, and takes its run from phase to phase.
#[derive(Clone)]
pub(crate) struct StackActor(pub Rc<Reconciler<Stack>>);

record_actor!(StackActor);

impl RecordActor for StackActor {
    type Record = Stack;

    fn reconciler(&self) -> &Reconciler<Stack> {
        &self.0
    }

    async fn perform(&self, task: &Task<Id<Template>>, _: Revision) -> Option<Ended<Stack>> {
        let why = match self.0.shared.cluster().template(task.effect).await {
            Ok(Some((_, blueprint))) => return Some(Ok(blueprint)),
            Ok(None) => "The stack's stored template is gone.".to_owned(),
            Err(Error::Refused(refusal)) => refusal.message,
            Err(_) => return None,
        };
        Some(Err(Evidence::new(Cause::InternalError, why)))
    }
}

/// Deletes an object that is no longer wanted.
#[derive(Clone)]
pub(crate) struct UploadActor(pub Rc<Reconciler<Upload>>);

record_actor!(UploadActor);

impl RecordActor for UploadActor {
    type Record = Upload;

    fn reconciler(&self) -> &Reconciler<Upload> {
        &self.0
    }

    /// One try: the record keeps a failure in sight, and says when to try again.
    async fn perform(&self, task: &Task<String>, _: Revision) -> Option<Ended<Upload>> {
        Some(async { self.0.shared.conductor.image_store()?.delete(&task.effect).await }.await)
    }
}
