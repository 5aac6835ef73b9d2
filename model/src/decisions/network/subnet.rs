//! A range of addresses on a network.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use ironlease_types::names::{check_label, quoted};
use ironlease_types::{Id, Refusal, Unknown};

use crate::cache::Fleet;
use crate::decisions::node::Deletion;
use crate::records::{Network, Stack, Subnet, SubnetSettings, Tag, Vif};
use crate::transaction::Draft;

const MAX_SUBNETS_PER_NETWORK: usize = 64;
const MAX_POOLS: usize = 16;
const MAX_NAME_SERVERS: usize = 5;

fn parse_address(field: &str, text: &str) -> Result<IpAddr, Refusal> {
    text.trim()
        .parse()
        .map_err(|_| Refusal::invalid(format!("{field} '{}' is not an IP address.", quoted(text))))
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

impl SubnetSettings {
    /// `gateway` is `None` for the first address, and empty for no gateway.
    pub fn parse(cidr: &str, gateway: Option<&str>) -> Result<Self, Refusal> {
        let malformed = || {
            Refusal::invalid(format!("The cidr '{}' is malformed. Write it like 10.0.0.0/24.", quoted(cidr)))
        };
        let cidr = cidr.trim().parse::<IpNet>().map_err(|_| malformed())?.trunc();
        if cidr.max_prefix_len() - cidr.prefix_len() < 2 {
            return Err(Refusal::invalid(format!("{cidr} has no room for machines. Use a shorter prefix.")));
        }
        let mut settings =
            Self { name: None, cidr, gateway: None, pools: Vec::new(), dns_nameservers: Vec::new() };
        settings.gateway = match gateway.map(str::trim) {
            None => Some(settings.address(*settings.hosts().start())),
            Some("") => None,
            Some(text) => Some(parse_address("The gateway", text)?),
        };
        Ok(settings)
    }

    fn check(&self) -> Result<(), Refusal> {
        self.name.as_deref().map_or(Ok(()), |name| check_label("subnet name", name))?;
        if self.pools.len() > MAX_POOLS || self.dns_nameservers.len() > MAX_NAME_SERVERS {
            return Err(Refusal::invalid(format!(
                "A subnet has at most {MAX_POOLS} pools and {MAX_NAME_SERVERS} name servers."
            )));
        }
        let mut named =
            self.gateway.into_iter().chain(self.pools.iter().flat_map(|&(first, last)| [first, last]));
        if let Some(outside) = named.find(|&address| !self.has_host(address)) {
            return Err(Refusal::invalid(format!("{outside} is not a host address of {}.", self.cidr)));
        }
        match self.pools.iter().find(|(first, last)| first > last) {
            Some((first, last)) => {
                Err(Refusal::invalid(format!("The pool from {first} to {last} ends before it starts.")))
            }
            None => Ok(()),
        }
    }

    fn hosts(&self) -> RangeInclusive<u128> {
        let has_broadcast = self.cidr.addr().is_ipv4();
        number(self.cidr.network()) + 1..=number(self.cidr.broadcast()) - u128::from(has_broadcast)
    }

    pub(super) fn has_host(&self, address: IpAddr) -> bool {
        self.cidr.contains(&address) && self.hosts().contains(&number(address))
    }

    fn address(&self, number: u128) -> IpAddr {
        match self.cidr {
            IpNet::V4(_) => IpAddr::V4((number as u32).into()),
            IpNet::V6(_) => IpAddr::V6(number.into()),
        }
    }

    /// Every address that may be handed out, once, beginning `skip` into each pool.
    pub(super) fn candidates(&self, skip: u128) -> impl Iterator<Item = IpAddr> {
        let pools: Vec<_> = self.pools.iter().map(|&(first, last)| number(first)..=number(last)).collect();
        let pools = if pools.is_empty() { vec![self.hosts()] } else { pools };
        let rotated = pools.into_iter().flat_map(move |pool| {
            let (first, last) = pool.into_inner();
            let start = first + skip % (last - first + 1);
            (start..=last).chain(first..start)
        });
        rotated.map(|number| self.address(number)).filter(|address| Some(*address) != self.gateway)
    }
}

impl Subnet {
    pub fn create(
        draft: &mut Draft,
        network: Id<Network>,
        settings: SubnetSettings,
        stack: Option<Id<Stack>>,
    ) -> Result<Id<Self>, Refusal> {
        settings.check()?;
        if draft.fleet.count(&Tag::SubnetOf(network)) >= MAX_SUBNETS_PER_NETWORK {
            return Err(Refusal::invalid(format!(
                "A network has at most {MAX_SUBNETS_PER_NETWORK} subnets."
            )));
        }
        // Rewritten, so that a deletion of it which did not see this subnet cannot commit.
        let record = draft.get(network).ok_or_else(|| Refusal::not_found("Network", network))?;
        if record.in_fabric.is_some() {
            return Err(Refusal::invalid("That network is the cloud's. Add its subnets there."));
        }
        draft.put(record);
        let (id, routes) = (draft.new_id(), Vec::new());
        let subnet = Self { id, network, settings, routes, stack, closing: false, unknown: Unknown::new() };
        Ok(draft.create(subnet)?.id)
    }

    pub(crate) fn update(self, draft: &mut Draft, settings: SubnetSettings) -> Result<(), Refusal> {
        settings.check()?;
        if let Some(gateway) =
            settings.gateway.filter(|&address| Vif::holding(draft.fleet, self.network, address).is_some())
        {
            return Err(Refusal::conflict(format!(
                "{gateway} has been handed out, so it cannot be the gateway."
            )));
        }
        draft.put(Self { settings, ..self });
        Ok(())
    }

    /// By its UUID or name, or by those of a network that has no other subnet.
    pub(crate) fn find<'a>(fleet: &'a Fleet, ident: &str) -> Result<&'a Self, Refusal> {
        let table = fleet.table::<Self>();
        if let Some(subnet) = table.find(ident) {
            return Ok(subnet);
        }
        let mut named: Vec<_> =
            table.iter().filter(|subnet| subnet.settings.name.as_deref() == Some(ident)).collect();
        if let Some(network) = fleet.table::<Network>().find(ident).filter(|_| named.is_empty()) {
            named = network.subnets(fleet);
        }
        match named[..] {
            [subnet] => Ok(subnet),
            [] => Err(Refusal::not_found("Subnet", ident)),
            _ => Err(Refusal::invalid(format!("{} stands for several subnets. Give a UUID.", quoted(ident)))),
        }
    }

    pub(super) fn require_unused(&self, fleet: &Fleet) -> Result<(), Refusal> {
        match fleet.count(&Tag::VifOn(self.id)) {
            0 => Ok(()),
            count => Err(Refusal::conflict(format!(
                "{count} addresses of the subnet {} are still handed out. Delete what holds them, or repair the node \
                 that they linger on: GET /fleet/v1/vifs lists both.",
                self.id
            ))),
        }
    }

    pub(crate) fn delete(draft: &mut Draft, id: Id<Self>) -> Result<Deletion, Refusal> {
        let Some(subnet) = draft.get(id) else { return Ok(Deletion::Done) };
        match (subnet.closing, subnet.require_unused(draft.fleet)) {
            (true, Ok(())) => {
                draft.delete(id);
                return Ok(Deletion::Done);
            }
            (false, Err(refusal)) => return Err(refusal),
            // Closed now, or opened again because an address got in first.
            (was_closing, _) => draft.put_announced(Self { closing: !was_closing, ..subnet }),
        };
        Ok(Deletion::Begun)
    }
}
