//! The terms on which the holder of a reservation commands a machine or a service.

use std::sync::Arc;

use async_trait::async_trait;
use ironlease_cluster::Session;
use ironlease_drivers::{NoPermit, Permit, Permits, Precedence, Terms};
use ironlease_model::reconcile::Reconciled;
use ironlease_model::{Revision, Subject};

use crate::reconcile::Reconciler;

impl<R: Reconciled> Reconciler<R> {
    pub fn terms(&self, token: Revision) -> Terms {
        let (session, timeouts) = (self.shared.session.clone(), self.shared.conductor.timeouts);
        Terms {
            permits: Some(Arc::new(Reserved {
                session,
                subject: self.subject(),
                token,
                precedence: self.precedence.get(),
            })),
            request_timeout: timeouts.bmc_request,
            retry_for: timeouts.bmc_retry,
            settle_for: timeouts.power,
        }
    }
}

/// Grants permits for as long as a reservation has this token.
struct Reserved {
    session: Session,
    subject: Subject,
    token: Revision,
    precedence: Precedence,
}

struct Granted(ironlease_cluster::Permit);

#[async_trait]
impl Permits for Reserved {
    async fn grant(&self) -> Result<Arc<dyn Permit>, NoPermit> {
        let permit = self.session.permit(self.subject, self.token).await.ok_or(NoPermit)?;
        Ok(Arc::new(Granted(permit)))
    }

    fn precedence(&self) -> Precedence {
        self.precedence
    }
}

impl Permit for Granted {
    fn is_live(&self) -> bool {
        self.0.is_live()
    }
}
