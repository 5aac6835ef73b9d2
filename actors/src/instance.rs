//! The actor of one instance. It checks the image, places the instance, and tries another node if one fails.

use std::rc::Rc;

use ironlease_drivers::DriverError;
use ironlease_model::instance::ImageCheck;
use ironlease_model::reconcile::{Ended, Task};
use ironlease_model::{Instance, Revision};
use ironlease_types::{CheckedImage, ImageFormat};

use crate::reconcile::{Reconciler, RecordActor, record_actor};

#[derive(Clone)]
pub(crate) struct InstanceActor(pub Rc<Reconciler<Instance>>);

record_actor!(InstanceActor);

impl RecordActor for InstanceActor {
    type Record = Instance;

    fn reconciler(&self) -> &Reconciler<Instance> {
        &self.0
    }

    async fn perform(&self, task: &Task<ImageCheck>, _: Revision) -> Option<Ended<Instance>> {
        let conductor = &self.0.shared.conductor;
        let (object, sha256, image) = match &task.effect {
            ImageCheck::Image(image) => return Some(conductor.images.check(image).await),
            ImageCheck::SavedDisk { object, sha256, image } => (object, sha256, image),
        };
        Some(match (conductor.verify_disk(object, sha256).await, image) {
            (Err(DriverError::NoPermit(_)), _) => return None,
            (Err(DriverError::Failed(evidence)), _) => Err(evidence),
            (Ok(()), Some(image)) => conductor.images.check(image).await,
            (Ok(()), None) => Ok(CheckedImage {
                format: ImageFormat::Zstd,
                size_bytes: None,
                needs: Default::default(),
                digest: format!("sha256:{sha256}"),
            }),
        })
    }
}
