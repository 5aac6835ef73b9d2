//! Carries out what a decision asked for.

use std::sync::Arc;
use std::time::Duration;

use crate::waits::sleep_awake;
use async_trait::async_trait;
use ironlease_cluster::{Error, Session};
use ironlease_drivers::{Agent, Bmc, DriverError, NoPermit, Permit, Permits, Terms};
use ironlease_model::subject::{Effect, Outcome, Patience};
use ironlease_model::{Revision, Subject};
use ironlease_types::agent::Request;
use ironlease_types::hardware::{Action, Driver};
use ironlease_types::{Cause, Evidence, Guarded};

use crate::supervisor::Probe;
use crate::worker::Job;

/// How long a failing BMC is tried when somebody waits for the answer.
const BRIEF_RETRY: Duration = Duration::from_secs(2);

impl Job {
    /// `None` if it could not be carried through for want of a permit or of the store.
    pub async fn run_effect(&self, effect: &Effect, token: Revision) -> Option<Outcome> {
        let conductor = &self.crew.conductor;
        let bmc = |driver: &Driver, driver_info: &Guarded| Bmc {
            driver: *driver,
            driver_info: driver_info.expose(),
            machine: None,
        };
        let terms = self.terms(token);
        let ended = match effect {
            Effect::CheckImage(image) => {
                conductor.images.check(image).await.map(Outcome::Checked).map_err(Into::into)
            }
            Effect::CheckBootFiles(files) => {
                conductor.images.check_boot_files(files).await.map(Outcome::Checked).map_err(Into::into)
            }
            Effect::CheckFirmware(file) => {
                conductor.images.check_firmware(file).await.map(Outcome::Verified).map_err(Into::into)
            }
            Effect::Probe { evidence, image } => {
                let probe = Probe { evidence: evidence.clone(), image: image.clone() };
                Ok(Outcome::Failed(self.supervisor.send(probe).await.ok()?))
            }
            Effect::Act { driver, driver_info, machine, action, patience, timeout } => {
                let terms = Terms {
                    retry_for: if *patience == Patience::Brief {
                        terms.retry_for.min(BRIEF_RETRY)
                    } else {
                        terms.retry_for
                    },
                    settle_for: match action {
                        Action::AwaitBoot => conductor.timeouts.boot,
                        Action::SubmitJob { .. } | Action::AwaitJob { .. } => conductor.timeouts.job,
                        _ => timeout.unwrap_or(terms.settle_for),
                    },
                    ..terms
                };
                let bmc = Bmc { machine: machine.clone(), ..bmc(driver, driver_info) };
                tokio::select! {
                    biased;
                    acted = conductor.hardware.perform(&bmc, action, &terms) => acted.map(Box::new).map(Outcome::Observed),
                    evidence = step_deadline(&terms) => Err(evidence.into()),
                }
            }
            Effect::Agent(call) => {
                // Logs are not worth keeping a failed machine waiting for.
                let terms = match call.request {
                    Request::CollectLogs(_) => {
                        Terms { retry_for: BRIEF_RETRY, settle_for: terms.request_timeout, ..terms }
                    }
                    _ => Terms { settle_for: conductor.timeouts.agent_step, ..terms },
                };
                let agent = Agent {
                    transport: &*conductor.transport,
                    images: &conductor.images,
                    call,
                    terms: &terms,
                };
                match &call.request {
                    Request::CaptureDisk(object) => {
                        conductor.capture_disk(object, true, async || agent.read_disk().await).await
                    }
                    _ => agent.run().await.map(Outcome::Answered),
                }
            }
            Effect::Await(awaited) => Ok(conductor.wait_for(*awaited).await),
            Effect::CaptureDisk { driver, driver_info, seed, object } => {
                let read =
                    async || conductor.hardware.read_disk(&bmc(driver, driver_info), *seed, &terms).await;
                conductor.capture_disk(object, false, read).await
            }
            Effect::RestoreDisk { driver, driver_info, object, sha256 } => {
                conductor.restore_disk(&bmc(driver, driver_info), object, sha256, &terms).await
            }
            Effect::CheckSavedDisk { object, sha256, image } => {
                conductor.check_saved_disk(object, sha256, image.as_ref()).await
            }
            Effect::DeleteObject(object) => conductor.delete_object(object).await,
            Effect::LoadTemplate(id) => match self.crew.cluster().template(*id).await {
                Ok(Some((_, blueprint))) => Ok(Outcome::Compiled(blueprint)),
                Ok(None) => {
                    Err(Evidence::new(Cause::InternalError, "The stack's stored template is gone.").into())
                }
                Err(Error::Refused(refusal)) => {
                    Err(Evidence::new(Cause::InternalError, refusal.message).into())
                }
                Err(_) => return None,
            },
        };
        match ended {
            Ok(outcome) => Some(outcome),
            Err(DriverError::Failed(evidence)) => Some(Outcome::Failed(evidence)),
            Err(DriverError::NoPermit(NoPermit)) => None,
        }
    }

    fn terms(&self, token: Revision) -> Terms {
        let timeouts = self.crew.conductor.timeouts;
        Terms {
            permits: Some(Arc::new(Reserved {
                session: self.crew.session.clone(),
                subject: self.subject,
                token,
            })),
            request_timeout: timeouts.bmc_request,
            retry_for: timeouts.bmc_retry,
            settle_for: timeouts.power,
        }
    }
}

/// Ends a step that its driver's own limits did not, such as one on a BMC that keeps half recovering.
async fn step_deadline(terms: &Terms) -> Evidence {
    let limit = (terms.request_timeout * 2 + terms.retry_for + terms.settle_for) * 5;
    sleep_awake(limit).await;
    Evidence::new(Cause::BmcTimeout, format!("The BMC did not finish the step in {} s.", limit.as_secs()))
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
