//! Looks at what else could explain a node's failure. A probe only reads.

use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ironlease_drivers::media::makes_signed_isos;
use ironlease_drivers::{Bmc, DriverError, Terms};
use ironlease_model::faults::{Neighbours, Probed};
use ironlease_model::node::{BootChain, SecureBoot};
use ironlease_model::{Common, Fleet, Node, Subject};
use ironlease_types::hardware::{Ability, Action, Listing};
use ironlease_types::{Cause, Evidence, Id, ImageNeeds};

use crate::conductor::{Conductor, Shared};

impl Shared {
    /// Sees that it can be served, and that the machine can start it.
    pub async fn check_agent_image(&self, node: Id<Node>) -> Result<ImageNeeds, Evidence> {
        let (cluster, policy) = (self.cluster(), self.cluster().policy());
        let unserved = |evidence: Evidence| match evidence.cause {
            Cause::ConductorFailed | Cause::AgentImageMissing => evidence,
            _ => Evidence::new(
                Cause::AgentImageMissing,
                format!("The agent's image cannot be served. {evidence}"),
            ),
        };
        let files = cluster.peek(|fleet| fleet.get(node).map(|node| node.agent_files(policy)));
        let needs =
            self.conductor.images.check_boot_files(&files.unwrap_or_default()).await.map_err(unserved)?.needs;
        let chain =
            cluster.peek(|fleet| fleet.get(node).map_or(Ok(None), |it| it.agent_chain(policy, needs)))?;
        if let Some(chain) = chain {
            self.check_boot_chain(&chain).await.map_err(unserved)?;
        }
        Ok(needs)
    }

    /// The BMC is asked only if something is unsigned.
    pub async fn check_boot_chain(&self, chain: &BootChain) -> Result<(), Evidence> {
        if let Some(refusal) = &chain.unsigned
            && self.is_on(&chain.secure_boot).await
        {
            return Err(refusal.clone());
        }
        if let Some(architecture) = chain.iso_for
            && !makes_signed_isos(architecture).await?
            && self.is_on(&chain.secure_boot).await
        {
            let what = "The GRUB in the conductor's ISO";
            let remedy =
                format!("Install shim-signed and Debian's signed GRUB for {architecture} on each conductor");
            return Err(BootChain::refusal(Cause::ImageStoreFailed, what, &remedy));
        }
        Ok(())
    }

    /// What a BMC does not show counts as off. If it is out of reach, the operation's next step says so.
    async fn is_on(&self, secure_boot: &SecureBoot) -> bool {
        let SecureBoot::AsShownBy(bmc) = secure_boot else { return *secure_boot == SecureBoot::On };
        let (read, terms) = (
            Action::List(Listing::Support(Ability::SecureBoot)),
            Terms::one_read(self.conductor.timeouts.bmc_request),
        );
        self.conductor
            .hardware
            .perform(bmc, &read, &terms)
            .await
            .is_ok_and(|seen| seen.secure_boot == Some(true))
    }

    /// For a node whose BMC is out of reach. If it is not alone in that, nothing more is asked of it.
    pub async fn explain_silence(&self, node: Id<Node>) -> Probed {
        let dark = self.shared_silence(node).await;
        let bmc = self.cluster().peek(|fleet| fleet.get(node).map(Node::bmc)).filter(|_| dark.is_none());
        let is_back = match bmc {
            Some(bmc) => answers(self.conductor.clone(), bmc).await,
            None => false,
        };
        Probed { image: None, dark, is_back }
    }

    /// What it shares with others whose BMCs are out of reach. When a network goes dark thousands ask at once, so
    /// they take turns, and all but the first few find the incident that those have opened.
    pub async fn shared_silence(&self, node: Id<Node>) -> Option<Common> {
        let _turn = self.surveys.lock().await;
        let known = |fleet: &Fleet| {
            let node = fleet.get(node).filter(|_| self.session.owns(fleet, Subject::Node(node)))?;
            Some(node.ongoing_incident(fleet, Cause::BmcUnreachable))
        };
        match self.cluster().peek(known)? {
            None => self.survey(node).await,
            incident => incident,
        }
    }

    /// The largest part of the fleet around this node in which most BMCs are out of this conductor's reach.
    pub async fn survey(&self, node: Id<Node>) -> Option<Common> {
        let now = self.now();
        let samples = self.cluster().peek(|fleet| fleet.get(node).map(|node| node.neighbours(fleet, now)))?;
        let dark = async |Neighbours { shared, bmcs }| is_dark(&self.conductor, bmcs).await.then_some(shared);
        join_all(samples.into_iter().map(dark)).await.into_iter().flatten().last()
    }
}

/// A refusal is an answer too.
async fn answers(conductor: Rc<Conductor>, bmc: Bmc) -> bool {
    let terms = Terms::one_read(conductor.timeouts.bmc_request);
    match conductor.hardware.perform(&bmc, &Action::ReadPower, &terms).await {
        Err(DriverError::Failed(Evidence { cause, .. })) => {
            !cause.is_out_of_reach() && cause != Cause::ConductorFailed
        }
        _ => true,
    }
}

/// It does not wait for the rest once half have answered. Their reads go on, so that no login is left half-way.
async fn is_dark(conductor: &Rc<Conductor>, bmcs: Vec<Bmc>) -> bool {
    let enough = bmcs.len().div_ceil(2);
    let read = |bmc| actix::spawn(answers(conductor.clone(), bmc));
    let reads: FuturesUnordered<_> = bmcs.into_iter().map(read).collect();
    reads.filter(|answered| std::future::ready(!matches!(answered, Ok(false)))).take(enough).count().await
        < enough
}
