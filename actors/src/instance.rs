//! The actors of an instance and of a group. Each checks its image, and then only decides.

use std::rc::Rc;

use ironlease_drivers::DriverError;
use ironlease_model::instance::ImageCheck;
use ironlease_model::reconcile::{Ended, Task};
use ironlease_model::{Group, Instance, Revision};
use ironlease_types::fabric::RecordedPort;
use ironlease_types::{Cause, CheckedImage, Evidence, ImageFormat};

use crate::Conductor;
use crate::reconcile::{Reconciler, RecordActor, record_actor};

#[derive(Clone)]
pub(crate) struct InstanceActor(pub Rc<Reconciler<Instance>>);

record_actor!(InstanceActor);

impl RecordActor for InstanceActor {
    type Record = Instance;

    fn reconciler(&self) -> &Reconciler<Instance> {
        &self.0
    }

    async fn perform(
        &self,
        task: &Task<(ImageCheck, Vec<RecordedPort>)>,
        _: Revision,
    ) -> Option<Ended<Instance>> {
        let (conductor, (image, ports)) = (&self.0.shared.conductor, &task.effect);
        match conductor.check_ports(ports).await {
            Ok(()) => conductor.check_image(image).await,
            Err(evidence) => Some(Err(evidence.in_field("networks"))),
        }
    }
}

#[derive(Clone)]
pub(crate) struct GroupActor(pub Rc<Reconciler<Group>>);

record_actor!(GroupActor);

impl RecordActor for GroupActor {
    type Record = Group;

    fn reconciler(&self) -> &Reconciler<Group> {
        &self.0
    }

    async fn perform(&self, task: &Task<ImageCheck>, _: Revision) -> Option<Ended<Group>> {
        self.0.shared.conductor.check_image(&task.effect).await
    }
}

impl Conductor {
    async fn check_ports(&self, ports: &[RecordedPort]) -> Result<(), Evidence> {
        for port in ports {
            let found = self.fabric()?.ports(std::slice::from_ref(&port.id)).await?;
            if let Some(drift) = port.drift(found.first()) {
                return Err(Evidence::new(Cause::NetworkUnusable, format!("The port {} {drift}", port.id)));
            }
        }
        Ok(())
    }

    async fn check_image(&self, check: &ImageCheck) -> Option<Result<CheckedImage, Evidence>> {
        let (object, sha256, image) = match check {
            ImageCheck::Image(image) => return Some(self.images.check(image).await),
            ImageCheck::SavedDisk { object, sha256, image } => (object, sha256, image),
        };
        Some(match (self.verify_disk(object, sha256).await, image) {
            (Err(DriverError::NoPermit(_)), _) => return None,
            (Err(DriverError::Failed(evidence)), _) => Err(evidence),
            (Ok(()), Some(image)) => self.images.check(image).await,
            (Ok(()), None) => Ok(CheckedImage {
                format: ImageFormat::Zstd,
                size_bytes: None,
                needs: Default::default(),
                digest: format!("sha256:{sha256}"),
            }),
        })
    }
}
