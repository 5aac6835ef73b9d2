//! Carries out the steps of a node's operation.

use std::time::Duration;

use ironlease_drivers::{Agent, DriverError, Terms};
use ironlease_model::Revision;
use ironlease_model::node::{Effect, Outcome, Retries};
use ironlease_types::agent::Request;
use ironlease_types::hardware::{Action, Job};
use ironlease_types::{Cause, Evidence};
use uuid::Uuid;

use super::NodeActor;
use super::waits::sleep_awake;
use crate::faults::OperationFailed;

/// How long a failing BMC is tried when somebody waits for the answer.
const BRIEF_RETRY: Duration = Duration::from_secs(2);

impl NodeActor {
    /// `None` if the fault supervisor has recorded the outcome.
    pub(super) async fn run_effect(
        &self,
        effect: &Effect,
        operation: Uuid,
        token: Revision,
    ) -> Option<Result<Outcome, DriverError>> {
        let (shared, terms) = (&self.reconciler.shared, self.reconciler.terms(token));
        let (conductor, images, timeouts) =
            (&shared.conductor, &shared.conductor.images, shared.conductor.timeouts);
        // A takeover keeps its precedence through the checks of images, until the machine hears of it.
        if matches!(effect, Effect::Act { .. } | Effect::Agent(_) | Effect::Await(_)) {
            self.reconciler.precedence.take();
        }
        Some(match effect {
            Effect::Act { bmc, action, retries, timeout } => {
                let retry_for = match retries {
                    Retries::Full => terms.retry_for,
                    Retries::Brief => terms.retry_for.min(BRIEF_RETRY),
                };
                let settle_for = match action {
                    Action::AwaitBoot | Action::AwaitJob { job: Job::ApplyStaged(_), .. } => timeouts.boot,
                    Action::SubmitJob { .. } | Action::AwaitJob { .. } => timeouts.job,
                    _ => timeout.unwrap_or(timeouts.power),
                };
                let terms = Terms { retry_for, settle_for, ..terms };
                tokio::select! {
                    biased;
                    acted = conductor.hardware.perform(bmc, action, &terms) => acted.map(Box::new).map(Outcome::Observed),
                    evidence = step_deadline(&terms) => Err(evidence.into()),
                }
            }
            Effect::ResetBmc(bmc) => {
                let resetting = async {
                    conductor
                        .hardware
                        .perform(bmc, &Action::ResetBmc, &Terms { retry_for: BRIEF_RETRY, ..terms.clone() })
                        .await?;
                    // It goes on answering for a while, and then takes minutes to come back.
                    sleep_awake(timeouts.power / 6).await;
                    conductor
                        .hardware
                        .perform(
                            bmc,
                            &Action::ReadPower,
                            &Terms { retry_for: timeouts.power * 3, ..terms.clone() },
                        )
                        .await
                };
                resetting.await.map(|_| Outcome::Waited)
            }
            Effect::CheckAgentImage => shared
                .check_agent_image(self.reconciler.id)
                .await
                .map(Outcome::FoundAgentImage)
                .map_err(Into::into),
            Effect::CheckBootChain(chain) => {
                shared.check_boot_chain(chain).await.map(|()| Outcome::PassedBootChain).map_err(Into::into)
            }
            Effect::Agent(call) => {
                // Logs are not worth keeping a failed machine waiting for.
                let terms = match call.request {
                    Request::CollectLogs(_) => {
                        Terms { retry_for: BRIEF_RETRY, settle_for: terms.request_timeout, ..terms }
                    }
                    _ => Terms { settle_for: call.time_allowed(timeouts.agent_step), ..terms },
                };
                let erase = conductor.cluster.policy().provisioning.secure_erase;
                let agent = Agent { transport: &*conductor.transport, images, call, erase, terms: &terms };
                match &call.request {
                    Request::CaptureDisk(object) => {
                        conductor.capture_disk(object, true, async || agent.read_disk().await).await
                    }
                    _ => agent.run().await.map(Outcome::Answered),
                }
            }
            Effect::Connect(wish) => conductor.connect(wish, &terms).await.map(Outcome::Connected),
            Effect::Await(awaited) => {
                conductor.wait_for(*awaited).await.map(|()| Outcome::Waited).map_err(Into::into)
            }
            Effect::CheckImage(image) => images.check(image).await.map(Outcome::Checked).map_err(Into::into),
            Effect::CheckBootFiles(files) => {
                images.check_boot_files(files).await.map(Outcome::Checked).map_err(Into::into)
            }
            Effect::CheckFirmware(file) => {
                images.check_firmware(file).await.map(Outcome::Verified).map_err(Into::into)
            }
            Effect::CaptureDisk { bmc, seed, object } => {
                conductor
                    .capture_disk(object, false, async || {
                        Ok(conductor.hardware.read_disk(bmc, *seed).await?)
                    })
                    .await
            }
            Effect::RestoreDisk { bmc, object, sha256 } => conductor.restore_disk(bmc, object, sha256).await,
            Effect::Judge(suspect) => {
                self.collect_console().await;
                let (node, suspect, span) =
                    (self.reconciler.id, suspect.clone(), self.reconciler.log_span("judge"));
                self.report(OperationFailed { node, operation, token, suspect, span }).await;
                return None;
            }
        })
    }
}

/// Ends a step that its driver's own limits did not, such as one on a BMC that keeps half recovering.
async fn step_deadline(terms: &Terms) -> Evidence {
    let limit = (terms.request_timeout * 2 + terms.retry_for + terms.settle_for) * 5;
    sleep_awake(limit).await;
    Evidence::new(Cause::BmcTimeout, format!("The BMC did not finish the step in {} s.", limit.as_secs()))
}
