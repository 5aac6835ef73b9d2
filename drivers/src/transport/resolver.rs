//! Looks up host names, and tells a name that does not exist from a resolver that fails.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use dns_lookup::LookupErrorKind;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::{Peer, TransportError};

/// Behind a proxy there may be no resolver that knows outside names.
const MAX_VETTING_TIME: Duration = Duration::from_secs(2);

pub struct Resolver(pub Peer);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let peer = self.0;
        Box::pin(async move {
            let found =
                tokio::task::spawn_blocking(move || look_up(name.as_str()).map_err(super::unless_exhausted))
                    .await??;
            let addresses = allowed(peer, found)?.into_iter().map(|address| SocketAddr::new(address, 0));
            Ok(Box::new(addresses) as Addrs)
        })
    }
}

/// For a name that a proxy will look up, and may take any address of. One that is not known here is the proxy's to judge.
pub async fn vet(peer: Peer, name: &str) -> Result<(), TransportError> {
    let name = name.to_owned();
    match tokio::time::timeout(MAX_VETTING_TIME, tokio::task::spawn_blocking(move || look_up(&name))).await {
        Ok(Ok(Ok(found))) => found.into_iter().try_for_each(|address| allowed(peer, vec![address]).map(drop)),
        _ => Ok(()),
    }
}

fn look_up(name: &str) -> Result<Vec<IpAddr>, TransportError> {
    dns_lookup::lookup_host(name).map(Iterator::collect).map_err(|error| match error.kind() {
        LookupErrorKind::NoName | LookupErrorKind::NoData => TransportError::UnknownHost,
        _ => TransportError::LookupFailed(error.to_string()),
    })
}

/// The connection goes to these very addresses, so a name cannot change between check and use.
fn allowed(peer: Peer, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, TransportError> {
    if let Peer::ImageServer(chooser) = peer {
        addresses.retain(|address| chooser.may_reach(*address));
    }
    if addresses.is_empty() { Err(TransportError::ForbiddenAddress) } else { Ok(addresses) }
}

#[cfg(test)]
mod tests {
    use ironlease_types::Chooser;

    use super::*;

    #[test]
    fn only_a_bmc_may_be_link_local() {
        let (link_local, private) = (IpAddr::from([169, 254, 1, 1]), IpAddr::from([10, 0, 0, 1]));
        assert_eq!(allowed(Peer::Operator, vec![link_local]), Ok(vec![link_local]));
        assert_eq!(allowed(Peer::ImageServer(Chooser::Admin), vec![link_local, private]), Ok(vec![private]));
        assert_eq!(
            allowed(Peer::ImageServer(Chooser::Admin), vec![link_local]),
            Err(TransportError::ForbiddenAddress)
        );
    }

    #[test]
    fn a_members_name_leads_to_no_loopback_address() {
        let (loopback, private) = (IpAddr::from([127, 0, 1, 1]), IpAddr::from([10, 0, 0, 1]));
        assert_eq!(allowed(Peer::ImageServer(Chooser::Admin), vec![loopback]), Ok(vec![loopback]));
        assert_eq!(allowed(Peer::ImageServer(Chooser::Member), vec![loopback, private]), Ok(vec![private]));
        assert_eq!(
            allowed(Peer::ImageServer(Chooser::Member), vec![loopback]),
            Err(TransportError::ForbiddenAddress)
        );
    }
}
