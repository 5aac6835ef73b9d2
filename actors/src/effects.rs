//! Carries out what a decision asked for.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ironlease_cluster::Session;
use ironlease_drivers::{Bmc, DriverError, NoPermit, Permit, Permits, Terms};
use ironlease_model::Revision;
use ironlease_model::hardware::Action;
use ironlease_model::subject::{Effect, Outcome, Patience, Subject};
use ironlease_model::verdict::{Cause, Evidence};
use tokio::time::sleep;

use crate::supervisor::Probe;
use crate::worker::Job;

/// How long a failing BMC is tried when somebody waits for the answer.
const BRIEF_RETRY: Duration = Duration::from_secs(2);

impl Job {
    /// `None` if it could not be carried through for want of a permit.
    pub async fn run_effect(&self, effect: &Effect, token: Revision) -> Option<Outcome> {
        let conductor = &self.crew.conductor;
        match effect {
            Effect::CheckImage(image) => {
                Some(conductor.images.check(image).await.map_or_else(Outcome::Failed, Outcome::Checked))
            }
            Effect::Probe { evidence, image } => {
                let probe = Probe { evidence: evidence.clone(), image: image.clone() };
                self.supervisor.send(probe).await.ok().map(Outcome::Failed)
            }
            Effect::Act { driver, driver_info, action, patience, timeout } => {
                let timeouts = conductor.timeouts;
                let permits = Reserved { session: self.crew.session.clone(), subject: self.subject, token };
                let terms = Terms {
                    permits: Some(Arc::new(permits)),
                    request_timeout: timeouts.bmc_request,
                    retry_for: match patience {
                        Patience::Full => timeouts.bmc_retry,
                        Patience::Brief => timeouts.bmc_retry.min(BRIEF_RETRY),
                    },
                    settle_for: if *action == Action::AwaitBoot {
                        timeouts.boot
                    } else {
                        timeout.unwrap_or(timeouts.power)
                    },
                };
                let bmc = Bmc { driver: *driver, driver_info: driver_info.expose() };
                let acted = tokio::select! {
                    biased;
                    acted = conductor.hardware.perform(&bmc, action, &terms) => acted,
                    evidence = step_deadline(&terms) => Err(evidence.into()),
                };
                match acted {
                    Ok(seen) => Some(Outcome::Observed(seen)),
                    Err(DriverError::Failed(evidence)) => Some(Outcome::Failed(evidence)),
                    Err(DriverError::NoPermit(NoPermit)) => None,
                }
            }
        }
    }
}

/// Ends a step that its driver's own limits did not, such as one on a BMC that keeps half recovering.
/// It passes in slices, so that a pause of this process uses up only one of them.
async fn step_deadline(terms: &Terms) -> Evidence {
    const SLICES: u32 = 10;
    let slice = terms.request_timeout + (terms.retry_for + terms.settle_for) / 2;
    for _ in 0..SLICES {
        sleep(slice).await;
    }
    Evidence::new(
        Cause::BmcTimeout,
        format!("The BMC did not finish the step in {} s.", (slice * SLICES).as_secs()),
    )
}

struct Reserved {
    session: Session,
    subject: Subject,
    token: Revision,
}

struct Granted(ironlease_cluster::Permit);

#[async_trait]
impl Permits for Reserved {
    async fn grant(&self) -> Result<Arc<dyn Permit>, NoPermit> {
        let permit = self.session.permit(self.subject, self.token).await.ok_or(NoPermit)?;
        Ok(Arc::new(Granted(permit)))
    }
}

impl Permit for Granted {
    fn is_live(&self) -> bool {
        self.0.is_live()
    }
}
